package ledger

import (
	"time"

	"countersign/internal/request"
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

// ScopeDigest is equal for the requests that one reusable approval could cover. It reads all of the plan, so it is taken before a write.
func (l *Ledger) ScopeDigest(r *request.Request, p action.Resolved, version int64, grant string) string {
	return l.Digest("scope", r.Caller, version, grant, r.Action, p.Resource, p.Destinations, p.Attributes, p.Releases, p.Secrets, p.Amount.Currency)
}

// KeepScope keeps the other uses of the approval that r is spending, if it has any.
func (tx *Tx) KeepScope(r *request.Request, digest string) {
	if r.Terms.Uses > 1 {
		Scopes.Put(tx, r.ID, &Scope{r.ID, r.Subject, digest, r.Amount, r.Terms.Uses - 1, r.Votes[0].At.Add(r.Terms.For)})
	}
}

// ScopeFor returns a reusable approval that covers an amount, for a request with this ScopeDigest, or nil.
func (tx *Tx) ScopeFor(digest string, amount action.Money) *Scope {
	for _, s := range Scopes.All(tx) {
		if s.Digest == digest && amount.Minor <= s.Amount.Minor && tx.Now.Before(s.Expires) {
			return s
		}
	}
	return nil
}

// SpendScope spends one use of a reusable approval.
func (tx *Tx) SpendScope(s *Scope) {
	s.UsesLeft--
	if s.UsesLeft > 0 {
		Scopes.Put(tx, s.ID, s)
	} else {
		Scopes.Delete(tx, s.ID)
	}
}

// dropExpiredScopes needs only one step, since a person gave each.
func (tx *Tx) dropExpiredScopes() (more bool) {
	for _, s := range Scopes.All(tx) {
		if !tx.Now.Before(s.Expires) {
			Scopes.Delete(tx, s.ID)
		}
	}
	return false
}

// Revoke ends a reusable approval. The record says who did, or why.
func (tx *Tx) Revoke(s *Scope, record audit.Record) {
	Scopes.Delete(tx, s.ID)
	record.Type, record.Request, record.Subject = audit.Revoke, s.ID, s.Subject
	tx.Append(record)
}
