package ledger

import (
	"time"

	"countersign/pkg/action"
	"countersign/pkg/audit"
)

// Scope is what is left of a reusable approval.
type Scope struct {
	ID       string       `json:"id"` // of the request that it was given for
	Subject  string       `json:"subject"`
	Digest   string       `json:"digest"` // of all that a request must share with that one
	Amount   action.Money `json:"amount"` // the most for each use
	UsesLeft int          `json:"uses_left"`
	Expires  time.Time    `json:"expires"`
}

// Scopes holds the reusable approvals, by ID.
var Scopes = Kind[Scope]("scope")

func (tx *Tx) scopeDigest(r *Request) string {
	p := r.Body.Plan
	return tx.ledger.Digest("scope", r.Caller, r.Policy, r.Grant, r.Action, p.Resource, p.Destinations, p.Attributes, p.Releases, p.Secrets, p.Amount.Currency)
}

// KeepScope keeps the other uses of the approval that r is spending, if it has any.
func (tx *Tx) KeepScope(r *Request) {
	if r.Terms.Uses > 1 {
		Scopes.Put(tx, r.ID, &Scope{r.ID, r.Subject, tx.scopeDigest(r), r.Amount, r.Terms.Uses - 1, r.Votes[0].At.Add(r.Terms.For)})
	}
}

// SpendScope spends one use of a reusable approval that covers r, and returns its ID, or "" if there is none.
func (tx *Tx) SpendScope(r *Request) string {
	for _, s := range Scopes.All(tx) {
		if s.Digest != tx.scopeDigest(r) || r.Amount.Minor > s.Amount.Minor || !tx.Now.Before(s.Expires) {
			continue
		}
		if s.UsesLeft--; s.UsesLeft > 0 {
			Scopes.Put(tx, s.ID, s)
		} else {
			Scopes.Delete(tx, s.ID)
		}
		return s.ID
	}
	return ""
}

// Revoke ends a reusable approval. The record says who did, or why.
func (tx *Tx) Revoke(s *Scope, record audit.Record) {
	Scopes.Delete(tx, s.ID)
	record.Type, record.Request, record.Subject = audit.Revoke, s.ID, s.Subject
	tx.Append(record)
}
