package auditlog

import (
	"encoding/json"
	"fmt"
	"slices"

	"golang.org/x/mod/sumdb/note"

	"countersign/internal/request"
	"countersign/pkg/audit"
)

// Receipt signs for a finished request, with its arguments if withArgs is set and they are not erased.
// If the request spent a reusable approval, find must return the request that this was given for, or nil.
func (l Log) Receipt(r *request.Request, withArgs bool, find func(id string) *request.Request, signer note.Signer) (*audit.Receipt, error) {
	var entries []audit.Entry
	for _, seq := range r.Records {
		entry, record, err := l.entry(seq)
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
		if record.Type != audit.Claim || record.Approval == "" || record.Approval == r.ID {
			continue
		}
		approvals, err := l.approvals(record.Approval, find)
		if err != nil {
			return nil, err
		}
		entries = slices.Concat(approvals, entries)
	}
	var args []byte
	if withArgs {
		args = entries[len(entries)-len(r.Records)].Args // The request's first record has them.
	}
	return audit.NewReceipt(r.ID, entries, args, l.Size, l, signer)
}

// approvals returns the approve records of a request.
func (l Log) approvals(id string, find func(id string) *request.Request) (entries []audit.Entry, err error) {
	r := find(id)
	if r == nil {
		return nil, fmt.Errorf("request %s is missing", id)
	}
	for _, seq := range r.Records {
		entry, record, err := l.entry(seq)
		if err != nil {
			return nil, err
		}
		if record.Type == audit.Approve {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

func (l Log) entry(seq int64) (e audit.Entry, record audit.Record, err error) {
	e.Record, e.Args, err = l.Table.Entry(seq)
	switch {
	case err != nil:
		return e, record, err
	case e.Record == nil:
		return e, record, fmt.Errorf("record %d is missing", seq)
	}
	if err := json.Unmarshal(e.Record, &record); err != nil {
		return e, record, fmt.Errorf("%w: %w", ErrBadRecord, err)
	}
	return e, record, nil
}
