package ledger

import (
	"time"

	"countersign/internal/request"
	"countersign/pkg/action"
	"countersign/pkg/audit"
)

// Reusable is what is left of a reusable approval.
type Reusable struct {
	ID       string       `json:"id"` // of the request that it was given for
	Subject  string       `json:"subject"`
	Digest   string       `json:"digest"` // of all that a request must share with that one
	Amount   action.Money `json:"amount"` // the most for each use
	UsesLeft int          `json:"uses_left"`
	Expires  time.Time    `json:"expires"`
}

// Reusables holds the reusable approvals, by ID.
var Reusables = Collection[Reusable]("scope")

// ReusableDigest is equal for the requests that one reusable approval could cover. It reads all of the plan, so it is taken before a write.
func (l *Ledger) ReusableDigest(r *request.Request, p action.Resolved, version int64, grant string) string {
	terms := []any{r.Caller, version, grant, r.Action, p.Resource, p.Destinations, p.Attributes, p.Releases, p.Secrets, p.Amount.Currency}
	for _, part := range p.Also {
		terms = append(terms, part.Resource, part.Attributes)
	}
	return l.Digest("scope", terms...)
}

// KeepReusable keeps the other uses of the approval that r is spending, if it has any.
func (tx *Tx) KeepReusable(r *request.Request, digest string) {
	if r.Terms.Uses > 1 {
		Reusables.Put(tx, r.ID, &Reusable{r.ID, r.Subject, digest, r.Amount, r.Terms.Uses - 1, r.Votes[0].At.Add(r.Terms.For)})
	}
}

// ReusableFor returns a reusable approval that covers an amount, for a request with this ReusableDigest, or nil.
func (tx *ReadTx) ReusableFor(digest string, amount action.Money) *Reusable {
	for _, s := range Reusables.All(tx) {
		if s.Digest == digest && amount.Minor <= s.Amount.Minor && tx.Now.Before(s.Expires) {
			return s
		}
	}
	return nil
}

// SpendReusable spends one use of a reusable approval.
func (tx *Tx) SpendReusable(s *Reusable) {
	s.UsesLeft--
	if s.UsesLeft > 0 {
		Reusables.Put(tx, s.ID, s)
	} else {
		Reusables.Delete(tx, s.ID)
	}
}

// dropExpiredReusables needs only one step, since a person gave each.
func (tx *Tx) dropExpiredReusables() (more bool) {
	for _, s := range Reusables.All(tx) {
		if !tx.Now.Before(s.Expires) {
			Reusables.Delete(tx, s.ID)
		}
	}
	return false
}

// Revoke ends a reusable approval. The record says who did, or why.
func (tx *Tx) Revoke(s *Reusable, record audit.Record) {
	Reusables.Delete(tx, s.ID)
	record.Type, record.Request, record.Subject = audit.Revoke, s.ID, s.Subject
	tx.Append(record)
}
