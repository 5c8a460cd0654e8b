package broker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"time"

	"countersign/internal/effect"
	"countersign/internal/ledger"
	"countersign/internal/wire"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

const (
	// mergeFor is how long after a payment or message is done that the same call returns it.
	mergeFor = 10 * time.Minute
	// resolveFor bounds fetching the facts.
	resolveFor = 30 * time.Second
	maxKey     = 255
)

// proposal is a request on its way to its first record.
type proposal struct {
	*ledger.Request
	spec    action.Spec
	refusal *effect.Refusal // why it ends without being judged
	failed  bool            // the refusal is a fault, not a decision
	repeat  bool            // Request is an earlier one
	dispatch
}

func (p *proposal) refuse(reason, message string) {
	if p.refusal == nil {
		p.refusal = &effect.Refusal{Reason: reason, Message: message}
	}
}

// submit takes an agent's call through the door, and waits a while for the outcome.
// A broker that is stopping still sees it through.
func (b *Broker) submit(_ context.Context, c *call) (any, error) {
	ctx, p := b.work.ctx, b.identify(c)
	if err := b.propose(ctx, c.policy, p); err != nil {
		return nil, err
	}
	r := p.Request
	if r.Status == ledger.Running {
		var err error
		if r, err = b.await(ctx, r.ID, maxHold, func(r *ledger.Request) bool { return r.Status != ledger.Running }); err != nil {
			return nil, &wire.Error{ID: p.ID, Status: string(client.Unknown), Reason: wire.ReplyLost, Message: "the request was claimed, but its outcome cannot be read; ask for its status later"}
		}
	}
	a := answer(r)
	a.Repeat = p.repeat
	return a, nil
}

// identify makes a proposal of a message. Who asks, and for what purpose, never comes from the message.
func (b *Broker) identify(c *call) *proposal {
	m := c.agent
	p := &proposal{Request: &ledger.Request{UID: c.uid, Body: &ledger.Body{}}}
	switch s := c.policy.SubjectOf(c.uid); {
	case s == nil:
		p.refuse(unknownAccount, "")
	case s.Purpose == "":
		p.Subject = s.Name
		p.refuse("no_run", "")
	default:
		p.Caller = policy.Caller{Subject: s.Name, Purpose: s.Purpose, Workspace: s.Workspace}
	}
	if c.limited {
		p.refusal = &effect.Refusal{Reason: rateLimited}
	}
	canonical, err := action.Call{Action: m.Action, Args: m.Args}.Canonical()
	if err == nil && len(m.Key) > maxKey {
		err = errors.New("--key is longer than 255 bytes")
	}
	if err != nil {
		p.refuse(wire.Invalid, err.Error())
		return p
	}
	p.set(canonical)
	if p.spec.Admin || !c.policy.Grantable(p.Caller, p.Action) {
		p.refuse(policy.NoGrant, "")
	}
	if p.Purpose != "" && !c.limited && (m.Key != "" || p.spec.Merge) {
		p.Asked = b.callDigest(p, "")
		if m.Key != "" {
			p.Key = b.ledger.Digest("key", p.Subject, m.Key)
		}
	}
	return p
}

func (p *proposal) set(c action.Call) {
	p.spec, _ = action.Lookup(c.Action)
	p.Action, p.Amount, p.Body.Call = c.Action, c.Money(), c
}

// callDigest is equal for calls that ask for the same thing, whatever reason
// they give. With the resolved resource, it is also whatever they call that.
func (b *Broker) callDigest(p *proposal, resource string) string {
	args := maps.Clone(p.Body.Call.Args)
	for _, arg := range p.spec.Args {
		if arg.Kind == action.Reason {
			delete(args, arg.Name)
		} else if arg.Kind == action.Resource && resource != "" {
			args[arg.Name] = action.Values{resource}
		}
	}
	return b.ledger.Digest("call", p.Subject, p.Purpose, p.Action, args)
}

