package broker

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"countersign/internal/effect"
	"countersign/internal/ledger"
	"countersign/internal/operator"
	"countersign/internal/wire"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// observeFor bounds one read-back.
const observeFor = 20 * time.Second

// run marks a request as running. The task exists before the commit, so a
// running request without one was left by a crash, and kill can find every one.
func (b *Broker) run(tx *ledger.Tx, r *ledger.Request, d policy.Decision, record audit.Record) *task {
	r.Broker, r.Due = b.ledger.Broker, time.Time{}
	tx.Move(r, ledger.Running, record)
	return b.work.acting(r, d.Options)
}

// start performs what a transaction claimed, if anything, and if it committed.
func (b *Broker) start(pol *active, r *ledger.Request, t *task, uncommitted error) {
	if t == nil {
		return
	}
	if uncommitted != nil {
		b.work.finish(t)
		return
	}
	job := b.job(pol, r)
	job.Options, job.Resend = t.options, r.Resends > 0
	e, attempt := b.effect(r.Action), r.Resends
	go func() {
		defer b.work.finish(t)
		result := b.perform(t.ctx, e, job)
		// Only this process knows the outcome, so it keeps trying while the ledger is unavailable.
		record := func(tx *ledger.Tx) error {
			// Another broker may have taken this one for dead. What this attempt knows then says nothing of a later one.
			if now := tx.Brief(job.ID); now != nil && now.Resends == attempt && (now.Status == ledger.Running || now.Status == ledger.Unknown && result.status != ledger.Unknown) {
				settle(tx, job.ID, now.Status, result)
			}
			return nil
		}
		for b.ledger.Write(record) != nil {
			select {
			case <-b.work.ctx.Done():
				return
			case <-time.After(time.Second):
			}
		}
	}()
}

// result is what is known of an effect.
type result struct {
	status  ledger.Status
	reason  string
	message string
	effect.Observation
}

func (b *Broker) perform(ctx context.Context, e effect.Effect, job effect.Job) result {
	// The latch is set without the write lock, so it can come between a claim's check and its commit.
	if ledger.Stops(b.ledger.Latched(), job.Caller.Subject) || ctx.Err() != nil {
		if job.Resend {
			return result{status: ledger.Unknown, reason: wire.Killed}
		}
		return result{status: ledger.Failed, reason: "interrupted"}
	}
	outcome, err := e.Perform(ctx, job)
	if refusal, ok := errors.AsType[*effect.Refusal](err); ok {
		return result{status: ledger.Failed, reason: refusal.Reason, message: refusal.Message}
	}
	if err != nil {
		slog.Warn("an outcome is unknown", "request", job.ID, "error", err)
		return result{status: ledger.Unknown, reason: "outcome_unknown"}
	}
	job.Ref = outcome.Ref
	seen := outcome.Seen
	if seen == nil {
		o, err := b.observe(e, job)
		if seen = &o; err != nil {
			seen = &effect.Observation{Effect: client.Unconfirmed, Again: time.Second}
		}
	}
	if seen.Ref = outcome.Ref; seen.Result == nil {
		seen.Result, seen.Origin = outcome.Result, outcome.Origin
	}
	return result{status: ledger.Done, reason: "done", Observation: *seen}
}

// observe only reads, so the switch does not stop it.
func (b *Broker) observe(e effect.Effect, job effect.Job) (effect.Observation, error) {
	ctx, cancel := context.WithTimeout(b.work.ctx, observeFor)
	defer cancel()
	return e.Observe(ctx, job)
}

// Revise records what a later look at the provider found of a request that is done.
func Revise(tx *ledger.Tx, id string, seen effect.Observation) {
	settle(tx, id, ledger.Done, result{status: ledger.Done, Observation: seen})
}

// settle records a result, if the request is still where it was.
func settle(tx *ledger.Tx, id string, from ledger.Status, res result) {
	r := tx.Request(id)
	if r == nil || r.Status != from {
		return
	}
	record := audit.Record{Type: audit.Outcome, Reason: res.reason}
	if res.Detail != "" {
		record.Detail = map[string]string{"readback": res.Detail}
	}
	if r.Due = (time.Time{}); res.status == ledger.Unknown {
		r.Due = tx.Now.Add(backOff(r.Looks))
	} else if res.Again > 0 {
		r.Due = tx.Now.Add(res.Again)
	}
	if r.Body != nil {
		if r.Body.Message = res.message; res.Result != nil {
			r.Body.Result, _ = json.Marshal(res.Result) // Effects return plain data.
			r.Body.Origin = res.Origin
		}
	}
	if res.Ref != "" {
		r.Ref = res.Ref
	}
	switch {
	case from != ledger.Done:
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
