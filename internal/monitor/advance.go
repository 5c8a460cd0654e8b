package monitor

import (
	"errors"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/budget"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
)

// followFor is how long after its claim an outcome is still read back.
const followFor = 35 * budget.Day

func backOff(n int) time.Duration { return min(time.Second<<min(n, 20), time.Hour) }

// due reports whether it is time for this broker to move a request on.
func (b *Broker) due(tx *ledger.ReadTx, r *request.Request) bool {
	if r.Carried && r.Status == request.Approved { // Only its carrier can claim it.
		return false
	}
	return !r.Due.IsZero() && !tx.Now.Before(r.Due) && b.isResponsibleFor(tx, r)
}

// advanceApproved claims an approved request, or denies one that can no longer be claimed.
func (b *Broker) advanceApproved(id string) error {
	return b.withPolicy(func(pol *active) error {
		var whole *request.Request
		var reason reasons.Reason
		err := b.read(pol, func(tx *ledger.ReadTx) error {
			r := tx.Request(id)
			if r == nil || r.Status != request.Approved {
				return nil
			}
			reason = lapsed(tx, r)
			if reason != "" || !b.due(tx, r) {
				return nil
			}
			if err := tx.LoadArgs(r); err != nil {
				reason = reasons.BadRecord
			} else {
				whole = r
			}
			return nil
		})
		switch {
		case err != nil:
			return err
		case whole != nil:
			return b.claimApproved(pol, b.work.begin(whole, b.effect(whole.Action)), whole)
		case reason == "":
			return nil
		}
		return b.ledger.Write(func(tx *ledger.Tx) error {
			if r := tx.Request(id); r != nil && r.Status == request.Approved {
				tx.Deny(r, reason)
			}
			return nil
		})
	})
}

// markAbandoned makes the outcome unknown of a request that is running in no process.
func (b *Broker) markAbandoned(id string) error {
	return b.ledger.Write(func(tx *ledger.Tx) error {
		if r := tx.Request(id); r != nil && b.abandoned(tx.ReadTx, r) {
			settle(tx, r, result{status: request.Unknown, reason: reasons.OutcomeUnknown})
		}
		return nil
	})
}

// readBack reads the provider, to settle an unknown outcome or follow up a known one.
func (b *Broker) readBack(id string) error {
	return b.withPolicy(func(pol *active) error {
		var whole *request.Request
		var unreadable error
		var resendable bool
		err := b.read(pol, func(tx *ledger.ReadTx) error {
			r := tx.Request(id)
			if r != nil && (r.Status == request.Unknown || r.Status == request.Done) && b.due(tx, r) {
				whole, unreadable, resendable = r, tx.LoadArgs(r), tx.MayResend(r)
			}
			return nil
		})
		if whole == nil || err != nil {
			return err
		}

		seen, err := effect.Observation{}, unreadable
		if e := b.effect(whole.Action); e == nil {
			err = errors.New("the action is no longer set up")
		} else if unreadable == nil {
			seen, err = b.observe(e, b.job(pol, b.gate(pol, whole), whole))
		}
		lost := whole.Status == request.Unknown && errors.Is(err, effect.ErrNoTrace)
		if lost && resendable {
			sent, err := b.resend(pol, whole)
			if sent || err != nil {
				return err
			}
		}
		res := result{status: request.Done, reason: reasons.Done, Observation: seen}
		if err == nil {
			b.storeResult(pol, whole.Subject, &res)
		}
		return b.recordReadBack(whole, res, err)
	})
}

// recordReadBack records what reading back found, or else when to look again.
func (b *Broker) recordReadBack(was *request.Request, res result, failure error) error {
	refusal, refused := errors.AsType[*effect.Refusal](failure)
	spec, _ := action.Lookup(was.Action)
	// Without an idempotency key the provider has nothing to find the request by, so looking again is of no use.
	untraceable := was.Status == request.Unknown && errors.Is(failure, effect.ErrNoTrace) && !spec.Idempotent && !was.Traits.Idempotent
	return b.ledger.Write(func(tx *ledger.Tx) error {
		switch r := tx.Request(was.ID); {
		case r == nil || r.Status != was.Status || r.Resends != was.Resends:
		case failure == nil:
			settle(tx, r, res)
		case refused && r.Status == request.Unknown:
			settle(tx, r, refusedBy(refusal))
		case untraceable || errors.Is(failure, ledger.ErrArgsLost) || tx.Now.Sub(r.Claimed) > followFor:
			tx.Postpone(r, time.Time{}) // Only a person can settle it.
		default:
			r.Looks++
			tx.Postpone(r, tx.Now.Add(backOff(r.Looks-1)))
		}
		return nil
	})
}
