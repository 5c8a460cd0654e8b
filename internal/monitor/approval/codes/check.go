package codes

import (
	"context"
	"errors"
	"strings"
	"time"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/verifier"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Verify implements approval.Method. It has the provider check the digits against the code that is out for this very request.
func (m *Method) Verify(ctx context.Context, _ *policy.Policy, proof approval.Proof) error {
	digits, number := proof.Text, proof.Approver.Phone
	if len(digits) < 4 || len(digits) > 10 || strings.Trim(digits, "0123456789") != "" {
		return wire.Errorf(reasons.Invalid, "a code is 4 to 10 digits")
	}
	if !proof.Approver.Uses(policy.Code) {
		return noCodes(proof.Approver)
	}
	return m.lease(ctx, number, func(ctx context.Context) error {
		var c code
		err := m.update(number, func(tx *ledger.Tx, p *phone) (err error) {
			c, err = p.spendTry(tx.ReadTx, proof)
			return err
		})
		if err != nil {
			return err
		}
		verdict := m.Provider.Check(ctx, c.SID, c.Challenge, digits)
		return m.update(number, func(tx *ledger.Tx, p *phone) error { return p.recordCheck(tx, proof, c, verdict) })
	})
}

// spendTry counts a try before the check, so that a crash gives none back.
func (p *phone) spendTry(tx *ledger.ReadTx, proof approval.Proof) (code, error) {
	r := tx.Request(proof.Requests[0])
	if err := approval.MayVote(tx, r, proof.Approver, policy.Code); err != nil {
		return code{}, err
	}
	if !p.live(tx, r) && tx.Now.Before(p.Blocked) {
		return code{}, approval.About(r, p.refusal())
	}
	if !p.live(tx, r) {
		return code{}, approval.About(r, wire.Refusef(reasons.NoCode, "no code is out for request %s; get one with 'countersign-approve send %[1]s'", r.ID))
	}
	p.Code.Checks++
	return *p.Code, nil
}

// recordCheck casts the vote if the provider approved, and otherwise logs the failed try.
func (p *phone) recordCheck(tx *ledger.Tx, proof approval.Proof, c code, verdict error) error {
	r, a := tx.Request(proof.Requests[0]), proof.Approver
	refusal := p.afterChecking(tx.Now, verdict)
	if err := approval.MayVote(tx.ReadTx, r, a, policy.Code); err != nil {
		return err
	}
	if refusal != nil {
		tx.Move(r, request.Pending, audit.Record{Type: audit.Code, Reason: refusal.Reason, By: a.Name, UID: &a.UID, Verification: c.SID})
		return approval.About(r, refusal)
	}
	p.setOffer(r, approval.Approved)
	return approval.Cast(tx, r, approval.Ballot{Approver: a, Peer: proof.Peer, Method: policy.Code, Verification: c.SID, Terms: c.Terms, Fingerprint: c.Fingerprint})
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
		e = wire.Refusef(reasons.WrongCode, "wrong code; the request is still pending, with %d of %d tries left", left, verifier.Tries)
		e.TriesLeft = &left
		return e
	case errors.Is(verdict, verifier.ErrThrottled) && left > 0:
		e = wire.Refusef(reasons.ProviderBusy, "the provider is busy and did not check the code; try it again in a few seconds")
		e.RetryAt = now.Add(5 * time.Second)
		return e
	case errors.Is(verdict, verifier.ErrWrongCode):
		p.block(p.Code.Until, reasons.LockedOut)
		e = p.refusal()
		e.Reason, e.TriesLeft, e.Message = string(reasons.WrongCode), &left, "wrong code, with 0 tries left: "+e.Message
	case errors.Is(verdict, verifier.ErrLockedOut):
		p.block(p.Code.Until, reasons.LockedOut)
		e = p.refusal()
	case errors.Is(verdict, verifier.ErrGone):
		e = wire.Refusef(reasons.CodeExpired, "that code has expired; "+again)
	default:
		e = wire.Refusef(reasons.ProviderLost, "the provider's answer was lost, so nothing is approved and that code is spent; "+again)
	}
	p.Code.Dead = true
	return e
}
