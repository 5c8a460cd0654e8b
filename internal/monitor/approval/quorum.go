package approval

import (
	"cmp"
	"slices"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Person returns what is equal for two approvers who are one person. Those who share a phone are.
func Person(a *policy.Approver) string { return cmp.Or(a.Phone, a.Name) }

// HasVoted reports whether this person has approved a request, under any name and by any method.
func HasVoted(r *request.Request, a *policy.Approver) bool {
	return slices.ContainsFunc(r.Votes, func(v request.Vote) bool { return cmp.Or(v.Phone, v.By) == Person(a) })
}

// ApproversOf returns a request's approvers. A change of policy voids what is pending, so for those they all exist.
func ApproversOf(r *request.Request, p *policy.Policy) []*policy.Approver {
	var all []*policy.Approver
	for _, name := range r.Approvers {
		if a := p.Approvers[name]; a != nil {
			all = append(all, a)
		}
	}
	return all
}

// MayVote returns nil if this person's vote could count towards a request now, and otherwise says why not.
func MayVote(tx *ledger.ReadTx, r *request.Request, a *policy.Approver) error {
	if err := Pending(tx, r); err != nil {
		return err
	}
	// guard "approval: a person has one vote"
	if HasVoted(r, a) {
		return About(r, wire.Refusef(reasons.AlreadyApproved, "this phone has already approved request %s, which needs another person's", r.ID))
	}
	return nil
}

// Ballot is a proof that a method has verified, and what was offered for it.
type Ballot struct {
	Approver     *policy.Approver
	Method       string
	Verification string // the method's id for the proof
	Terms        request.Terms
	Fingerprint  string
}

// Cast records a vote. With enough people's, the request is approved, and the broker will try to claim it.
func Cast(tx *ledger.Tx, r *request.Request, b Ballot) error {
	a := b.Approver
	if err := MayVote(tx.ReadTx, r, a); err != nil {
		return err
	}
	r.Votes = append(r.Votes, request.Vote{By: a.Name, Method: b.Method, Phone: a.Phone, Verification: b.Verification, At: tx.Now})
	r.Terms, r.Fingerprint = b.Terms, b.Fingerprint
	record := audit.Record{
		Type: audit.Approve, Reason: Approved, By: a.Name, UID: &a.UID, Verification: b.Verification, Uses: max(b.Terms.Uses, 1), Expires: r.Expires,
	}
	if b.Terms.Uses > 0 {
		record.Expires = tx.Now.Add(b.Terms.For)
	}
	// guard "approval: a quorum takes every vote"
	if len(r.Votes) < r.Quorum {
		tx.Move(r, request.Pending, record)
		return nil
	}
	r.Due = tx.Now
	tx.Move(r, request.Approved, record)
	return nil
}

// Pending returns nil if r still waits for a person, and otherwise says what became of it.
func Pending(tx *ledger.ReadTx, r *request.Request) error {
	switch {
	case r == nil:
		return wire.Refusef(reasons.NotFound, "there is no such request")
	case r.Status == request.Denied:
		return About(r, wire.Refusef(r.Reason, "request %s has ended (%s) and nothing ran", r.ID, r.Reason))
	case tx.Void(r) != "":
		e := wire.Refusef(tx.Void(r), "request %s has ended (%s) and nothing ran", r.ID, tx.Void(r))
		e.ID = r.ID
		return e
	case r.Status != request.Pending:
		return About(r, wire.Refusef(reasons.NotPending, "request %s is already %s; a code works only once", r.ID, r.Status))
	case !tx.Now.Before(r.Expires):
		e := wire.Refusef(Expired(r), "request %s expired at %s; the agent may submit it again", r.ID, r.Expires.Format("15:04 UTC"))
		e.ID = r.ID
		return e
	}
	return nil
}

// Expired returns the reason for a request whose time is up: it tells an offer that nobody took up from one that could not be made.
func Expired(r *request.Request) reasons.Reason {
	reason := reasons.Expired
	for _, state := range r.Offers {
		if state != Blocked && state != Undeliverable {
			return reasons.Expired
		}
		reason = reasons.Undeliverable
	}
	return reason
}

// About makes an error one about a request, and says where that stands.
func About(r *request.Request, e *wire.Error) error {
	e.ID, e.Status = r.ID, string(r.Status)
	if r.Status == request.Approved {
		e.Status = string(request.Running)
	}
	return e
}
