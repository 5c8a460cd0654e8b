// Package ledger is the only authority on what has been decided. It keeps requests, budgets, the switch
// and policy versions, and changes them in durable transactions, each with its records for the log.
package ledger

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"countersign/internal/host/disk"
	"countersign/internal/monitor/published"
	"countersign/pkg/audit"
)

// ErrNone means that the state directory has no ledger yet.
var ErrNone = errors.New("there is no ledger yet; the first 'countersign-broker serve' creates it")

// Options says where a ledger is and how to open it.
type Options struct {
	StateDir  string
	PublicDir string
	Database  func() (url string, err error) // PostgreSQL in place of ledger.db, if set
	Simulated bool                           // marks every record
	Create    bool                           // make the ledger if there is none
	Patience  time.Duration                  // how long to wait for another process's write; 10 s if zero

	AllowFsyncOff bool // accept a PostgreSQL server that reports fsync=off

	Clock    func() time.Time   // if nil, this host's or the database's
	Recorded func(audit.Record) // told of each record that this process commits

	urgent bool // opened for one kill
}

// Ledger is an open ledger. Several processes may have one open at once.
type Ledger struct {
	ID     string // the same on every broker that shares it
	Broker string // this state directory's id

	options   Options
	digestKey []byte
	dialect   *dialect
	db        *sql.DB
	reads     statements
	clock     clock
	writer    writer
	published *published.Copy
	damaged   sync.Map // the first record of each request whose row cannot be decoded

	unreachable atomic.Bool // the database cannot be reached, and the cause has been logged

	mu       sync.Mutex
	revision int64
	changed  chan struct{}
	lastRead time.Time
	fault    error // of the last write
}

// Open opens a ledger. It refuses one written by a newer program.
func Open(o Options) (_ *Ledger, err error) {
	if o.Patience == 0 {
		o.Patience = 10 * time.Second
	}
	l := &Ledger{options: o, changed: make(chan struct{})}
	defer func() {
		if err != nil {
			l.Close()
			where := o.StateDir
			if o.Database != nil {
				where += " and its database"
			}
			err = fmt.Errorf("%s: %w", where, err)
			if diskFault(err) {
				err = fmt.Errorf("%w; the disk is full or failing, so make room and try again", err)
			}
		}
	}()
	if err = l.connect(); err != nil {
		return nil, err
	}
	l.reads.source = l.db
	if err = l.upgrade(); err != nil {
		return nil, err
	}
	ctx, cancel := l.withDeadline()
	defer cancel()
	var key string
	if err = l.db.QueryRowContext(ctx, `SELECT ledger, digest_key FROM head`).Scan(&l.ID, &key); err != nil {
		return nil, err
	}
	l.digestKey, err = hex.DecodeString(key)
	if err != nil {
		return nil, err
	}
	if err = l.loadBrokerID(); err != nil {
		return nil, err
	}
	l.published = &published.Copy{PublicDir: o.PublicDir, StateDir: o.StateDir, Broker: l.Broker}
	return l, l.startWriter()
}

func (l *Ledger) connect() (err error) {
	if l.options.Database == nil {
		l.dialect = sqlite
		l.db, err = openSQLite(l.path("ledger.db"), l.options)
		return err
	}
	url, err := l.options.Database()
	if err = errors.Join(err, l.unmoved()); err != nil {
		return err
	}
	l.dialect = postgres
	if !l.options.urgent { // Wait for longer than a stalled broker can keep the write lock.
		l.options.Patience = max(l.options.Patience, stallLimit+time.Second)
	}
	l.db, err = openPostgres(url, l.options)
	return err
}

// withDeadline returns the context of one transaction. Only a database across a network can fail to answer.
func (l *Ledger) withDeadline() (context.Context, context.CancelFunc) {
	if !l.Fleet() {
		return context.Background(), func() {}
	}
	return context.WithTimeout(context.Background(), l.options.Patience)
}

// SinceRead returns how long it is since the ledger was last read.
func (l *Ledger) SinceRead() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.lastRead)
}

// Close waits for the write in progress, and closes the ledger.
func (l *Ledger) Close() {
	l.writer.stop()
	if l.db != nil {
		_ = l.db.Close() // Everything is already durable.
	}
}

func (l *Ledger) path(name string) string { return filepath.Join(l.options.StateDir, name) }

// Read calls read with a transaction that cannot write. It never waits for a writer.
func (l *Ledger) Read(read func(*ReadTx) error) error {
	ctx, cancel := l.withDeadline()
	defer cancel()
	tx := l.begin(ctx, &l.reads, l.dialect.head)
	if tx.err != nil {
		return l.failure(tx.err)
	}
	l.announce(tx.Revision)
	err := read(tx)
	if tx.err != nil {
		return l.failure(tx.err)
	}
	return err
}

// snapshot is Read for a transaction that sees one moment throughout. Its error is the database's own.
func (l *Ledger) snapshot(ctx context.Context, read func(*ReadTx)) error {
	sqlTx, err := l.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead})
	if err != nil {
		return err
	}
	tx := l.begin(ctx, &statements{source: sqlTx}, l.dialect.head)
	if l.Fleet() { // It holds no lock, and its reader may be slow.
		_, err := sqlTx.ExecContext(ctx, `SET LOCAL idle_in_transaction_session_timeout = 0`)
		tx.fail(err)
	}
	read(tx)
	return errors.Join(tx.err, sqlTx.Rollback())
}

// Changed returns a channel that is closed at the next change to an open
// request, the switch, the policy or an item. Take it before reading. Another
// process's change is noticed by the next Read.
func (l *Ledger) Changed() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changed
}

func (l *Ledger) announce(revision int64) {
	l.unreachable.Store(false)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastRead = time.Now()
	if revision > l.revision {
		close(l.changed)
		l.revision, l.changed = revision, make(chan struct{})
	}
}

// Fault returns why the last write failed, or nil if it did not.
func (l *Ledger) Fault() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fault
}

func randomHex(n int) string {
	b := make([]byte, n)
	_, _ = rand.Read(b) // It never fails.
	return hex.EncodeToString(b)
}

// Own takes the lock that only one broker on a state directory can hold, until the file is closed.
func Own(stateDir string) (*os.File, error) {
	f, err := disk.Lock(filepath.Join(stateDir, "broker.lock"), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = fmt.Errorf("another broker is running on %s; stop it first", stateDir)
	}
	return f, err
}
