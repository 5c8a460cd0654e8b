package ledger

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"countersign/test/testbed"
)

// server is set when this package's tests are running on PostgreSQL.
var server *testbed.Postgres

const onPostgres = "LEDGER_TEST_POSTGRES"

func TestMain(m *testing.M) {
	if os.Getenv(onPostgres) == "" {
		os.Exit(m.Run())
	}
	var err error
	if server, err = testbed.StartPostgres(); server == nil || err != nil {
		fmt.Println("no PostgreSQL:", err)
		os.Exit(1)
	}
	code := m.Run()
	server.Close()
	os.Exit(code)
}

func TestEveryLedgerTestPassesOnPostgreSQL(t *testing.T) {
	if server != nil {
		if o, _ := fresh(t); !open(t, o).Fleet() {
			t.Fatal("the tests are on SQLite again")
		}
		return
	}
	cmd := exec.Command(os.Args[0], "-test.v")
	cmd.Env = append(os.Environ(), onPostgres+"=1")
	out, err := cmd.CombinedOutput()
	if strings.Contains(string(out), "no PostgreSQL: <nil>") {
		t.Skip("PostgreSQL is not installed")
	}
	if err != nil || strings.Contains(string(out), "--- SKIP") {
		t.Fatalf("%v:\n%s", err, out)
	}
}
