package ledger

import (
	"fmt"
	"slices"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/pkg/action"
	"countersign/pkg/audit"
)

// An effect is sent again at most MaxResends times, and well inside the day for which Stripe remembers its key.
const (
	MaxResends   = 8
	resendWithin = 12 * time.Hour
)

// MayResend reports whether a request whose outcome is unknown could safely be sent again.
func (tx *ReadTx) MayResend(r *request.Request) bool {
	spec, _ := action.Lookup(r.Action)
	// guard "ledger: a deferred payment is not sent again"
	return (spec.Idempotent || r.Traits.Idempotent) && !r.Deferred && r.Resends < MaxResends && tx.Now.Sub(r.Claimed) <= resendWithin
}

// Taken reports whether a request has this id.
func (tx *ReadTx) Taken(id string) bool {
	return tx.one(`SELECT seq FROM request WHERE id = $1`, []any{id}, new(int64))
}

// Move changes a request's status and logs it: nothing else may do either. The
// record needs its Type and what is particular to it; the rest comes from r.
func (tx *Tx) Move(r *request.Request, to request.Status, record audit.Record) {
	from := r.Status
	if !slices.Contains(request.Transitions[record.Type][from], to) {
		tx.reject(fmt.Errorf("request %s cannot go from %q to %q by %s", r.ID, from, to, record.Type))
		return
	}
	r.Status = to
	if to != from {
		r.Reason = reasons.Reason(record.Reason)
	}
	tx.log(r, record, from == request.New)
	tx.countStatus(r, from, to)
	if to != from && (from == request.Pending || to == request.Pending) {
		tx.pendingChanged = true
	}
	if to.Refused() {
		r.Due, r.Digest = time.Time{}, ""
	}
	if to.Refused() && from == request.New {
		r.Key = "" // Nothing came of it, so the key may be tried again.
	}
	if to != from && r.Posts != nil && !to.Waiting() && to != request.Running {
		Ended.Push(tx, tx.Now, r.ID)
	}
	if !r.Claimed.IsZero() {
		tx.recountMoney(r, from)
	}
	if r != tx.unsaved {
		tx.save(r, from == request.New)
	}
}

// Add stores a new request once, after all of its first moves. Until then no query finds it.
func (tx *Tx) Add(r *request.Request, moves func()) {
	tx.unsaved = r
	moves()
	tx.unsaved = nil
	if tx.err == nil {
		tx.save(r, true)
	}
}

// log appends the record of a move. A request's first commits to its rule and its arguments.
func (tx *Tx) log(r *request.Request, record audit.Record, first bool) {
	record.Request, record.Subject, record.Purpose, record.Action = r.ID, r.Subject, r.Purpose, r.Action
	record.Fingerprint, record.Amount, record.Currency = r.Fingerprint, r.Amount.Minor, r.Amount.Currency
	record.Run, record.Status, record.Effect, record.Ref = r.Run, string(r.Status), string(r.Effect), r.Ref
	var rule, args any
	if first {
		if r.Quoted == nil {
			tx.ledger.Quote(r)
		}
		if r.Status.Refused() {
			// guard "shares: a refusal's quotes are bounded together"
			tx.ledger.quoteLess(r)
		}
		if len(r.Quoted) > 0 {
			args = r.Quoted
		}
		record, rule = r.Stamp(record), null(r.Grant)
	}
	tx.AppendWith(record, rule, args)
	r.Records = append(r.Records, tx.Seq)
}

// Deny ends a request that has not been claimed.
func (tx *Tx) Deny(r *request.Request, reason reasons.Reason) {
	tx.Move(r, request.Denied, audit.Record{Type: audit.Deny, Reason: string(reason)})
}

// Postpone sets when the broker next looks at a request, which is no event for the log.
func (tx *Tx) Postpone(r *request.Request, due time.Time) {
	r.Due = due
	tx.save(r, false)
}

// maxSummary bounds what every list of requests reads of each.
const maxSummary = 2 << 10

func (tx *Tx) save(r *request.Request, fresh bool) {
	var body, asked any
	if r.Body != nil {
		body = tx.encode(inRow(r))
	}
	if r.Digest != "" && r.Asked != r.Digest {
		asked = r.Asked
	}
	portable := 0
	if spec, _ := action.Lookup(r.Action); spec.Portable {
		portable = 1
	}
	columns := []any{r.Records[0], string(r.Status), null(r.Digest), milliseconds(r.Due), tx.encode(r), body, asked, null(r.Run), r.Broker, portable}
	if fresh {
		before := tx.written
		tx.exec(`INSERT INTO request (seq, status, digest, due, doc, body, asked, run, broker, portable, id, subject, repeat_key, summary)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)`,
			append(columns, r.ID, r.Subject, null(r.Key), null(display.Cut(r.Summary, maxSummary)))...)
		tx.Charge(r.Subject, tx.written-before)
	} else {
		tx.exec(`UPDATE request SET status = $2, digest = $3, due = $4, doc = $5, body = COALESCE($6, body),
			asked = $7, run = $8, broker = $9, portable = $10 WHERE seq = $1`, columns...)
	}
	if r.Waiting() || r.Records[0] <= tx.Seq-int64(len(tx.records)) { // Nobody waits for one that began in this transaction.
		tx.changed = true
	}
	if r.Records[0] <= tx.erased {
		tx.eraseRequests(r.Records[0]-1, r.Records[0])
	}

	var ended time.Time // zero while the request may still need its bulk
	switch {
	case r.Status.Refused():
		ended = unwanted
	case !r.Status.Open() && r.Due.IsZero():
		ended = tx.Now
	}
	tx.endBulk(r.BulkyArgs, ended)
	tx.endBulk(r.BulkyResult, ended)
}
