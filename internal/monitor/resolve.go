package monitor

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"countersign/internal/monitor/gate"
	"countersign/internal/monitor/handles"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/client"
)

// inspectFor bounds fetching the facts.
const inspectFor = 30 * time.Second

// facts is a resolved call, with all that deciding on it needs worked out in advance.
// A call may be megabytes, and the claim's transaction reads none of them.
type facts struct {
	plan     request.Plan
	judged   gate.Case
	binding  request.Binding
	reusable string // its ReusableDigest, if its grant allows reusable approvals
}

// resolve takes a request, which must have its whole call, through the gate: it is named, admitted and only then inspected.
// The error is an *effect.Denial, an *effect.Refusal, or a failure to fetch the facts. Even then the plan says what it can.
func (b *Broker) resolve(t *attempt, pol *active, r *request.Request) (f facts, err error) {
	e := t.effect
	if e == nil {
		return f, effect.Refuse(reasons.NotConfigured, "this broker is not set up for %s", r.Action)
	}
	ctx, cancel := context.WithTimeout(t.ctx, inspectFor)
	defer cancel()
	g := b.gate(pol, r)
	err = recoverPanic(func() (err error) {
		f.plan, err = g.Resolve(ctx, e, b.job(pol, g, r))
		return err
	})
	if err != nil {
		if !errors.As(err, new(*effect.Refusal)) && !errors.As(err, new(*effect.Denial)) && !errors.Is(ctx.Err(), context.Canceled) {
			slog.Warn("cannot fetch the facts", "action", r.Action, "subject", r.Subject, "error", err)
		}
		return f, err
	}

	f.judged = gate.Prepare(pol.Policy, r.Caller, r.Action, f.plan.Resolved, g.Now)
	f.binding = b.ledger.Bind(r, f.plan.Resolved)
	grant := f.judged.Grant()
	if grant != nil && grant.ReusableUses > 0 {
		f.reusable = b.ledger.ReusableDigest(r, f.plan.Resolved, pol.version, grant.ID)
	}
	if r.Run != "" && r.Claimed.IsZero() {
		f.judged = f.judged.InRun(f.plan)
	}
	return f, nil
}

// gate returns the gate that stands before a request.
func (b *Broker) gate(pol *active, r *request.Request) *gate.Gate {
	g := &gate.Gate{Policy: pol.Policy, Caller: r.Caller, Action: r.Action, Now: b.ledger.Now()}
	g.Hidden = func() []string { return b.config.Hidden(pol.Policy, g.Caller.Workspace) }
	reserved := !r.Claimed.IsZero()
	g.Read = func(judge func(gate.State)) error {
		return b.read(pol, func(tx *ledger.ReadTx) error {
			state := gate.StateOf(tx, g.Caller)
			if reserved {
				state = state.Reserved()
			}
			judge(state)
			return nil
		})
	}
	return g
}

// effect returns the effect of an action, behind what keeps sensitive values from the agent, or nil.
func (b *Broker) effect(name string) effect.Effect {
	if b.effects[name] == nil {
		return nil
	}
	return handles.Effect{Inner: b.effects[name], Ledger: b.ledger}
}

// job returns a request as its effect sees it.
func (b *Broker) job(pol *active, g *gate.Gate, r *request.Request) effect.Job {
	job := g.Job(r.Body.Call)
	job.ID, job.Ledger, job.Version = r.ID, b.ledger.ID, pol.version
	job.Claimed, job.Ref, job.Traced, job.Deferred = r.Claimed, r.Ref, r.Traced, r.Deferred
	job.Acknowledged = r.Status == request.Done
	if r.Body.Plan != nil {
		job.Plan = *r.Body.Plan
	}
	depth := r.Depth + 1
	name := r.Action
	job.Submit = func(ctx context.Context, args action.Args) (client.Answer, error) {
		return b.Submit(context.WithValue(ctx, depthKey{}, depth), g.Caller, action.Call{Action: name, Args: args}, "")
	}
	bound, claimed := job.Secrets, job.Plan.Secrets
	job.ReadSecret = func(name string) (string, error) {
		// guard "workers: only the secrets of the plan"
		if bound[name] == nil || !slices.Contains(claimed, name) {
			return "", errors.New("the request was not decided with that secret")
		}
		return b.readSecret(b.work.ctx, bound[name])
	}
	return job
}
