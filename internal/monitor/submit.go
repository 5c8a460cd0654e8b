package monitor

import (
	"context"
	"errors"
	"time"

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

// submit decides an agent's call, and carries it out if that is allowed. It finishes even if the broker is asked to stop.
func (b *Broker) submit(_ context.Context, c *message) (any, error) {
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
	b.setCall(c.policy, p, action.Call{Action: c.agent.Action, Args: c.agent.Args}, "key", c.agent.Key)
	within := maxLongPoll
	if c.agent.WaitMS > 0 {
		within = time.Duration(min(c.agent.WaitMS, maxLongPoll.Milliseconds())) * time.Millisecond
	}
	return b.proposeAndWait(b.work.ctx, c.policy, p, c.slots, within)
}

// Submit takes a call through the door on a subject's behalf, as a schedule does. Its idempotency keys cannot collide with the agent's own.
func (b *Broker) Submit(ctx context.Context, who policy.Caller, call action.Call, key string) (a client.Answer, err error) {
	depth, _ := ctx.Value(depthKey{}).(int)
	err = b.withPolicy(func(pol *active) (err error) {
		p := newProposal(request.Self(), who)
		p.Depth = depth
		if !pol.hasCaller(who) {
			p.refuse(reasons.NoGrant, "")
		} else if depth > maxDepth {
			p.refuse(reasons.TooDeep, "one request led to too many others")
		}
		b.setCall(pol, p, call, "own key", key)
		a, err = b.proposeAndWait(ctx, pol, p, nil, maxLongPoll)
		return err
	})
	return a, err
}

// hasCaller reports whether a caller that was established earlier still fits its subject.
func (p *active) hasCaller(who policy.Caller) bool {
	s := p.Subjects[who.Subject]
	return s != nil && s.Workspace == who.Workspace && (s.Purpose == "" || s.Purpose == who.Purpose)
}

// depthKey holds, in a context, how many requests led to this one.
type depthKey struct{}

// setCall gives a proposal its canonical call, and the digests by which a repeat is known.
// Idempotency keys in different namespaces never match.
func (b *Broker) setCall(pol *active, p *proposal, call action.Call, namespace, key string) {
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
	if p.spec.Admin || p.spec.Implied || !pol.GrantableOrStandIn(p.Caller, p.Action, b.ledger.Now()) {
		p.refuse(reasons.NoGrant, "")
	}
	if identified && (key != "" || p.spec.Merge || p.spec.Priced) {
		p.Asked = b.callDigest(p, request.Plan{})
	}
	if identified && key != "" {
		p.Key = b.ledger.Digest(namespace, p.Subject, key)
	}
}

// proposeAndWait proposes a call, and waits a while for its outcome.
func (b *Broker) proposeAndWait(ctx context.Context, pol *active, p *proposal, slots *slots, within time.Duration) (client.Answer, error) {
	run := p.Run
	if err := b.propose(ctx, pol, p); err != nil {
		return client.Answer{}, err
	}
	if p.refusedAgain != nil {
		return *p.refusedAgain, nil
	}
	r := p.Request
	if !p.repeat && r.Status == request.Done {
		return b.decided(r)
	}
	if !p.repeat && r.Status != request.Running {
		a := answer(r)
		b.allowances.remember(r.Subject, a)
		return a, nil
	}

	if p.attempt != nil && !p.repeat {
		var recorded *request.Request
		recorded, within = p.attempt.wait(ctx, within)
		if recorded != nil && recorded.Status != request.Running && recorded.BulkyResult == "" {
			return answer(recorded), nil
		}
	}
	r, err := b.await(ctx, slots, r.ID, run, within, func(r *request.Request) bool { return r.Status != request.Running })
	if err != nil {
		return client.Answer{}, &wire.Error{ID: p.ID, Status: string(client.Unknown), Reason: string(reasons.ReplyLost),
			Message: "the request is recorded, but its outcome cannot be read just now; ask for its status later"}
	}
	if p.repeat {
		return repeated(r), nil
	}
	return answer(r), nil
}
