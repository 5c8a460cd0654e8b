package ledger

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"countersign/internal/host/disk"
	"countersign/internal/monitor/latch"
	"countersign/internal/request/operator"
)

// MoveToDatabase copies the SQLite ledger, row for row, to the empty database that
// o names, and then sets the file aside. It returns the number of records, and where the file is.
func MoveToDatabase(o Options) (records int64, kept string, err error) {
	from, err := Open(Options{StateDir: o.StateDir, PublicDir: o.PublicDir, Simulated: o.Simulated})
	if err != nil {
		return 0, "", err
	}
	defer from.Close()
	lock, err := Own(o.StateDir)
	if err != nil {
		return 0, "", err
	}
	defer lock.Close()
	url, err := o.Database()
	if err != nil {
		return 0, "", err
	}
	db, err := openPostgres(url, o)
	if err != nil {
		return 0, "", err
	}
	defer db.Close()
	conn, err := db.Conn(context.Background())
	if err != nil {
		return 0, "", err
	}
	defer conn.Close()
	err = conn.Raw(func(driver any) error {
		return pgx.BeginFunc(context.Background(), driver.(*stdlib.Conn).Conn(), func(to pgx.Tx) error {
			var failure error
			err := from.snapshot(context.Background(), func(tx *ReadTx) { records, failure = tx.Seq, copyLedger(tx, to) })
			return errors.Join(failure, err)
		})
	})
	if err != nil {
		return 0, "", fmt.Errorf("nothing was moved: %w", err)
	}
	// A kill that reached the file during the copy must not be lost with it.
	var engaged []operator.Switch
	if err = from.Read(func(tx *ReadTx) error {
		if tx.Seq != records {
			engaged = tx.Switches()
		}
		return nil
	}); err != nil {
		return 0, "", err
	}
	for _, s := range engaged {
		err = errors.Join(err, latch.Add(o.StateDir, latch.Entry{Switch: s}))
	}
	from.Close()
	kept = from.path("ledger.db.migrated")
	return records, kept, errors.Join(err, disk.Rename(from.path("ledger.db"), kept))
}

func copyLedger(from *ReadTx, to pgx.Tx) error {
	ctx := context.Background()
	var version string
	if _, err := to.Exec(ctx, postgres.lockSchema+`; SET LOCAL idle_in_transaction_session_timeout = 0`); err != nil {
		return err
	}
	if err := to.QueryRow(ctx, postgres.version).Scan(&version); err != nil {
		return err
	}
	if version != "0" {
		// An earlier try may have stopped between its commit and setting the file aside.
		var same bool
		if to.QueryRow(ctx, `SELECT ledger = $1 AND seq = $2 FROM head`, from.ledger.ID, from.Seq).Scan(&same) == nil && same {
			return nil
		}
		return errors.New("the database already holds a ledger; give database an empty one")
	}
	for _, step := range postgres.steps(0) {
		if _, err := to.Exec(ctx, step); err != nil {
			return err
		}
	}
	for _, table := range tables {
		if err := copyTable(ctx, from, to, table); err != nil {
			return fmt.Errorf("table %s: %w", table, err)
		}
	}
	return nil
}

func copyTable(ctx context.Context, from *ReadTx, to pgx.Tx, table string) error {
	stmt := from.prepare(`SELECT * FROM ` + table)
	if stmt == nil {
		return from.err
	}
	rows, err := stmt.QueryContext(ctx)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	values, into := make([]any, len(columns)), make([]any, len(columns))
	for i := range values {
		into[i] = &values[i]
	}
	_, err = to.CopyFrom(ctx, pgx.Identifier{table}, columns, pgx.CopyFromFunc(func() ([]any, error) {
		if !rows.Next() {
			return nil, rows.Err()
		}
		err := rows.Scan(into...)
		return storable(values), err
	}))
	return err
}

// unmoved refuses a database while the state directory still has its own ledger, whose budgets and switch the database lacks.
func (l *Ledger) unmoved() error {
	if _, err := os.Stat(l.path("ledger.db")); err == nil {
		return errors.New("database is set, but this host has its own ledger.db; stop the broker and run 'countersign-broker migrate'")
	}
	return nil
}
