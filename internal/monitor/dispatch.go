package monitor

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/effect"
	"countersign/pkg/audit"
	"countersign/pkg/client"
)

// observeFor bounds one read-back.
const observeFor = 20 * time.Second

// gatherFor is the longest that the outcome of a carried call waits for others.
const gatherFor = 20 * time.Millisecond

// start performs a claimed request in the background, and records its outcome. The claim's
// transaction must have committed. body has the request's whole call and plan.
func (b *Broker) start(pol *active, t *attempt, body *request.Body) {
	c := t.claimed.Load()
	r := c.request
	r.Body = body
	g := b.gate(pol, &r)
	job := b.job(pol, g, &r)
	job.Options, job.Resend = c.options, r.Resends > 0
	t.started = true
	go func() {
		defer t.finish()
		res := result{status: request.Unknown, reason: reasons.OutcomeUnknown} // unless perform returns
		_ = recoverPanic(func() error {
			res = b.perform(t.ctx, t.effect, g.Admitted(job))
			b.storeResult(pol, r.Subject, &res)
			return nil
		})
		t.ending = res
		close(t.ended)
		if r.Carried && res.status == request.Done {
			// Its client has had the reply and no money has moved, so it shares a commit with the others of its moment.
			time.Sleep(time.Until(time.Now().Truncate(gatherFor).Add(gatherFor)))
		}
		t.recorded = b.recordOutcome(r.ID, r.Resends, res)
	}()
}

// recordOutcome keeps trying while the ledger is unavailable, since only this process knows the outcome.
// It returns the request as it was then stored, or nil.
func (b *Broker) recordOutcome(id string, resends int, res result) *request.Request {
	var r *request.Request
	record := func(tx *ledger.Tx) error {
		r = tx.Request(id)
		// Another broker may have taken this one for dead. What this attempt knows then says nothing of a later one.
		if r == nil || r.Resends != resends {
			return nil
		}
		if r.Status == request.Running || r.Status == request.Unknown && res.status != request.Unknown {
			settle(tx, r, res)
		} else if r.Status == request.Unknown && res.deferred {
			r.Deferred = true
			tx.Postpone(r, r.Due)
		}
		return nil
	}
	for {
		err := b.ledger.Write(record)
		if err == nil {
			return r
		}
		if wire.Has(err, reasons.BadRecord) {
			return nil
		}
		select {
		case <-b.work.ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
	}
}

// result is what is known of an effect.
type result struct {
	status   request.Status
	reason   reasons.Reason
	deferred bool // the provider kept the call
	effect.Observation
	stored ledger.Result // Observation.Result, once storeResult has run
}

func refusedBy(refusal *effect.Refusal) result {
	return result{status: request.Failed, reason: refusal.Reason, Observation: effect.Observation{Message: refusal.Message}}
}

func (b *Broker) storeResult(pol *active, subject string, res *result) {
	res.stored = b.ledger.StoreResult(subject, res.Result, pol.maxStored(subject))
}

func (b *Broker) perform(ctx context.Context, e effect.Effect, job effect.Job) result {
	// Kill waits for no transaction, so it can come between a claim's check and its commit.
	killed, err := b.ledger.Killed(job.Caller.Subject)
	// guard "door: a claim that kill overtook is not sent"
	if killed || err != nil || ctx.Err() != nil {
		if job.Resend {
			return result{status: request.Unknown, reason: reasons.Killed}
		}
		return result{status: request.Failed, reason: reasons.Interrupted}
	}
	outcome, err := e.Perform(ctx, job)
	if refusal, ok := errors.AsType[*effect.Refusal](err); ok {
		return refusedBy(refusal)
	}
	if deferred, ok := errors.AsType[*effect.Deferred](err); ok {
		return result{status: request.Unknown, reason: deferred.Reason, deferred: true, Observation: effect.Observation{Message: deferred.Message}}
	}
	if err != nil {
		slog.Warn("an outcome is unknown", "request", job.ID, "error", err)
		return result{status: request.Unknown, reason: reasons.OutcomeUnknown}
	}

	job.Ref, job.Acknowledged = outcome.Ref, true
	seen := b.firstObservation(e, job, outcome)
	seen.Ref = outcome.Ref
	if seen.Result == nil {
		seen.Result, seen.Origin = outcome.Result, outcome.Origin
	}
	return result{status: request.Done, reason: reasons.Done, Observation: seen}
}

// firstObservation reads an effect back, unless Perform has done that. If the read fails, it asks for another soon.
func (b *Broker) firstObservation(e effect.Effect, job effect.Job, outcome effect.Outcome) effect.Observation {
	if outcome.Seen != nil {
		return *outcome.Seen
	}
	seen, err := b.observe(e, job)
	if err != nil {
		return effect.Observation{Effect: client.Unconfirmed, Again: time.Second}
	}
	return seen
}

// observe only reads what has become of an effect that was claimed, so the switch does not stop it.
func (b *Broker) observe(e effect.Effect, job effect.Job) (seen effect.Observation, err error) {
	ctx, cancel := context.WithTimeout(b.work.ctx, observeFor)
	defer cancel()
	err = recoverPanic(func() (err error) {
		seen, err = e.Observe(ctx, job)
		return err
	})
	return seen, err
}

// Revise records what a later look at the provider found of a request that is done.
func Revise(tx *ledger.Tx, id string, seen effect.Observation) {
	if r := tx.Request(id); r != nil && r.Status == request.Done {
		settle(tx, r, result{status: request.Done, Observation: seen})
	}
}

// settle records a result.
func settle(tx *ledger.Tx, r *request.Request, res result) {
	record := audit.Record{Type: audit.Outcome, Reason: string(res.reason)}
	if res.Detail != "" {
		record.Detail = map[string]string{"readback": res.Detail}
	}
	if r.Traits.ReadsBack && res.Effect == client.Confirmed {
		record.Detail = map[string]string{"service": r.Plugin} // No plugin's tool is ever confirmed.
	}
	switch {
	case res.status == request.Unknown:
		r.Due = tx.Now.Add(backOff(r.Looks))
	case res.Again > 0:
		r.Due = tx.Now.Add(res.Again)
	default:
		r.Due = time.Time{}
	}
	if r.Body != nil {
		r.Body.Message = res.Message
	}
	tx.SetResult(r, res.stored, res.Origin)
	if res.Ref != "" {
		r.Ref = res.Ref
	}
	if res.deferred {
		r.Deferred = true
	}
	switch {
	case r.Status != request.Done:
		r.Settled, r.Looks = tx.Now, r.Looks+1
	case r.Effect == res.Effect:
		tx.Postpone(r, r.Due)
		return
	default:
		record.Type, record.Reason = audit.ReadBack, string(res.Effect)
	}
	r.Effect = res.Effect
	tx.Move(r, res.status, record)
	if r.Effect == client.Mismatch {
		tx.Kill(operator.Switch{Subject: r.Subject, By: "broker", Reason: "the effect of request " + r.ID + " differs from what was authorized"}, nil)
	}
}
