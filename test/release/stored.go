// Package release checks compatibility with release 1: the ledgers that it stored still open, and
// programs written against it keep working. tools/release1 runs this code against release 1's
// programs to write testdata/release1, and the tests run it against today's.
package release

import (
	"database/sql"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	_ "modernc.org/sqlite" // The driver.

	"countersign/test/simulator"
	"countersign/test/testbed"
)

// Home holds the workspace and the plugin. The stored policy and pin name it, so it cannot move.
const Home = "/tmp/cs-release1"

// The two databases, which are also the names of their folders in testdata/release1.
const (
	SQLite   = "sqlite"
	Postgres = "postgres"
)

// Bulky is the content of the large file that is read, and of the one that waits to be written.
var Bulky = strings.Repeat("Forty bytes of text, and then one more.\n", 1024)

// Manifest is what a test must know about a stored ledger, and what the providers held when it was stored.
type Manifest struct {
	Clock        time.Time          `json:"clock"`    // the ledger's time
	Requests     map[string]string  `json:"requests"` // ids, by their part in the story
	RunToken     string             `json:"run_token"`
	Handle       string             `json:"handle"` // the run's, for the customer's address
	Verification simulator.Text     `json:"verification"`
	Refunds      []simulator.Refund `json:"refunds"`
}

// Installation is a Bed with the policy of testdata/release1.
type Installation struct {
	*testbed.Bed
	Manifest
	Database string // SQLite or Postgres
	URL      string // of the PostgreSQL database
}

// Path returns the path of a file in testdata/release1.
func Path(t testbed.T, names ...string) string {
	t.Helper()
	root, err := testbed.Root()
	if err != nil {
		t.Fatalf("%v", err)
	}
	return filepath.Join(root, "testdata", "release1", filepath.Join(names...))
}

// Read returns the content of a file in testdata/release1.
func Read(t testbed.T, names ...string) string {
	t.Helper()
	data, err := os.ReadFile(Path(t, names...))
	if err != nil {
		t.Fatalf("%v", err)
	}
	return string(data)
}

// New returns an installation that has no ledger yet. Its Stripe key is to come from the vault.
func New(t testbed.T, database string) *Installation {
	t.Helper()
	in := &Installation{Bed: testbed.New(t, Read(t, "policy.toml")), Database: database}
	in.Write("etc/orders.csv", Read(t, "orders.csv"), testbed.Broker, 0o600)
	in.Edit(in.Config, "file:stripe-key", "vault:stripe")
	in.Stripe.AddCharge("ch_4", 4000, "usd")
	if database == Postgres {
		url, err := in.Postgres().Database()
		in.Must(err)
		in.URL = url
		in.UseDatabase(url)
	}
	return in
}

// Open returns an installation as release 1 left it. No program of today's has touched it.
func Open(t testbed.T, database string) *Installation {
	t.Helper()
	in := New(t, database)
	in.Must(json.Unmarshal([]byte(Read(t, database, "manifest.json")), &in.Manifest))
	in.CopyState(Path(t, database, "state"))
	if database == Postgres {
		in.Exec(Read(t, database, "dump.sql"))
	}
	in.SetProviderClocks(in.Clock)
	in.Twilio.RestoreVerification(in.Verification)
	for _, refund := range in.Refunds {
		in.Must(in.Stripe.RestoreRefund(refund))
	}
	return in
}

// CopyState copies a folder's files into the state directory, for the broker's account alone.
func (in *Installation) CopyState(from string) {
	in.T.Helper()
	in.Must(os.CopyFS(in.State, os.DirFS(from)))
	in.Run(testbed.Admin, "/bin/sh", "-c", `chown -R --reference="$0" "$0" && chmod -R go= "$0"`, in.State).Want(0)
}

// SetProviderClocks moves the simulators, which must not have been moved before, to the ledger's time.
func (in *Installation) SetProviderClocks(now time.Time) {
	in.Twilio.Advance(time.Until(now))
	in.Stripe.Advance(time.Until(now))
}

// TakeHome waits until no other test, in any process, is using Home, and fills it afresh.
func (in *Installation) TakeHome() {
	in.T.Helper()
	lock, err := os.OpenFile(Home+".lock", os.O_RDONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	in.Must(err)
	in.Must(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	in.T.Cleanup(func() {
		in.Stop(syscall.SIGKILL)
		_ = os.RemoveAll(Home) // The next test removes it too.
		lock.Close()
	})
	in.Must(os.RemoveAll(Home))
	in.Must(os.Mkdir(Home, 0o755))
	in.fillHome(Home)
}

func (in *Installation) fillHome(dir string) {
	in.T.Helper()
	home := &testbed.Bed{Installation: testbed.Installation{T: in.T, Dir: dir}}
	home.Mkdir("workspace", testbed.Broker, 0o755)
	home.Write("workspace/status.txt", "all is well\n", testbed.Broker, 0o644)
	home.Write("workspace/large.txt", Bulky, testbed.Broker, 0o644)
	home.Write("plugin/tiny", Read(in.T, "plugin", "tiny"), testbed.Admin, 0o755)
}

// DB opens the ledger's database directly. The caller closes it.
func (in *Installation) DB() *sql.DB {
	in.T.Helper()
	driver, source := "sqlite", filepath.Join(in.State, "ledger.db")
	if in.Database == Postgres {
		driver, source = "pgx", in.URL
	}
	db, err := sql.Open(driver, source)
	in.Must(err)
	return db
}

// Exec runs statements on the ledger's database.
func (in *Installation) Exec(statements string) {
	in.T.Helper()
	db := in.DB()
	defer db.Close()
	_, err := db.Exec(statements)
	in.Must(err)
}

// InRun runs request --json as the subject helpdesk, inside the manifest's run.
func (in *Installation) InRun(args ...string) testbed.Result {
	cmd := in.Command(testbed.Agent2, "request", append([]string{"--json"}, args...)...)
	cmd.Env = append(cmd.Env, "COUNTERSIGN_RUN="+in.RunToken)
	return in.Finish(cmd)
}

// SetSecret stores a secret in the vault.
func (in *Installation) SetSecret(name, value string) testbed.Result {
	cmd := in.Command(testbed.Admin, "broker", "secret", "set", name, "--json")
	cmd.Stdin = strings.NewReader(value)
	return in.Finish(cmd)
}
