package backup

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"countersign/internal/host/disk"
	"countersign/internal/monitor/ledger"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestKeyGoesToNoFileThatTookTheBackupsPlace(t *testing.T) {
	state := t.TempDir()
	l, err := ledger.Open(ledger.Options{StateDir: state, PublicDir: t.TempDir(), Create: true})
	must(t, err)
	defer l.Close()
	for _, planted := range []string{"nothing", "an empty file", "a database"} {
		t.Run(planted, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "backup.db")
			f, err := os.Create(path)
			must(t, err)
			defer f.Close()
			if planted != "nothing" {
				must(t, os.Remove(path))
				must(t, os.WriteFile(path, nil, 0o600))
			}
			db, err := sql.Open("sqlite", disk.SQLiteName(path, "rw"))
			must(t, err)
			defer db.Close()
			if planted == "a database" {
				_, err = db.Exec(`PRAGMA user_version = 7`)
				must(t, err)
			}

			err = writeDatabase(f, state)
			var tables, version int
			must(t, db.QueryRow(`SELECT count(*), (SELECT * FROM pragma_user_version) FROM sqlite_schema WHERE name = 'backup'`).Scan(&tables, &version))
			if planted == "nothing" {
				if err != nil || tables != 1 {
					t.Fatalf("the backup has no key: %v", err)
				}
				return
			}
			if !errors.Is(err, errReplaced) || tables != 0 || planted == "a database" && version != 7 {
				t.Fatalf("got %v, %d tables with the key, and version %d", err, tables, version)
			}
		})
	}
}
