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
	"golang.org/x/mod/sumdb/tlog"

	"countersign/internal/operator"
	"countersign/internal/wire"
	"countersign/pkg/audit"
)

// Tx reads and changes the ledger. Its methods return no errors: after a
// failure they do nothing and return zero values, nothing is committed, and
// Read or Write reports the failure.
type Tx struct {
	Now      time.Time // never earlier than any time that the ledger has seen
	Seq      int64     // of the last record
	Revision int64
	Policy   int64 // the active version; 0 before the first

	ctx        context.Context
	ledger     *Ledger
	statements *statements
	wall       time.Time // in a fleet the database's, so that no one host's clock can refill a budget
	erased     int64     // the last record whose arguments are erased
	frozen     int64     // until when budgets count as spent
	err        error

	writes  int
	engaged []operator.Switch // nil until it is read, and after each change
	changed bool              // something that Changed announces
	publish bool              // something that shared.db shows
	records []audit.Record
	hashes  map[int64]tlog.Hash // the tree's right edge, by storage index
}

const selectHead = `SELECT seq, revision, clock, policy, erased, frozen, `

func (l *Ledger) begin(ctx context.Context, s *statements, head string) *Tx {
	tx := &Tx{ctx: ctx, ledger: l, statements: s}
	var floor, served int64
	if !tx.one(head, nil, &tx.Seq, &tx.Revision, &floor, &tx.Policy, &tx.erased, &tx.frozen, &served) {
		tx.fail(errors.New("its head row is missing"))
	}
	if tx.wall = time.UnixMilli(served); l.options.Clock != nil {
		tx.wall = l.options.Clock()
	} else if !l.Fleet() {
		tx.wall = time.Now()
	}
	tx.Now = l.clock.now(tx.wall, time.UnixMilli(floor))
	return tx
}

// Unavailable is the reason of every error that comes from the ledger itself.
const Unavailable = "ledger_unavailable"

func (tx *Tx) fail(err error) {
	if tx.err == nil {
		tx.err = err
	}
}

func (tx *Tx) failure() error {
	hint := "check the broker's state directory"
	if tx.ledger.Fleet() {
		hint = "this broker cannot use its database, and service resumes once it can"
	} else if diskFault(tx.err) {
		hint = "the broker's disk is full or failing, and service resumes once there is room"
	}
	cause := tx.err.Error()
	// These name the database's user and host, which are not for agents, so the cause is logged, once an outage.
	if errors.As(tx.err, new(*pgconn.ConnectError)) || errors.As(tx.err, new(*net.OpError)) {
		if cause = "no connection"; errors.As(tx.err, new(*pgconn.ConnectError)) && !tx.ledger.unreachable.Swap(true) {
			slog.Error("cannot connect to the database", "error", tx.err)
		}
	}
	return wire.Errorf(Unavailable, "the ledger is unavailable (%s), so nothing was done; %s", cause, hint)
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

func (tx *Tx) prepare(query string) *sql.Stmt {
	if tx.err != nil {
		return nil
	}
	cached, _ := tx.statements.cache.Load(query)
	stmt, ok := cached.(*sql.Stmt)
	if !ok {
		if stmt, tx.err = tx.statements.source.PrepareContext(tx.ctx, query); tx.err == nil {
			tx.statements.cache.Store(query, stmt)
		}
	}
	return stmt
}

// exec runs a statement and returns how many rows it changed.
func (tx *Tx) exec(query string, args ...any) int64 {
	stmt := tx.prepare(query)
	if stmt == nil {
		return 0
	}
	tx.writes++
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
func (tx *Tx) each(query string, args []any, row func(), dest ...any) {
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
		if tx.fail(rows.Scan(dest...)); tx.err == nil {
			row()
		}
	}
	tx.fail(rows.Err())
}

func (tx *Tx) one(query string, args []any, dest ...any) (found bool) {
	tx.each(query, args, func() { found = true }, dest...)
	return found
}

func (tx *Tx) encode(value any) string {
	data, err := json.Marshal(value)
	tx.fail(err)
	return string(data)
}

func (tx *Tx) decode(data []byte, value any) { tx.fail(json.Unmarshal(data, value)) }

// null returns nil for a zero value, which the partial indexes leave out.
func null[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}
