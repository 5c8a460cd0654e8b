package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"countersign/internal/wire"
	"countersign/pkg/audit"
)

// syncFailed ends the text of SQLITE_IOERR_FSYNC, after which a commit may yet be on the disk.
const syncFailed = "(1034)"

// maxBatch bounds how many writes share a commit, and so how long kill waits for one.
const maxBatch = 64

// writer is the one goroutine that writes. Writes that arrive during a commit share the next one.
type writer struct {
	jobs    chan *job
	closing chan struct{}
	done    sync.WaitGroup
	once    sync.Once

	conn       *sql.Conn
	statements statements
	turn, lock *os.File
	latch      *os.File

	place  string // that it beats from
	key    string // the id of the signing key
	seq    int64  // for which hashes is right
	hashes map[int64]tlog.Hash
	tip    tlog.Hash // of record seq, in a fleet
	stale  bool      // shared.db could not be replaced
	noted  time.Time // the time that this process last stored
}

type job struct {
	write func(*Tx) error
	done  chan error
}

// Write calls write in a transaction, and returns once that is durable. Write
// makes no network call in there. It may refuse by returning an error, but only
// before it has changed anything.
func (l *Ledger) Write(write func(*Tx) error) error {
	j := &job{write, make(chan error, 1)}
	select {
	case l.writer.jobs <- j:
		return <-j.done
	case <-l.writer.closing:
		return wire.Errorf(Unavailable, "the broker is stopping, so nothing was done; try again")
	}
}

func (l *Ledger) startWriter() (err error) {
	w := &l.writer
	if w.latch, err = openLatch(l.options.StateDir); err != nil {
		return err
	}
	if w.turn, err = os.OpenFile(l.path("turn.lock"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	if w.lock, err = os.OpenFile(l.path("write.lock"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	w.jobs, w.closing = make(chan *job), make(chan struct{})
	w.done.Go(func() {
		for {
			select {
			case j := <-w.jobs:
				l.commit(j)
			case <-w.closing:
				if l.options.Create { // A broker stores the time at which it stopped.
					l.commit(&job{func(*Tx) error { return nil }, make(chan error, 1)})
				}
				return
			}
		}
	})
	return nil
}

func (w *writer) stop() {
	w.once.Do(func() {
		if w.closing != nil {
			close(w.closing)
			w.done.Wait()
			w.disconnect()
		}
		_, _, _ = w.latch.Close(), w.turn.Close(), w.lock.Close()
	})
}

func (w *writer) disconnect() {
	if w.statements.reset(); w.conn != nil {
		_ = w.conn.Close() // It holds no transaction.
		w.conn = nil
	}
}

// commit runs first, and the jobs that are waiting, in one transaction.
func (l *Ledger) commit(first *job) {
	w := &l.writer
	batch, refusals := []*job{first}, make([]error, maxBatch)
	ctx, cancel := l.bound()
	defer cancel()
	tx := l.open(ctx)
	latched := tx.adoptLatch()
	for i := 0; i < len(batch) && tx.err == nil; i++ {
		writes := tx.writes
		if refusals[i] = batch[i].write(tx); refusals[i] != nil && tx.writes != writes {
			tx.fail(fmt.Errorf("a write was abandoned half done: %w", refusals[i]))
		}
		if len(batch) < maxBatch && tx.err == nil {
			select {
			case j := <-w.jobs:
				batch = append(batch, j)
			default:
			}
		}
	}
	err := l.finish(tx)
	if err == nil && latched != nil {
		clearLatch(w.latch, latched)
	}
	_ = syscall.Flock(int(w.lock.Fd()), syscall.LOCK_UN)
	for i, j := range batch {
		if err != nil {
			refusals[i] = err
		}
		j.done <- refusals[i]
	}
	for i := 0; err == nil && l.options.Recorded != nil && i < len(tx.records); i++ {
		l.options.Recorded(tx.records[i])
	}
}

// open takes the write lock and begins. A process waits for the lock while it
// holds the turn, so a busy broker cannot keep taking the lock ahead of kill.
func (l *Ledger) open(ctx context.Context) *Tx {
	w := &l.writer
	deadline := time.Now().Add(l.options.Patience)
	tx := &Tx{ctx: ctx, ledger: l, statements: &w.statements, err: flock(w.turn, deadline)}
	if tx.err == nil {
		tx.err = flock(w.lock, deadline)
		_ = syscall.Flock(int(w.turn.Fd()), syscall.LOCK_UN)
	}
	connecting := w.conn == nil
	if tx.err == nil && connecting {
		w.conn, tx.err = l.db.Conn(ctx)
		w.statements.source = w.conn
	}
	if tx.exec(l.dialect.begin); tx.err != nil {
		return tx
	}
	tx = l.begin(ctx, &w.statements, l.dialect.lockHead)
	tx.publish = w.stale
	if tx.hashes = w.hashes; tx.Seq != w.seq || tx.hashes == nil { // Another process has written.
		tx.hashes = map[int64]tlog.Hash{}
		tx.useKey(audit.Record{})
	}
	if connecting && l.Fleet() {
		tx.noticeLoss()
	}
	return tx
}

func flock(f *os.File, deadline time.Time) error {
	for pause := 50 * time.Microsecond; ; pause = min(pause+pause/8, 5*time.Millisecond) {
		err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		}
		if time.Now().After(deadline) {
			return errors.New("another process is holding its write lock")
		}
		time.Sleep(pause)
	}
}

// finish commits, or rolls back after any failure.
func (l *Ledger) finish(tx *Tx) (err error) {
	w := &l.writer
	// Even an idle broker stores the time, at each sweep. Otherwise a restart
	// under a clock set back would return to the last change, and revive what has expired since.
	wrote := tx.writes > 0 || tx.Now.Sub(w.noted) >= time.Second
	if tx.changed {
		tx.Revision++
	}
	if wrote {
		tx.exec(`UPDATE head SET seq = $1, revision = $2, clock = $3, policy = $4, erased = $5, frozen = $6`,
			tx.Seq, tx.Revision, tx.Now.UnixMilli(), tx.Policy, tx.erased, tx.frozen)
	}
	tip := w.tip
	if l.Fleet() && tx.Seq > 0 && (tx.Seq != w.seq || len(tx.records) > 0) {
		tip = tx.recordHash(tx.Seq)
	}
	committing := tx.err == nil
	if tx.exec(`COMMIT`); tx.err != nil {
		if w.conn != nil {
			_, _ = w.conn.ExecContext(tx.ctx, `ROLLBACK`) // It fails if the failure already rolled back.
			w.disconnect()
		}
		if w.hashes, err = nil, tx.failure(); committing && (l.Fleet() || strings.Contains(tx.err.Error(), syncFailed)) {
			err = &wire.Error{Status: string(Unknown), Reason: wire.ReplyLost,
				Message: "the ledger failed as it was committing, so this may or may not be recorded, and if it is it will be carried out; repeat it unchanged later"}
		}
	} else if w.seq, w.tip, w.hashes = tx.Seq, tip, tx.hashes; tx.publish {
		// No decision rests on shared.db, so failing to replace it fails no write.
		failure := tx.publishShared()
		if failure != nil && !w.stale {
			slog.Warn("shared.db is out of date", "error", failure)
		}
		w.stale = failure != nil
	}
	if wrote || err != nil {
		l.mu.Lock()
		l.fault = err
		l.mu.Unlock()
	}
	if wrote && err == nil {
		w.noted = tx.Now
	}
	if err == nil {
		l.announce(tx.Revision)
	}
	return err
}
