package record

import (
	"database/sql"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"countersign/internal/host/config"
	"countersign/internal/host/supervisor"
	"countersign/internal/worker"
	"countersign/internal/worker/workspace/records"
	"countersign/pkg/policy"
)

func TestMain(m *testing.M) {
	worker.Main()
	os.Exit(m.Run())
}

func TestALinkBesideADatabaseIsNotGivenToItsWorker(t *testing.T) {
	dir := t.TempDir()
	source, key := filepath.Join(dir, "shop.db"), filepath.Join(dir, "key")
	for _, path := range []string{source, source + "-wal", key} {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink(key, source+"-shm"); err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, p := range places(source) {
		names = append(names, filepath.Base(p.File.Name()))
		_ = p.File.Close()
	}
	if !slices.Equal(names, []string{"shop.db", "shop.db-wal"}) {
		t.Errorf("the worker would get %q", names)
	}
}

func TestAWorkerReadsADatabaseInEachJournalModeAsItsOwnerComesAndGoes(t *testing.T) {
	for _, mode := range []string{"DELETE", "WAL"} {
		table := &policy.Records{Source: filepath.Join(t.TempDir(), "shop.db"), Query: "SELECT total FROM orders WHERE id = ?"}
		tables := &Tables{Config: &config.Config{}, Workers: new(supervisor.Supervisor)}
		defer tables.Workers.Close()
		change := func(statements string) *sql.DB {
			db, err := sql.Open("sqlite", table.Source)
			if err == nil {
				_, err = db.Exec(statements)
			}
			if err != nil {
				t.Fatal(err)
			}
			return db
		}
		want := func(total string) {
			t.Helper()
			row, err := query(tables, table, func(store records.Remote, src records.Source) (map[string]any, error) {
				return store.Lookup(t.Context(), src, "1")
			})
			if err != nil || row["total"] != total {
				t.Errorf("%s: want %s, got %v, %v", mode, total, row, err)
			}
		}
		_ = change("PRAGMA journal_mode = " + mode + "; CREATE TABLE orders (id TEXT, total TEXT); INSERT INTO orders VALUES ('1', '10.00')").Close()
		want("10.00")
		owner := change("UPDATE orders SET total = '20.00'")
		want("20.00")
		_ = owner.Close()
		want("20.00")
	}
}