// propose resolves a proposal, records the decision, and starts the effect if it was claimed.
func (b *Broker) propose(ctx context.Context, pol *active, p *proposal) error {
	if p.refusal == nil {
		// No provider is asked about a repeat, or while the switch is engaged.
		err := b.read(pol, func(tx *ledger.Tx) error {
			if p.findEarlier(tx); tx.Killed(p.Subject) {
				p.refuse(wire.Killed, "")
			}
			return nil
		})
		if err != nil || p.repeat {
			return err
		}
	}
	if p.refusal == nil {
		b.resolveProposal(ctx, pol, p)
	}
	err := b.write(pol, func(tx *ledger.Tx) error {
		if p.findEarlier(tx); !p.repeat {
			b.admit(tx, pol, p)
		}
		return nil
	})
	b.start(pol, p.Request, p.dispatch, err)
	return err
}

func (b *Broker) resolveProposal(ctx context.Context, pol *active, p *proposal) {
	plan, err := b.resolve(ctx, pol, p.Request)
	if p.Asked != "" {
		p.Digest = b.callDigest(p, plan.Resource)
	}
	switch refusal, refused := errors.AsType[*effect.Refusal](err); {
	case err == nil:
		p.Body.Plan, p.Summary, p.Amount = &plan, plan.Summary, plan.Amount
	case !refused:
		p.refuse("provider_unavailable", "")
		p.failed = true
	case plan.Resource == "" || pol.Covers(p.Caller, p.Action, plan.Resource):
		p.refusal = refusal
	default:
		p.refuse(policy.NoGrant, "") // What is wrong with a resource is only for those who may use it.
	}
}

func (b *Broker) resolve(ctx context.Context, pol *active, r *ledger.Request) (effect.Plan, error) {
	e := b.effects[r.Action]
	if e == nil {
		return effect.Plan{}, effect.Refuse("not_configured", "this broker is not set up for %s", r.Action)
	}
	ctx, cancel := context.WithTimeout(ctx, resolveFor)
	defer cancel()
	plan, err := e.Resolve(ctx, b.job(pol, r))
	if _, refused := errors.AsType[*effect.Refusal](err); err != nil && !refused {
		slog.Warn("cannot fetch the facts", "action", r.Action, "subject", r.Subject, "error", err)
	}
	return plan, err
}

// findEarlier turns the proposal into the earlier request that it repeats, if there is one.
func (p *proposal) findEarlier(tx *ledger.Tx) {
	var earlier *ledger.Request
	switch {
	case p.Key != "":
		earlier = tx.ByKey(p.Key)
		if earlier != nil && earlier.Asked != p.Asked {
			earlier, p.Key, p.Asked = nil, "", ""
			p.refusal, p.failed = &effect.Refusal{Reason: "key_reused"}, false
		}
	case p.Asked != "":
		earlier = tx.ByDigest(cmp.Or(p.Digest, p.Asked))
		if earlier != nil && earlier.Status == ledger.Done && (!p.spec.Merge || tx.Now.Sub(earlier.Settled) > mergeFor) {
			earlier = nil
		}
	}
	if earlier != nil {
		p.Request, p.repeat = earlier, true
	}
}

// admit gives a new request its first record: a denial, a hold or a claim.
func (b *Broker) admit(tx *ledger.Tx, pol *active, p *proposal) {
	r := p.Request
	r.ID, r.Created, r.Policy, r.Broker = tx.NewID(), tx.Now, tx.Policy, b.ledger.Broker
	if p.refusal == nil {
		p.dispatch = b.claim(tx, pol, r, r.Body.Plan.Resolved)
		return
	}
	status, refusal := ledger.Denied, *p.refusal
	if r.Subject != "" && refusal.Reason != rateLimited && tx.Killed(r.Subject) {
		refusal = effect.Refusal{Reason: wire.Killed}
	} else if p.failed {
		status = ledger.Failed
	}
	if r.Body.Message = refusal.Message; refusal.Reason == policy.NoGrant {
		r.Verdict = policy.Deny.String()
	}
	tx.Move(r, status, audit.Record{Type: audit.Deny, Reason: refusal.Reason})
}
