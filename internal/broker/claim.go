package broker

import (
	"context"
	"errors"

	"countersign/internal/effect"
	"countersign/internal/ledger"
	"countersign/internal/provenance"
	"countersign/internal/wire"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// claim is the only way to Running for a new or an approved request. Within one
// transaction it checks the switch, the policy, the approval and the budget
// against fresh facts, and then denies the request, holds it, or reserves its
// money and records the intent to act. The caller passes what it returns to start.
func (b *Broker) claim(tx *ledger.Tx, pol *active, r *ledger.Request, fresh action.Resolved, need provenance.Need) *task {
	d := decide(tx, pol, r, fresh)
	if r.Run != "" {
		d = b.inRun(tx, pol, r, need, d)
	}
	approved := r.Status == ledger.Approved
	if !approved {
		if d.Grant != nil {
			r.Grant, r.Approvers = d.Grant.ID, d.Approvers
			r.Expires = tx.Now.Add(d.Grant.PendingFor)
		}
		r.Verdict, r.Fingerprint = d.Verdict.String(), b.ledger.Fingerprint(r, fresh, r.Terms)
	}

	deny := func(reason string) *task {
		tx.Deny(r, reason)
		return nil
	}
	switch {
	case tx.Killed(r.Subject):
		return deny(wire.Killed)
	case r.Policy != tx.Policy:
		return deny(ledger.Stale)
	case approved && !tx.Now.Before(r.Expires):
		return deny("expired")
	case approved && r.Fingerprint != b.ledger.Fingerprint(r, fresh, r.Terms):
		return deny(ledger.Stale)
	case d.Verdict == policy.Deny:
		return deny(d.Reason)
	}

	record := audit.Record{Type: audit.Claim, Reason: policy.Allowed}
	if approved {
		record.Reason, record.Approval = "approved", r.ID
		tx.KeepScope(r)
	} else if d.Verdict != policy.Allow {
		if r.Body.Untraced == nil { // Nobody who gave a reusable approval saw these values.
			record.Reason, record.Approval = "approved", tx.SpendScope(r)
		}
		if record.Approval == "" {
			hold(tx, pol, r, d)
			return nil
		}
	}
	r.Claimed = tx.Now
	tx.Reserve(r, record.Approval == "")
	return b.run(tx, r, d, record)
}

// decide is the policy's verdict on a request, given what has been spent.
func decide(tx *ledger.Tx, pol *active, r *ledger.Request, resolved action.Resolved) policy.Decision {
	return pol.Decide(r.Caller, r.Action, resolved, tx.Now).Afford(resolved.Amount.Minor, func(s policy.Scope) policy.Spent {
		return tx.Spent(resolved.Amount.Currency, s)
	})
}

func hold(tx *ledger.Tx, pol *active, r *ledger.Request, d policy.Decision) {
	if s := pol.Subjects[r.Subject]; s != nil && tx.Waiting(r.Subject) >= s.MaxPending {
		tx.Deny(r, "too_many_pending")
		return
	}
	r.Quorum, r.Due = d.Quorum, r.Expires
	tx.Move(r, ledger.Pending, audit.Record{Type: audit.Hold, Reason: d.Reason, Quorum: r.Quorum, Expires: r.Expires})
}

// claimApproved fetches the facts again for a request that people have approved, and claims it.
func (b *Broker) claimApproved(ctx context.Context, pol *active, r *ledger.Request) error {
	plan, unresolved := b.resolve(ctx, pol, r)
	refusal, refused := errors.AsType[*effect.Refusal](unresolved)
	var t *task
	err := b.write(pol, func(tx *ledger.Tx) error {
		switch r = tx.Request(r.ID); {
		case r == nil || r.Status != ledger.Approved:
		case unresolved == nil:
			t = b.claim(tx, pol, r, plan.Resolved, provenance.Need{})
		case refused:
			r.Body.Message = advice[ledger.Stale] + " (" + refusal.Message + ")"
			tx.Deny(r, ledger.Stale)
		case !tx.Now.Before(r.Expires):
			tx.Deny(r, "expired")
		default:
			r.Looks++
			tx.Postpone(r, tx.Now.Add(min(backOff(r.Looks), r.Expires.Sub(tx.Now))))
		}
		return nil
	})
	b.start(pol, r, t, err)
	return err
}

// resend claims an unknown outcome again, under the key of the first attempt. It is
// a dispatch like any other: switch off, policy unchanged, facts as they were.
func (b *Broker) resend(ctx context.Context, pol *active, r *ledger.Request) (sent bool, err error) {
	plan, err := b.resolve(ctx, pol, r)
	resolved := err == nil // If not, it is looked at again later.
	var t *task
	err = b.write(pol, func(tx *ledger.Tx) error {
		if r = tx.Request(r.ID); r == nil || r.Status != ledger.Unknown || !resolved {
			return nil
		}
		decision := pol.Decide(r.Caller, r.Action, plan.Resolved, tx.Now)
		if tx.Killed(r.Subject) || r.Policy != tx.Policy || decision.Verdict == policy.Deny || r.Run != "" && ledger.Runs.Get(tx, r.Run) == nil ||
			tx.Now.Sub(r.Claimed) > resendWithin || r.Fingerprint != b.ledger.Fingerprint(r, plan.Resolved, r.Terms) {
			return nil
		}
		r.Resends++
		tx.Renew(r)
		t = b.run(tx, r, decision, audit.Record{Type: audit.Resend, Reason: "no_trace"})
		return nil
	})
	b.start(pol, r, t, err)
	return t != nil && err == nil, err
}
