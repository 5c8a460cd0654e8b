package ledger

import (
	"cmp"
	"context"
	"database/sql"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"countersign/internal/host/disk"
	"countersign/internal/monitor/auditlog"
	"countersign/internal/monitor/latch"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
)

// syncFailed ends the text of SQLITE_IOERR_FSYNC, after which a commit may yet be on the disk.
const syncFailed = "(1034)"

// writer is the one goroutine that writes. Writes that arrive during a commit share the next one.
type writer struct {
	queue   chan *queuedWrite
	closing chan struct{}
	done    sync.WaitGroup
	once    sync.Once

	conn            *sql.Conn
	statements      statements
	turnstile, lock *os.File

	place  string        // this broker's host and state directory, for its heartbeat
	key    string        // the id of the signing key
	seq    int64         // the last record after this process's last commit
	hashes auditlog.Edge // of the log at seq
	tip    tlog.Hash     // of record seq, in a fleet
	began  time.Time     // when the current batch did
	noted  time.Time     // the time that this process last stored
}

// queuedWrite is one call of Write.
type queuedWrite struct {
	write   func(*Tx) error
	refusal error
	done    chan error
}

// Write calls write in a transaction, and returns once that is durable. Others wait meanwhile,
// so write makes no network call, and does little. If it returns an error or panics, nothing
// that it changed is kept, and the writes that share its commit are not affected.
func (l *Ledger) Write(write func(*Tx) error) error {
	j := &queuedWrite{write: write, done: make(chan error, 1)}
	select {
	case l.writer.queue <- j:
		return <-j.done
	case <-l.writer.closing:
		return wire.Errorf(reasons.LedgerUnavailable, "the broker is stopping, so nothing was done; try again")
	}
}

func (l *Ledger) startWriter() (err error) {
	w := &l.writer
	if _, err := latch.Read(l.options.StateDir); err != nil { // Reading creates the file, while the disk still has room for it.
		return err
	}
	w.turnstile, err = os.OpenFile(l.path("turn.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	w.lock, err = os.OpenFile(l.path("write.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	w.queue, w.closing = make(chan *queuedWrite), make(chan struct{})
	w.done.Go(func() {
		for {
			select {
			case j := <-w.queue:
				l.commit(j)
			case <-w.closing:
				if l.options.Create { // A broker stores the time at which it stopped.
					l.commit(&queuedWrite{write: func(*Tx) error { return nil }, done: make(chan error, 1)})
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
		_, _ = w.turnstile.Close(), w.lock.Close()
	})
}

func (w *writer) disconnect() {
	w.statements.reset()
	if w.conn != nil {
		_ = w.conn.Close() // It holds no transaction.
		w.conn = nil
	}
}

// commit runs first, and the writes that are waiting, in one transaction.
func (l *Ledger) commit(first *queuedWrite) {
	w := &l.writer
	ctx, cancel := l.withDeadline()
	defer cancel()
	tx := l.beginWrite(ctx)
	latched := tx.adoptLatches()
	batch := l.runBatch(tx, first)
	err := l.finish(tx)
	if err == nil && latched != nil {
		latch.Clear(l.options.StateDir, latched)
	}
	disk.Unlock(w.lock)
	if err == nil {
		l.publishAfter(tx)
		l.announce(tx.Revision)
	}
	for _, j := range batch {
		j.done <- cmp.Or(err, j.refusal)
	}
	if err == nil && l.options.Recorded != nil {
		for _, record := range tx.records {
			l.options.Recorded(record)
		}
	}
}

// beginWrite takes the write lock and begins a transaction. A process holds a second lock, the
// turnstile, while it waits for the first. So a busy broker cannot keep taking the write lock ahead of kill.
func (l *Ledger) beginWrite(ctx context.Context) *Tx {
	w := &l.writer
	deadline := time.Now().Add(l.options.Patience)
	tx := &Tx{ReadTx: &ReadTx{ctx: ctx, ledger: l, statements: &w.statements}}
	tx.fail(disk.LockBy(w.turnstile, deadline))
	if tx.err == nil {
		tx.err = disk.LockBy(w.lock, deadline)
		disk.Unlock(w.turnstile)
	}
	connecting := w.conn == nil
	if tx.err == nil && connecting {
		w.conn, tx.err = l.db.Conn(ctx)
		w.statements.source = w.conn
	}
	tx.exec(l.dialect.begin)
	if tx.err != nil {
		return tx
	}
	tx = &Tx{ReadTx: l.begin(ctx, &w.statements, l.dialect.lockHead)}
	tx.hashes = w.hashes
	if tx.Seq != w.seq || tx.hashes == nil { // Another process has written.
		tx.hashes = auditlog.Edge{}
		tx.useKey(audit.Record{})
	}
	if connecting && l.Fleet() {
		tx.noticeLoss()
	}
	return tx
}

// finish commits, or rolls back after any failure.
func (l *Ledger) finish(tx *Tx) (err error) {
	w := &l.writer
	tx.saveShares()
	if tx.changed {
		tx.Revision++
	}
	if tx.publish || tx.pendingChanged {
		tx.shown++
	}
	// Even an idle broker stores the time, each time it erases old data. Otherwise a restart
	// under a clock set back would return to the last change, and revive what has expired since.
	wrote := tx.writes > 0 || tx.publish || tx.Now.Sub(w.noted) >= time.Second
	if wrote {
		tx.exec(`UPDATE head SET seq = $1, revision = $2, clock = $3, policy = $4, erased_through = $5, frozen = $6, shown = $7`,
			tx.Seq, tx.Revision, tx.Now.UnixMilli(), tx.Policy, tx.erased, tx.frozen, tx.shown)
	}
	tip := w.tip
	if l.Fleet() && tx.Seq > 0 && (tx.Seq != w.seq || len(tx.records) > 0) {
		tip = tx.recordHash(tx.Seq)
	}
	committing := tx.err == nil
	tx.exec(`COMMIT`)
	if tx.err == nil {
		w.seq, w.tip, w.hashes = tx.Seq, tip, tx.hashes
	} else {
		err = l.abort(tx, committing)
	}
	if wrote || err != nil {
		l.mu.Lock()
		l.fault = err
		l.mu.Unlock()
	}
	if wrote && err == nil {
		w.noted = tx.Now
	}
	return err
}

// abort rolls a failed transaction back, and returns what its writers are told.
func (l *Ledger) abort(tx *Tx, committing bool) error {
	w := &l.writer
	if w.conn != nil {
		_, _ = w.conn.ExecContext(tx.ctx, `ROLLBACK`) // It fails if the failure already rolled back.
		w.disconnect()
	}
	w.hashes = nil
	err := l.failure(tx.err)
	if committing && (l.Fleet() || strings.Contains(tx.err.Error(), syncFailed)) {
		return wire.Lost("the ledger failed as it was committing, so this may or may not be recorded, and if it is it will be carried out; look for it in the list before you repeat it")
	}
	return err
}
