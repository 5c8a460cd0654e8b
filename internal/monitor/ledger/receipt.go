package ledger

import (
	"fmt"
	"slices"

	"countersign/internal/request"
	"countersign/pkg/audit"
)

// Receipt signs a receipt for the request that choose returns, with its arguments if choose allows
// and they are not erased. One snapshot serves both, so the checkpoint covers every record and none is newer.
func (l *Ledger) Receipt(choose func(*Tx) (r *request.Request, withArgs bool, err error)) (receipt *audit.Receipt, refusal error) {
	var failure error
	ctx, cancel := l.bound()
	defer cancel()
	err := l.snapshot(ctx, func(tx *Tx) {
		r, withArgs, err := choose(tx)
		if refusal = err; err == nil {
			receipt = tx.receipt(r, withArgs)
		}
		if tx.err != nil {
			failure = tx.failure()
		}
	})
	if failure == nil && err != nil {
		failure = (&Tx{ledger: l, err: err}).failure()
	}
	if failure != nil {
		return nil, failure
	}
	return receipt, refusal
}

func (tx *Tx) receipt(r *request.Request, withArgs bool) *audit.Receipt {
	var entries []audit.Entry
	var args []byte
	for i, seq := range r.Records {
		e, record := tx.entry(seq)
		if entries = append(entries, e); i == 0 && withArgs {
			args = e.Args
		}
		if record.Type == audit.Claim && record.Approval != "" && record.Approval != r.ID {
			entries = slices.Concat(tx.approvals(record.Approval), entries)
		}
	}
	signer := tx.Signer()
	if tx.err != nil {
		return nil
	}
	receipt, err := audit.NewReceipt(r.ID, entries, args, tx.Seq, tx, signer)
	tx.fail(err)
	return receipt
}

// approvals returns the approve records of a request.
func (tx *Tx) approvals(id string) (entries []audit.Entry) {
	r := tx.Brief(id)
	if r == nil {
		tx.fail(fmt.Errorf("request %s is missing", id))
		return nil
	}
	for _, seq := range r.Records {
		if e, record := tx.entry(seq); record.Type == audit.Approve {
			entries = append(entries, e)
		}
	}
	return entries
}

// entry reads a record and its args opening. It leaves the rule's opening in the database.
func (tx *Tx) entry(seq int64) (e audit.Entry, record audit.Record) {
	if !tx.one(`SELECT record, args FROM log WHERE seq = $1`, []any{seq}, &e.Record, &e.Args) {
		tx.fail(fmt.Errorf("record %d is missing", seq))
	}
	tx.decode(e.Record, &record)
	return e, record
}

// Checkpoint returns a signed checkpoint of the log as it stands, and how many records it covers.
func (l *Ledger) Checkpoint() (signed []byte, size int64, err error) {
	ctx, cancel := l.bound()
	defer cancel()
	err = l.snapshot(ctx, func(tx *Tx) { signed, size = tx.Checkpoint(), tx.Seq })
	return signed, size, err
}
