package ledger

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"countersign/internal/host/disk"
	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
)

// shared.db shows anyone the switches and the pending requests. A reader can hold a lock on a SQLite
// file for ever, so each version is a new file, renamed into place. No decision rests on it.
//
// A write that changes what it shows replaces it before answering, but never at a cost that grows: with
// more than fewPending requests it brings only the switches up to date, and leaves the list to KeepShared.
const fewPending = 50

// publisher is this process's knowledge of shared.db.
type publisher struct {
	mu    sync.Mutex
	shown int64 // the head's count of changes, when the whole file was last written
	ever  bool  // it has been
	fault error // of the last try
}

// Publish has shared.db and broker.pub replaced after this transaction, even if nothing in it changed.
func (tx *Tx) Publish() { tx.publish = true }

// SharedFault returns why shared.db could not be replaced at the last try, or nil.
func (l *Ledger) SharedFault() error {
	l.publisher.mu.Lock()
	defer l.publisher.mu.Unlock()
	return l.publisher.fault
}

func (p *publisher) note(shown int64, whole bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && p.fault == nil {
		slog.Warn("shared.db is out of date", "error", err)
	}
	p.fault = err
	if whole && err == nil {
		p.shown, p.ever = shown, true
	}
}

func (p *publisher) behind(shown int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.ever || p.shown != shown || p.fault != nil
}

// publishAfter brings shared.db up to date after a commit.
func (l *Ledger) publishAfter(committed *Tx) {
	if !committed.publish && !committed.pendingChanged {
		return
	}
	tx := &Tx{ctx: committed.ctx, ledger: l, statements: committed.statements}
	pending, whole := tx.pendingList(fewPending)
	switch {
	case whole:
		l.publisher.note(committed.shown, true, tx.replaceShared(nil, pending))
	case committed.publish:
		earlier, err := os.ReadFile(filepath.Join(l.options.PublicDir, wire.SharedDB))
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			err = tx.replaceShared(earlier, nil)
		}
		l.publisher.note(0, false, err)
	}
}

// KeepShared keeps shared.db and broker.pub up with the ledger, whoever writes to that, until ctx ends.
// It rests twenty times as long as it has worked, so a long list of pending requests is shown a little late.
func (l *Ledger) KeepShared(ctx context.Context) {
	for {
		started := time.Now()
		_ = l.Read(func(tx *Tx) error { // The broker reports a ledger that cannot be read.
			if l.publisher.behind(tx.shown) {
				pending, _ := tx.pendingList(1 << 30)
				l.publisher.note(tx.shown, true, tx.replaceShared(nil, pending))
			}
			return nil
		})
		const soonest, latest = 200 * time.Millisecond, 10 * time.Second
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(max(20*time.Since(started), soonest), latest)):
		}
	}
}

type pendingRow struct {
	id      string
	expires int64
}

// pendingList returns the requests that are pending and not void, unless there are more than most rows to look at.
func (tx *Tx) pendingList(most int) (list []pendingRow, whole bool) {
	var after int64
	for _, v := range tx.voidings() {
		if v.Subject == Everyone {
			after = v.Through
		}
	}
	var row pendingRow
	var seq, rows int64
	var subject, run string
	tx.each(`SELECT seq, id, subject, COALESCE(run, ''), COALESCE(due, 0) FROM request
		WHERE `+isOpen+` AND status = 'pending' AND seq > $1 ORDER BY seq LIMIT $2`, []any{after, most + 1}, func() {
		rows++
		if tx.voidReason(subject, run, seq) == "" {
			list = append(list, row)
		}
	}, &seq, &row.id, &subject, &run, &row.expires)
	return list, rows <= int64(most)
}

// replaceShared makes a new shared.db from the bytes of an earlier one, if any, and more pending requests.
func (tx *Tx) replaceShared(earlier []byte, pending []pendingRow) error {
	if tx.err != nil {
		return tx.err
	}
	l := tx.ledger
	f, err := os.CreateTemp(l.options.PublicDir, l.sharedPrefix()+"*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if _, err := f.Write(earlier); err != nil {
		return err
	}
	db, err := sql.Open("sqlite", DSN(f.Name(), "rw", "journal_mode(OFF)", "synchronous(OFF)"))
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	file := &Tx{ctx: context.Background(), statements: &statements{source: db}}
	defer file.statements.reset()
	file.exec(`BEGIN;
		CREATE TABLE IF NOT EXISTS kill_switch (subject TEXT PRIMARY KEY, engaged_by TEXT NOT NULL, since TEXT NOT NULL);
		CREATE TABLE IF NOT EXISTS pending (id TEXT PRIMARY KEY, expires TEXT NOT NULL);
		DELETE FROM kill_switch`)
	for _, row := range pending {
		file.exec(`INSERT INTO pending VALUES ($1, $2)`, row.id, time.UnixMilli(row.expires).UTC().Format(time.RFC3339))
	}

	// The switches are read last, under a lock, so that a slow writer cannot put older ones back.
	lock, err := os.OpenFile(l.path("publish.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := flock(lock, time.Now().Add(time.Second)); err != nil {
		return err
	}
	for _, s := range switches.All(tx) {
		file.exec(`INSERT INTO kill_switch VALUES ($1, $2, $3)`, s.Subject, s.By, s.Since.Format(time.RFC3339))
	}
	file.exec(`COMMIT`)
	if err := errors.Join(tx.publishKeys(), file.err, f.Chmod(0o444)); err != nil {
		return err
	}
	return os.Rename(f.Name(), filepath.Join(l.options.PublicDir, wire.SharedDB))
}

func (l *Ledger) sharedPrefix() string { return ".shared-" + l.Broker }

// sweepShared removes the unfinished files that crashes have left in the public directory.
func (l *Ledger) sweepShared() {
	names, _ := filepath.Glob(filepath.Join(l.options.PublicDir, l.sharedPrefix()+"*"))
	for _, name := range names {
		if info, err := os.Stat(name); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = os.Remove(name) // The next sweep tries again.
		}
	}
}

func (tx *Tx) publishKeys() error {
	keys := tx.PublicKeys()
	if tx.err != nil {
		return tx.err
	}
	path := filepath.Join(tx.ledger.options.PublicDir, wire.PublicKey)
	if old, _ := os.ReadFile(path); bytes.Equal(old, keys) {
		return nil
	}
	return disk.WriteFile(path, keys, 0o444)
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
