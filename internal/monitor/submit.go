package monitor

import (
	"context"
	"errors"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

const (
	maxKey   = 255
	maxDepth = 5
)

// submit takes an agent's call through the door. A broker that is stopping still sees it through.
func (b *Broker) submit(_ context.Context, c *call) (any, error) {
	who, reason, err := b.caller(c)
	if err != nil {
		return nil, err
	}
	p := newProposal(c.from.Peer, who)
	if c.limited {
		p.refuse(reasons.RateLimited, "")
	} else if reason != "" {
		p.refuse(reason, "")
	}
	b.describe(c.policy, p, action.Call{Action: c.agent.Action, Args: c.agent.Args}, "key", c.agent.Key)
	return b.enter(b.work.ctx, c.policy, p, c.turns)
}

// Submit takes a call through the door on a subject's behalf, as a schedule does. Its keys are apart from the agent's own.
func (b *Broker) Submit(ctx context.Context, who policy.Caller, call action.Call, key string) (a client.Answer, err error) {
	depth, _ := ctx.Value(depthKey{}).(int)
	err = b.withPolicy(func(pol *active) (err error) {
		p := newProposal(request.Self(), who)
		p.Depth = depth
		if s := pol.Subjects[who.Subject]; s == nil || s.Workspace != who.Workspace || s.Purpose != "" && s.Purpose != who.Purpose {
			p.refuse(reasons.NoGrant, "")
		} else if depth > maxDepth {
			p.refuse(reasons.TooDeep, "one request led to too many others")
		}
		b.describe(pol, p, call, "own key", key)
		a, err = b.enter(ctx, pol, p, nil)
		return err
	})
	return a, err
}

// depthKey holds, in a context, how many requests led to this one.
type depthKey struct{}

// describe gives a proposal its canonical call, and the digests by which a repeat is known.
func (b *Broker) describe(pol *active, p *proposal, call action.Call, keys, key string) {
	identified := p.refusal == nil
	call, err := call.Canonical()
	if err == nil && len(key) > maxKey {
		err = errors.New("--key is longer than 255 bytes")
	}
	if err != nil {
		p.refuse(reasons.Invalid, err.Error())
		return
	}
	p.set(call)
	if p.spec.Admin || p.spec.Implied || !pol.Grantable(p.Caller, p.Action) {
		p.refuse(reasons.NoGrant, "")
	}
	if identified && (key != "" || p.spec.Merge || p.spec.Priced) {
		p.Asked = b.callDigest(p, "")
	}
	if identified && key != "" {
		p.Key = b.ledger.Digest(keys, p.Subject, key)
	}
}

// enter proposes a call, and waits a while for its outcome.
func (b *Broker) enter(ctx context.Context, pol *active, p *proposal, turns *turns) (client.Answer, error) {
	run := p.Run
	if err := b.propose(ctx, pol, p); err != nil {
		return client.Answer{}, err
	}
	if p.standing != nil {
		return *p.standing, nil
	}
	r := p.Request
	if !p.repeat && r.Status != request.Running {
		a := answer(r)
		b.allowances.remember(r.Subject, a)
		return a, nil
	}

	within := maxHold
	if p.task != nil && !p.repeat {
		within = p.task.wait(ctx, maxHold)
	}
	r, err := b.await(ctx, turns, r.ID, run, within, func(r *request.Request) bool { return r.Status != request.Running })
	if err != nil {
		return client.Answer{}, &wire.Error{ID: p.ID, Status: string(client.Unknown), Reason: string(reasons.ReplyLost),
			Message: "the request is recorded, but its outcome cannot be read just now; ask for its status later"}
	}
	if p.repeat {
		return repeated(r), nil
	}
	return answer(r), nil
}
