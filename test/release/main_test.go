package release

import (
	"os"
	"testing"

	"countersign/test/testbed"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

// onBothDatabases runs a test once for each.
func onBothDatabases(t *testing.T, test func(t *testing.T, database string)) {
	t.Helper()
	for _, database := range []string{SQLite, Postgres} {
		t.Run(database, func(t *testing.T) { test(t, database) })
	}
}
