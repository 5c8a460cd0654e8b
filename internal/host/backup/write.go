package backup

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/host/account"
	"countersign/internal/host/disk"
	"countersign/internal/monitor/keys"
	"countersign/internal/monitor/ledger"
)

// Write copies the ledger to a new file, with the signing key in it, while the broker runs on. The rows go straight
// to that file, a few megabytes at a time, so it needs no room in the state directory.
// The copy is a SQLite file and then its SHA-256, since SQLite's own check does not notice a changed value.
//
// A root process makes the file, and then becomes the broker's account for good before it reads anything.
func Write(o ledger.Options, path string) error {
	if o.Database != nil {
		return errFleetBackup
	}
	// An empty file is what a failed backup leaves, where the broker's account cannot remove it.
	if info, err := os.Lstat(path); err == nil && info.Size() == 0 && info.Mode().IsRegular() {
		_ = os.Remove(path) // Creating it reports what matters.
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("%w; name a new file in a folder that exists", err)
	}
	defer f.Close()

	err = writeDatabase(f, o.StateDir)
	if err == nil {
		err = appendChecksum(f)
	}
	if err != nil {
		_ = f.Truncate(0)
		_ = os.Remove(path)
	}
	return err
}

func appendChecksum(f *os.File) error {
	sum := sha256.New()
	if _, err := io.Copy(sum, f); err != nil {
		return err
	}
	if _, err := f.Write(sum.Sum(nil)); err != nil {
		return err
	}
	return f.Sync()
}

func writeDatabase(f *os.File, stateDir string) error {
	db, err := sql.Open("sqlite", disk.SQLiteName(f.Name(), "rw"))
	if err != nil {
		return err
	}
	defer db.Close()
	// Connecting opens the file, which the broker's account may be unable to do. It runs no statement yet.
	conn, err := db.Conn(context.Background())
	if err != nil {
		return err
	}
	defer conn.Close()

	source := filepath.Join(stateDir, "ledger.db")
	if err := becomeReader(source); err != nil {
		return err
	}
	key, err := os.ReadFile(filepath.Join(stateDir, keys.File))
	if err != nil {
		return err
	}
	if err := checkSameFile(conn, f); err != nil {
		return err
	}
	if err := copyLedger(conn, source, string(key)); err != nil {
		return fmt.Errorf("copying %s to %s: %w; check that the backup's disk has room for the ledger", source, f.Name(), err)
	}
	return nil
}

// becomeReader gives up root, and checks that the ledger is there to be read.
func becomeReader(source string) error {
	err := account.BecomeOwner(filepath.Dir(source))
	if err == nil {
		_, err = os.Stat(source)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s: %w", filepath.Dir(source), ledger.ErrNone)
	case err != nil:
		return fmt.Errorf("%w; run this as root or as the broker's account", err)
	}
	return nil
}

var errReplaced = errors.New("the file was replaced as it was made; choose a folder that no other account can write to")

// checkSameFile checks that conn writes to the empty file f. SQLite opened it by name, and whoever
// can write to its folder could have put another file there, to be given the signing key.
func checkSameFile(conn *sql.Conn, f *os.File) error {
	ctx := context.Background()
	var pages int
	if err := conn.QueryRowContext(ctx, `PRAGMA page_count`).Scan(&pages); err != nil {
		return err
	}
	// guard "backup: no other database is written to"
	if pages != 0 {
		return errReplaced
	}
	// A journal would be a second file in the folder. A copy that fails is thrown away, so it needs none.
	if _, err := conn.ExecContext(ctx, `PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA user_version = 0`); err != nil {
		return fmt.Errorf("%s: %w", f.Name(), err)
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	// guard "backup: the key goes only to the file that was made"
	if info.Size() == 0 {
		return errReplaced
	}
	return nil
}

// copyLedger does what VACUUM INTO would, to a database that is open already. Its one
// transaction only reads the ledger, so it sees one moment and holds up no writer.
func copyLedger(conn *sql.Conn, source, key string) error {
	ctx := context.Background()
	if _, err := conn.ExecContext(ctx, `PRAGMA busy_timeout = 10000; ATTACH $1 AS ledger`, disk.SQLiteName(source, "rw")); err != nil {
		return err
	}
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	steps, err := copySteps(tx)
	if err != nil {
		return err
	}
	for _, step := range steps {
		if _, err := tx.Exec(step); err != nil {
			return err
		}
	}
	if _, err := tx.Exec(`CREATE TABLE main.backup AS SELECT $1 AS signing_key`, key); err != nil {
		return err
	}
	return tx.Commit()
}

// copySteps returns the statements that copy the attached ledger, whatever its schema.
// Indexes come before rows, since one that is built afterwards is sorted in a temporary file.
func copySteps(tx *sql.Tx) ([]string, error) {
	var version int
	if err := tx.QueryRow(`PRAGMA ledger.user_version`).Scan(&version); err != nil {
		return nil, err
	}
	rows, err := tx.Query(`SELECT type, name, sql FROM ledger.sqlite_schema WHERE name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY rowid`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var tables, indexes, inserts, rest []string
	for rows.Next() {
		var kind, name, create string
		if err := rows.Scan(&kind, &name, &create); err != nil {
			return nil, err
		}
		switch kind {
		case "table":
			tables = append(tables, create)
			inserts = append(inserts, fmt.Sprintf(`INSERT INTO main."%s" SELECT * FROM ledger."%[1]s"`, strings.ReplaceAll(name, `"`, `""`)))
		case "index":
			indexes = append(indexes, create)
		default:
			rest = append(rest, create)
		}
	}
	rest = append(rest, fmt.Sprintf(`PRAGMA main.user_version = %d`, version))
	return slices.Concat(tables, indexes, inserts, rest), rows.Err()
}
