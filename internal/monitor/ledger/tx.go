package ledger

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"countersign/internal/monitor/auditlog"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
)

// ReadTx reads the ledger, and has no means to change it. Its methods return no errors: after a
// failure they do nothing and return zero values, and Read or Write reports the failure.
type ReadTx struct {
	Now      time.Time // never earlier than any time that the ledger has seen
	Seq      int64     // of the last record
	Revision int64
	Policy   int64 // the active version; 0 before the first
	Latched  int64 // how many switches are in the fleet's latch, for the next write to move into the ledger

	ctx        context.Context
	ledger     *Ledger
	statements *statements
	wall       time.Time // in a fleet the database's, so that no one host's clock can refill a budget
	erased     int64     // the last record whose arguments are erased
	frozen     int64     // until when budgets count as spent
	shown      int64     // counts the changes to what the published copy shows
	err        error

	// Each of these is nil until it is read, and after each change.
	engaged []operator.Switch
	voids   []*voiding

	// What a write keeps in memory, and its own reads must see.
	shares map[string]Share // changed, and not yet saved
	hashes auditlog.Edge
}

// Tx reads and changes the ledger. After a failure, nothing of it is committed.
type Tx struct {
	*ReadTx

	savepoint      savepointState
	writes         int  // statements
	written        int  // bytes
	changed        bool // something that Changed announces
	publish        bool // the switches or the keys
	pendingChanged bool // which requests are pending
	records        []audit.Record
	unsaved        *request.Request // see Add
}

// Reader is a *ReadTx or a *Tx.
type Reader interface{ reader() *ReadTx }

func (tx *ReadTx) reader() *ReadTx { return tx }

const selectHead = `SELECT seq, revision, clock, policy, erased_through, frozen, shown, `

func (l *Ledger) begin(ctx context.Context, s *statements, head string) *ReadTx {
	tx := &ReadTx{ctx: ctx, ledger: l, statements: s}
	var floor, served int64
	if !tx.one(head, nil, &tx.Seq, &tx.Revision, &floor, &tx.Policy, &tx.erased, &tx.frozen, &tx.shown, &tx.Latched, &served) {
		tx.fail(errors.New("its head row is missing"))
	}
	switch {
	case l.options.Clock != nil:
		tx.wall = l.options.Clock()
	case l.Fleet():
		tx.wall = time.UnixMilli(served)
	default:
		tx.wall = time.Now()
	}
	tx.Now = l.clock.now(tx.wall, time.UnixMilli(floor))
	return tx
}

func (tx *ReadTx) fail(err error) {
	if tx.err == nil {
		tx.err = err
	}
}

// rejection is a failure that lies in one record or one caller, and not in the database.
type rejection struct{ error }

func (tx *ReadTx) reject(err error) {
	if err != nil {
		tx.fail(rejection{err})
	}
}

func rejected(err error) bool { return errors.As(err, new(rejection)) }

// failure turns the error of a transaction into words for whoever asked.
func (l *Ledger) failure(err error) error {
	if rejected(err) {
		slog.Error("one operation met a bad record or a bug, and changed nothing", "error", err)
		return wire.Errorf(reasons.BadRecord, "the broker could not read or write this one record, so nothing was done; an administrator should read the broker's log")
	}
	hint := "check the broker's state directory"
	if l.Fleet() {
		hint = "this broker cannot use its database, and service resumes once it can"
	} else if diskFault(err) {
		hint = "the broker's disk is full or failing, and service resumes once there is room"
	}
	cause := err.Error()
	// These name the database's user and host, which are not for agents, so the cause is logged, once an outage.
	if errors.As(err, new(*pgconn.ConnectError)) || errors.As(err, new(*net.OpError)) {
		cause = "no connection"
	}
	if errors.As(err, new(*pgconn.ConnectError)) {
		alreadyLogged := l.unreachable.Swap(true)
		if !alreadyLogged {
			slog.Error("cannot connect to the database", "error", err)
		}
	}
	return wire.Errorf(reasons.LedgerUnavailable, "the ledger is unavailable (%s), so nothing was done; %s", cause, hint)
}

func diskFault(err error) bool {
	text := err.Error()
	return strings.Contains(text, "disk is full") || strings.Contains(text, "disk I/O") || strings.Contains(text, "no space")
}

func (s *statements) reset() {
	s.cache.Range(func(_, stmt any) bool { _ = stmt.(*sql.Stmt).Close(); return true })
	s.cache.Clear()
}

// statements prepares each query once.
type statements struct {
	source interface {
		PrepareContext(context.Context, string) (*sql.Stmt, error)
	}
	cache sync.Map
}

func (tx *ReadTx) prepare(query string) *sql.Stmt {
	if tx.err != nil {
		return nil
	}
	cached, _ := tx.statements.cache.Load(query)
	if stmt, ok := cached.(*sql.Stmt); ok {
		return stmt
	}
	stmt, err := tx.statements.source.PrepareContext(tx.ctx, query)
	if err != nil {
		tx.fail(err)
		return nil
	}
	tx.statements.cache.Store(query, stmt)
	return stmt
}

// exec runs a statement and returns how many rows it changed.
func (tx *Tx) exec(query string, args ...any) int64 {
	tx.takeSavepoint()
	stmt := tx.prepare(query)
	if stmt == nil {
		return 0
	}
	tx.writes++
	for _, arg := range args {
		if text, ok := arg.(string); ok {
			tx.written += len(text)
		}
	}
	result, err := stmt.ExecContext(tx.ctx, storable(args)...)
	if err != nil {
		tx.fail(err)
		return 0
	}
	n, err := result.RowsAffected()
	tx.fail(err)
	return n
}

// each scans every row into dest and calls row, which must not use tx's database.
func (tx *ReadTx) each(query string, args []any, row func(), dest ...any) {
	stmt := tx.prepare(query)
	if stmt == nil {
		return
	}
	rows, err := stmt.QueryContext(tx.ctx, storable(args)...)
	if err != nil {
		tx.fail(err)
		return
	}
	defer rows.Close()
	for tx.err == nil && rows.Next() {
		tx.fail(rows.Scan(dest...))
		if tx.err == nil {
			row()
		}
	}
	tx.fail(rows.Err())
}

func (tx *ReadTx) one(query string, args []any, dest ...any) (found bool) {
	tx.each(query, args, func() { found = true }, dest...)
	return found
}

func (tx *Tx) encode(value any) string {
	data, err := json.Marshal(value)
	tx.reject(err)
	return string(data)
}

func (tx *ReadTx) decode(data []byte, value any) { tx.reject(json.Unmarshal(data, value)) }

// null returns nil for a zero value, which the partial indexes leave out.
func null[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}

// milliseconds returns a time as it is stored, with nil for the zero one.
func milliseconds(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UnixMilli()
}
