// Package published writes what anyone may read of a ledger: shared.db, with the switches and the pending
// requests, and broker.pub. No decision rests on either.
//
// A reader can hold a lock on a SQLite file for ever, so each version is a new file, renamed into place.
package published

import (
	"bytes"
	"database/sql"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	_ "modernc.org/sqlite" // the driver

	"countersign/internal/host/disk"
	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
)

// Pending is a request that waits for a person.
type Pending struct {
	ID      string
	Expires time.Time
}

// State is the part of the copy that is small, and must never go back to an older version.
type State struct {
	Switches []operator.Switch
	Keys     []byte // the text of broker.pub
}

// Copy is one process's means to replace the files, and its knowledge of them.
type Copy struct {
	PublicDir, StateDir, Broker string

	mu      sync.Mutex
	version int64 // the ledger's count of changes, when the whole copy was last written
	ever    bool  // it has been
	fault   error // of the last try
}

// Fault returns why the copy could not be replaced at the last try, or nil.
func (c *Copy) Fault() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fault
}

// Behind reports whether this process has yet to write a version.
func (c *Copy) Behind(version int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.ever || c.version != version || c.fault != nil
}

// Replace writes a whole version. It calls state last, under a lock, so that a slow writer cannot put older switches back.
func (c *Copy) Replace(version int64, pending []Pending, state func() (State, error)) {
	err := c.write(nil, pending, state)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.noteFault(err)
	if err == nil {
		c.version, c.ever = version, true
	}
}

// ReplaceState is Replace that leaves the pending requests as they are shown.
func (c *Copy) ReplaceState(state func() (State, error)) {
	earlier, err := os.ReadFile(filepath.Join(c.PublicDir, wire.SharedDB))
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = c.write(earlier, nil, state)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.noteFault(err)
}

func (c *Copy) noteFault(err error) {
	if err != nil && c.fault == nil {
		slog.Warn("shared.db is out of date", "error", err)
	}
	c.fault = err
}

// write makes a new shared.db from the bytes of an earlier one, if any, and more pending requests.
func (c *Copy) write(earlier []byte, pending []Pending, state func() (State, error)) error {
	f, err := os.CreateTemp(c.PublicDir, c.stagingPrefix()+"*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if _, err := f.Write(earlier); err != nil {
		return err
	}
	db, err := sql.Open("sqlite", disk.SQLiteName(f.Name(), "rw", "journal_mode(OFF)", "synchronous(OFF)"))
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	if err := begin(db, pending); err != nil {
		return err
	}

	lock, err := os.OpenFile(filepath.Join(c.StateDir, "publish.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := disk.LockBy(lock, time.Now().Add(time.Second)); err != nil {
		return err
	}
	now, err := state()
	if err != nil {
		return err
	}
	if err := errors.Join(c.writeKeys(now.Keys), commit(db, now.Switches), f.Chmod(0o444)); err != nil {
		return err
	}
	return os.Rename(f.Name(), filepath.Join(c.PublicDir, wire.SharedDB))
}

func begin(db *sql.DB, pending []Pending) error {
	_, err := db.Exec(`BEGIN;
		CREATE TABLE IF NOT EXISTS kill_switch (subject TEXT PRIMARY KEY, engaged_by TEXT NOT NULL, since TEXT NOT NULL);
		CREATE TABLE IF NOT EXISTS pending (id TEXT PRIMARY KEY, expires TEXT NOT NULL);
		DELETE FROM kill_switch`)
	if err != nil {
		return err
	}
	insert, err := db.Prepare(`INSERT INTO pending VALUES ($1, $2)`)
	if err != nil {
		return err
	}
	defer insert.Close()
	for _, p := range pending {
		if _, err := insert.Exec(p.ID, p.Expires.UTC().Format(time.RFC3339)); err != nil {
			return err
		}
	}
	return nil
}

func commit(db *sql.DB, switches []operator.Switch) error {
	for _, s := range switches {
		if _, err := db.Exec(`INSERT INTO kill_switch VALUES ($1, $2, $3)`, s.Subject, s.By, s.Since.Format(time.RFC3339)); err != nil {
			return err
		}
	}
	_, err := db.Exec(`COMMIT`)
	return err
}

func (c *Copy) writeKeys(keys []byte) error {
	path := filepath.Join(c.PublicDir, wire.PublicKey)
	if old, _ := os.ReadFile(path); bytes.Equal(old, keys) {
		return nil
	}
	return disk.WriteFile(path, keys, 0o444)
}

func (c *Copy) stagingPrefix() string { return ".shared-" + c.Broker }

// RemoveStaged removes the unfinished files that crashes have left in the public directory.
func (c *Copy) RemoveStaged() {
	names, _ := filepath.Glob(filepath.Join(c.PublicDir, c.stagingPrefix()+"*"))
	for _, name := range names {
		if info, err := os.Stat(name); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = os.Remove(name) // The next call tries again.
		}
	}
}

// Switches reads the engaged switches from the shared.db in a public directory.
func Switches(dir string) ([]operator.Switch, error) {
	db, err := sql.Open("sqlite", disk.SQLiteName(filepath.Join(dir, wire.SharedDB), "ro"))
	if err != nil {
		return nil, err
	}
	defer db.Close()
	rows, err := db.Query(`SELECT subject, engaged_by, since FROM kill_switch ORDER BY subject`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	switches := []operator.Switch{}
	for rows.Next() {
		var s operator.Switch
		var since string
		if err := rows.Scan(&s.Subject, &s.By, &since); err != nil {
			return nil, err
		}
		s.Since, err = time.Parse(time.RFC3339, since)
		if err != nil {
			return nil, err
		}
		switches = append(switches, s)
	}
	return switches, rows.Err()
}
