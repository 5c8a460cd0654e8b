package approval

import (
	"context"
	"errors"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/wire"
	"countersign/internal/worker/verifier"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Approve has the provider check digits against the code that is out for this
// very request, and on a yes records the approver's vote. The caller must have
// established that the account is that approver, and the approver the request's.
func (d *Desk) Approve(ctx context.Context, a *policy.Approver, id, digits string) error {
	return d.hold(ctx, a.Phone, func(ctx context.Context) error {
		var c code
		err := d.update(a.Phone, func(tx *ledger.Tx, p *phone) error {
			r := tx.Request(id)
			if err := approvable(tx, r, a.Phone); err != nil {
				return err
			}
			if !p.live(tx, r) && tx.Now.Before(p.Blocked) {
				return about(r, p.refusal())
			}
			if !p.live(tx, r) {
				return about(r, wire.Refusef("no_code", "no code is out for request %s; get one with 'countersign-approve send %[1]s'", r.ID))
			}
			p.Code.Checks++ // Before the check, so that a crash gives no try back.
			c = *p.Code
			return nil
		})
		if err != nil {
			return err
		}
		verdict := d.Backend.Check(ctx, c.SID, c.Challenge, digits)
		return d.update(a.Phone, func(tx *ledger.Tx, p *phone) error {
			r := tx.Request(id)
			refusal := p.afterChecking(tx.Now, verdict)
			if err := approvable(tx, r, a.Phone); err != nil {
				return err
			}
			record := audit.Record{Type: audit.Code, By: a.Name, UID: &a.UID, Verification: c.SID}
			if refusal != nil {
				record.Reason = refusal.Reason
				tx.Move(r, request.Pending, record)
				return about(r, refusal)
			}
			p.vote(tx, r, a, c, record)
			return nil
		})
	})
}

func (p *phone) vote(tx *ledger.Tx, r *request.Request, a *policy.Approver, c code, record audit.Record) {
	p.offer(r, approved)
	r.Votes = append(r.Votes, request.Vote{By: a.Name, Phone: a.Phone, Verification: c.SID, At: tx.Now})
	r.Terms, r.Fingerprint = c.Terms, c.Fingerprint
	record.Type, record.Reason, record.Uses, record.Expires = audit.Approve, approved, max(c.Terms.Uses, 1), r.Expires
	if c.Terms.Uses > 0 {
		record.Expires = tx.Now.Add(c.Terms.For)
	}
	// guard "approval: a quorum takes every vote"
	if len(r.Votes) < r.Quorum {
		tx.Move(r, request.Pending, record)
		return
	}
	r.Due = tx.Now
	tx.Move(r, request.Approved, record)
}

// afterChecking returns nil if the provider approved. Anything but a plain wrong code ends the code.
func (p *phone) afterChecking(now time.Time, verdict error) *wire.Error {
	const again = "get a new code now with 'countersign-approve send ID'"
	left := verifier.Tries - p.Code.Checks
	var e *wire.Error
	switch {
	// guard "approval: a wrong code is no vote"
	case verdict == nil:
		p.Code = nil
		return nil
	case errors.Is(verdict, verifier.ErrWrongCode) && left > 0:
		e = wire.Refusef("wrong_code", "wrong code; the request is still pending, with %d of %d tries left", left, verifier.Tries)
		e.TriesLeft = &left
		return e
	case errors.Is(verdict, verifier.ErrThrottled) && left > 0:
		e = wire.Refusef("provider_busy", "the provider is busy and did not check the code; try it again in a few seconds")
		e.RetryAt = now.Add(5 * time.Second)
		return e
	case errors.Is(verdict, verifier.ErrWrongCode):
		p.block(p.Code.Until, "locked_out")
		e = p.refusal()
		e.Reason, e.TriesLeft, e.Message = "wrong_code", &left, "wrong code, with 0 tries left: "+e.Message
	case errors.Is(verdict, verifier.ErrLockedOut):
		p.block(p.Code.Until, "locked_out")
		e = p.refusal()
	case errors.Is(verdict, verifier.ErrGone):
		e = wire.Refusef("code_expired", "that code has expired; "+again)
	default:
		e = wire.Refusef("provider_lost", "the provider's answer was lost, so nothing is approved and that code is spent; "+again)
	}
	p.Code.Dead = true
	return e
}

// approvable says whether this phone's code could count towards r now.
func approvable(tx *ledger.Tx, r *request.Request, number string) error {
	if err := Pending(tx, r); err != nil {
		return err
	}
	if r.Offers[number] == approved {
		return about(r, wire.Refusef("already_approved", "this phone has already approved request %s, which needs another person's", r.ID))
	}
	return nil
}

// Pending returns nil if r still waits for a person, and otherwise says what became of it.
func Pending(tx *ledger.Tx, r *request.Request) error {
	switch {
	case r == nil:
		return wire.Refusef("not_found", "there is no such request")
	case r.Status == request.Denied:
		return about(r, wire.Refusef(r.Reason, "request %s has ended (%s) and nothing ran", r.ID, r.Reason))
	case tx.Void(r) != "":
		e := wire.Refusef(tx.Void(r), "request %s has ended (%s) and nothing ran", r.ID, tx.Void(r))
		e.ID = r.ID
		return e
	case r.Status != request.Pending:
		return about(r, wire.Refusef("not_pending", "request %s is already %s; a code works only once", r.ID, r.Status))
	case !tx.Now.Before(r.Expires):
		e := wire.Refusef(Expired(r), "request %s expired at %s; the agent may submit it again", r.ID, r.Expires.Format("15:04 UTC"))
		e.ID = r.ID
		return e
	}
	return nil
}

// Expired returns the reason for a request whose time is up: it tells a code that nobody used from one that could not be sent.
func Expired(r *request.Request) string {
	reason := "expired"
	for _, state := range r.Offers {
		if state != blocked && state != undeliverable {
			return "expired"
		}
		reason = undeliverable
	}
	return reason
}

func about(r *request.Request, e *wire.Error) error {
	e.ID, e.Status = r.ID, string(r.Status)
	if r.Status == request.Approved {
		e.Status = string(request.Running)
	}
	return e
}
