package ledger

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"time"

	"countersign/internal/disk"
	"countersign/internal/operator"
	"countersign/internal/wire"
)

// Publish has shared.db and broker.pub replaced after this transaction, even if nothing in it changed.
func (tx *Tx) Publish() { tx.publish = true }

// publishShared writes what anyone may know to a new file, and renames that
// into place. A reader can hold a lock on a SQLite file for ever, so no file
// that others can open is ever written again.
func (tx *Tx) publishShared() error {
	switches, open, keys := tx.Switches(), tx.Open(), tx.PublicKeys()
	if tx.err != nil {
		return tx.err
	}
	dir := tx.ledger.options.PublicDir
	if old, _ := os.ReadFile(filepath.Join(dir, wire.PublicKey)); !bytes.Equal(old, keys) {
		if err := disk.WriteFile(filepath.Join(dir, wire.PublicKey), keys, 0o444); err != nil {
			return err
		}
	}
	// The write lock is held, so one name will do, and crashes leave no litter.
	name := filepath.Join(dir, ".shared-"+tx.ledger.Broker)
	_ = os.Remove(name) // Creating it reports what matters.
	f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	db, err := sql.Open("sqlite", DSN(f.Name(), "rw", "journal_mode(OFF)", "synchronous(OFF)"))
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(1)
	exec := func(query string, args ...any) {
		if err == nil {
			_, err = db.Exec(query, args...)
		}
	}
	exec(`BEGIN;
		CREATE TABLE kill_switch (subject TEXT PRIMARY KEY, engaged_by TEXT NOT NULL, since TEXT NOT NULL);
		CREATE TABLE pending (id TEXT PRIMARY KEY, expires TEXT NOT NULL)`)
	for _, s := range switches {
		exec(`INSERT INTO kill_switch VALUES ($1, $2, $3)`, s.Subject, s.By, s.Since.Format(time.RFC3339))
	}
	for _, r := range open {
		if r.Status == Pending {
			exec(`INSERT INTO pending VALUES ($1, $2)`, r.ID, r.Expires.Format(time.RFC3339))
		}
	}
	exec(`COMMIT`)
	if err = errors.Join(err, db.Close(), f.Chmod(0o444)); err != nil {
		return err
	}
	return os.Rename(f.Name(), filepath.Join(dir, wire.SharedDB))
}

// SharedSwitches reads the engaged switches from the shared.db in a public directory.
func SharedSwitches(dir string) ([]operator.Switch, error) {
	db, err := sql.Open("sqlite", DSN(filepath.Join(dir, wire.SharedDB), "ro"))
	if err != nil {
		return nil, err
	}
	defer db.Close()
	tx := &Tx{ctx: context.Background(), statements: &statements{source: db}}
	switches := []operator.Switch{}
	var s operator.Switch
	var since string
	tx.each(`SELECT subject, engaged_by, since FROM kill_switch ORDER BY subject`, nil, func() {
		s.Since, tx.err = time.Parse(time.RFC3339, since)
		switches = append(switches, s)
	}, &s.Subject, &s.By, &since)
	return switches, tx.err
}
