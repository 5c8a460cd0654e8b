package approval

import (
	"fmt"
	"slices"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// VoteOf returns this person's approval of a request, under any name and by any method, or nil.
func VoteOf(r *request.Request, a *policy.Approver) *request.Vote {
	i := slices.IndexFunc(r.Votes, func(v request.Vote) bool { return v.Person == a.Person })
	if i < 0 {
		return nil
	}
	return &r.Votes[i]
}

// Allows reports whether the policy lets an approver approve a request by a method.
func Allows(r *request.Request, a *policy.Approver, m policy.Method) bool {
	return slices.Contains(r.Approvers, a.Name) && slices.Contains(a.MethodsWithin(r.Methods), m)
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

// MayVote returns nil if this person's vote, by this method, could count towards a request now, and otherwise says why not.
func MayVote(tx *ledger.ReadTx, r *request.Request, a *policy.Approver, m policy.Method) error {
	if err := Pending(tx, r); err != nil {
		return err
	}
	// guard "approval: only by a method that the policy lists"
	if !Allows(r, a, m) {
		return About(r, wire.Refusef(reasons.MethodNotAllowed, "the policy does not let %s approve request %s by the method %s", a.Name, r.ID, m))
	}
	// guard "approval: a person has one vote"
	if VoteOf(r, a) != nil {
		return About(r, wire.Refusef(reasons.AlreadyApproved, "this person has already approved request %s, which needs another person's", r.ID))
	}
	return nil
}

// Ballot is a proof that a method has verified, and what was offered for it.
type Ballot struct {
	Approver     *policy.Approver
	Peer         *request.Peer
	Method       policy.Method
	Verification string // the method's id for the proof
	Terms        request.Terms
	Fingerprint  string

	Countersignature *audit.Countersignature // of a passkey
}

// Cast records a vote. With enough people's, the request is approved, and the broker will try to claim it.
func Cast(tx *ledger.Tx, r *request.Request, b Ballot) error {
	a := b.Approver
	if err := MayVote(tx.ReadTx, r, a, b.Method); err != nil {
		return err
	}
	r.Votes = append(r.Votes, request.Vote{By: a.Name, Method: b.Method, Person: a.Person, Verification: b.Verification, At: tx.Now})
	r.Terms, r.Fingerprint = b.Terms, b.Fingerprint
	record := b.Peer.Stamp(audit.Record{
		Type: audit.Approve, Reason: Approved, By: a.Name, Method: string(b.Method), Verification: b.Verification,
		Uses: max(b.Terms.Uses, 1), Expires: r.Expires, Countersignature: b.Countersignature,
	})
	if b.Terms.Uses > 0 {
		record.Expires = tx.Now.Add(b.Terms.For)
	}
	remember(tx, Decision{Request: r.ID, By: a.Name, Method: b.Method, At: tx.Now})
	// guard "approval: a quorum takes every vote"
	if len(r.Votes) < r.Quorum {
		tx.Move(r, request.Pending, record)
		return nil
	}
	r.Due = tx.Now
	tx.Move(r, request.Approved, record)
	return nil
}

// CastOnce is Verify for a method with no second factor, once that has checked who answered. It never makes a reusable approval.
func CastOnce(l *ledger.Ledger, m policy.Method, p Proof) error {
	return l.Write(func(tx *ledger.Tx) error {
		r := tx.Request(p.Requests[0])
		if err := Pending(tx.ReadTx, r); err != nil {
			return err
		}
		verification := fmt.Sprintf("%s_%d", m, tx.Seq+1)
		return Cast(tx, r, Ballot{Approver: p.Approver, Peer: p.Peer, Method: m, Verification: verification, Fingerprint: r.Fingerprint})
	})
}

// Deny ends a waiting request on a person's word. The agent is given the note, of which the log holds only a digest.
func Deny(tx *ledger.Tx, r *request.Request, record audit.Record, note string) error {
	if r == nil || !r.Waiting() || tx.Void(r) != "" {
		return Pending(tx.ReadTx, r)
	}
	if note != "" && r.Body != nil {
		r.Body.Message = reasons.DeniedByApprover.Advice() + "; they wrote: " + note
	}
	record.Type, record.Reason = audit.Deny, string(reasons.DeniedByApprover)
	remember(tx, Decision{Request: r.ID, By: record.By, At: tx.Now})
	tx.Move(r, request.Denied, record)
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
		return About(r, wire.Refusef(reasons.NotPending, "request %s is already %s; an approval works only once", r.ID, r.Status))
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
