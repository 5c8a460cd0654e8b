package ledger

import (
	"context"
	"encoding/hex"
	"errors"
	"io"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"countersign/internal/monitor/auditlog"
	"countersign/internal/request"
	"countersign/pkg/audit"
)

// This file stores the rows of package auditlog, so that a record commits with the change that it tells of.

// Append adds a record to the log, filling in its place, its time and who wrote it.
func (tx *Tx) Append(r audit.Record) { tx.AppendWith(r, nil, nil) }

// AppendWith is Append for a record that commits to a rule and to arguments, either of which may be nil.
func (tx *Tx) AppendWith(r audit.Record, rule, args any) {
	if tx.err != nil {
		return
	}
	l := tx.ledger
	r.Time, r.Policy = tx.Now, tx.Policy
	r.Broker, r.Key, r.Simulated = l.Broker, l.writer.key, l.options.Simulated
	row, err := tx.auditLog().Next(&r, rule, args)
	if err != nil {
		tx.failInLog(err)
		return
	}
	tx.Charge(r.Subject, len(row.Tree)+len(row.Record)+len(row.Rule)+len(row.Args))
	tx.exec(`INSERT INTO log VALUES ($1, $2, $3, $4, $5, $6)`,
		row.Seq, tx.Now.UnixMilli(), string(row.Tree), string(row.Record), null(string(row.Rule)), null(string(row.Args)))
	tx.Seq = row.Seq
	tx.records = append(tx.records, r)
}

func (tx *ReadTx) auditLog() auditlog.Log {
	return auditlog.Log{Table: logTable{tx}, Size: tx.Seq, Edge: tx.hashes}
}

func (tx *ReadTx) failInLog(err error) {
	if errors.Is(err, auditlog.ErrBadRecord) {
		tx.reject(err)
	} else {
		tx.fail(err)
	}
}

// FirstRecordHash returns, in hex, the hash of the record that says what a request asks for.
func (tx *ReadTx) FirstRecordHash(r *request.Request) string {
	hash := tx.recordHash(r.Records[0])
	return hex.EncodeToString(hash[:])
}

func (tx *ReadTx) recordHash(seq int64) tlog.Hash {
	hash, err := tx.auditLog().Hash(seq)
	tx.fail(err)
	return hash
}

// logTable implements auditlog.Table.
type logTable struct{ tx *ReadTx }

func (t logTable) Tree(seq int64) (tree []byte, err error) {
	t.tx.one(`SELECT tree FROM log WHERE seq = $1`, []any{seq}, &tree)
	return tree, t.tx.err
}

func (t logTable) Entry(seq int64) (record, args []byte, err error) {
	t.tx.one(`SELECT record, args FROM log WHERE seq = $1`, []any{seq}, &record, &args)
	return record, args, t.tx.err
}

func (t logTable) Each(visit func(auditlog.Row) error) error {
	var row auditlog.Row
	t.tx.each(`SELECT seq, tree, record, rule, args FROM log ORDER BY seq`, nil,
		func() { t.tx.fail(visit(row)) }, &row.Seq, &row.Tree, &row.Record, &row.Rule, &row.Args)
	return t.tx.err
}

// signing calls sign with the log as of one moment, and with this broker's key.
func (l *Ledger) signing(ctx context.Context, sign func(*ReadTx, note.Signer) error) error {
	return l.snapshot(ctx, func(tx *ReadTx) {
		key, err := l.keys().Read()
		tx.fail(err)
		if tx.err == nil {
			tx.failInLog(sign(tx, key.Signer))
		}
	})
}

// Export writes the log, a record a line, closed by a signed checkpoint.
func (l *Ledger) Export(w io.Writer) error {
	return l.signing(context.Background(), func(tx *ReadTx, signer note.Signer) error { return tx.auditLog().Export(w, signer) })
}

// Checkpoint returns a signed checkpoint of the log as it stands, and how many records it covers.
func (l *Ledger) Checkpoint() (signed []byte, size int64, err error) {
	ctx, cancel := l.withDeadline()
	defer cancel()
	err = l.signing(ctx, func(tx *ReadTx, signer note.Signer) (err error) {
		size = tx.Seq
		signed, err = tx.auditLog().Checkpoint(signer)
		return err
	})
	return signed, size, err
}

// Receipt signs a receipt for the request that choose returns. One snapshot serves both, so the checkpoint covers every record.
func (l *Ledger) Receipt(choose func(*ReadTx) (r *request.Request, withArgs bool, err error)) (receipt *audit.Receipt, refusal error) {
	ctx, cancel := l.withDeadline()
	defer cancel()
	err := l.signing(ctx, func(tx *ReadTx, signer note.Signer) error {
		var r *request.Request
		var withArgs bool
		r, withArgs, refusal = choose(tx)
		if refusal != nil {
			return nil //nolint:nilerr // A refusal is no failure of the ledger's.
		}
		var err error
		receipt, err = tx.auditLog().Receipt(r, withArgs, tx.Brief, signer)
		return err
	})
	if err != nil {
		return nil, l.failure(err)
	}
	return receipt, refusal
}
