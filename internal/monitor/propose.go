package monitor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/redact"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// mergeFor is how long after a payment or message is done that the same call returns it.
const mergeFor = 10 * time.Minute

// proposal is a request on its way to its first record.
type proposal struct {
	*request.Request
	spec    action.Spec
	carried *Carried // nil if the broker has the whole call

	refusal      *effect.Refusal // why it ends before the claim's transaction judges it
	failed       bool            // the refusal is a fault, not a decision
	repeat       bool            // Request is an earlier one
	refusedAgain *client.Answer  // an earlier refusal that is answered again, so that this one is not stored

	attempt *attempt // nil if it was refused at once
	facts   facts
	denied  *judgment // set if storeArgs found that it would be denied, and therefore stored nothing
}

func newProposal(peer request.Peer, who policy.Caller) *proposal {
	return &proposal{Request: &request.Request{ID: request.NewID(), Peer: peer, Caller: who, Body: &request.Body{}}}
}

func (p *proposal) set(c action.Call) {
	p.spec, _ = action.Lookup(c.Action)
	p.Action, p.Amount, p.Body.Call = c.Action, c.Money(), c
}

// refuse ends the proposal, unless it has been refused already.
func (p *proposal) refuse(reason reasons.Reason, message string) {
	if p.refusal == nil {
		p.refusal = &effect.Refusal{Reason: reason, Message: message}
	}
}

// overrule ends the proposal for this reason, whatever else was wrong with it.
func (p *proposal) overrule(reason reasons.Reason) {
	p.refusal, p.failed = &effect.Refusal{Reason: reason}, false
}

// propose takes a proposal through the gate, records the decision, and starts the effect if it was claimed.
func (b *Broker) propose(ctx context.Context, pol *active, p *proposal) error {
	if p.refusal == nil {
		// The attempt is registered first, so that a kill which comes just after the gate's check can still cancel it.
		p.attempt = b.work.begin(p.Request, b.effectOf(p))
		defer p.attempt.release()
		err := b.read(pol, func(tx *ledger.ReadTx) error { b.screen(tx, pol, p); return nil })
		if err != nil || p.repeat {
			return err
		}
	}
	if p.refusal != nil && p.refusal.Reason != reasons.Killed {
		p.refusedAgain = b.allowances.recentRefusal(p.Subject, p.refusal.Reason)
		if p.refusedAgain != nil {
			return nil
		}
	}

	var work time.Duration
	if p.refusal == nil {
		var err error
		work, err = b.inspect(ctx, pol, p)
		if err != nil {
			return err
		}
	}
	if p.refusal == nil {
		if err := b.storeArgs(pol, p); err != nil {
			return err
		}
	}
	b.ledger.Quote(p.Request)

	subject := pol.Subjects[p.Subject]
	if err := b.write(pol, func(tx *ledger.Tx) error { return b.record(tx, pol, p) }); err != nil {
		return err
	}
	if claimed := p.attempt != nil && p.attempt.isClaimed(); claimed && p.Status == request.Running {
		b.start(pol, p.attempt, p.Body)
	} else if !claimed {
		b.allowances.chargeWork(subject, work)
	}
	return nil
}

// screen makes the cheap checks that can end a proposal before anything is inspected for it:
// whether it is a repeat, the switch, the run's own list of actions, and the subject's allowances.
func (b *Broker) screen(tx *ledger.ReadTx, pol *active, p *proposal) {
	p.findEarlier(tx)
	if p.repeat {
		return
	}
	if tx.Killed(p.Subject) {
		p.refuse(reasons.Killed, "")
	}
	if p.Run != "" {
		if run := ledger.Runs.Get(tx, p.Run); run != nil && run.Affords(p.Action, action.Money{}) != "" {
			p.refuse(reasons.NoGrant, "")
		}
		if reason := runSpent(tx, p.Run); reason != "" {
			p.refuse(reason, "")
		}
	}
	if s := pol.Subjects[p.Subject]; s != nil {
		if reason := b.spentAllowance(s, tx.Share(s.Name), p.spec); reason != "" {
			p.refuse(reason, "")
		}
	}
}

// inspect resolves a proposal, or refuses it. It returns how long that kept this host busy.
func (b *Broker) inspect(ctx context.Context, pol *active, p *proposal) (work time.Duration, err error) {
	defer context.AfterFunc(ctx, p.attempt.cancel)()
	if s := pol.Subjects[p.Subject]; s != nil && !p.spec.Portable { // Time spent waiting for a provider does not count as work.
		release, ok := b.allowances.beginWork(p.attempt.ctx, s)
		if !ok {
			p.refuse(reasons.TooMuchWork, "")
			return 0, nil
		}
		started := time.Now()
		defer func() {
			work = time.Since(started)
			release()
		}()
	}

	f, err := b.resolve(p.attempt, pol, p.Request)
	plan := &f.plan
	p.Logged = plan.Logged
	paysOrSends := p.spec.Merge || plan.Merge || plan.Amount.Minor > 0 || len(plan.Destinations) > 0 && p.spec.Priced
	if p.Asked != "" && paysOrSends {
		p.Digest = b.callDigest(p, *plan)
	}
	denial, denied := errors.AsType[*effect.Denial](err)
	refusal, refused := errors.AsType[*effect.Refusal](err)
	switch {
	// guard "proxy: a person is asked about a whole request"
	case err == nil && p.isPartial() && (f.judged.Traces() || f.judged.Decision().MayHold()):
		return 0, &Partial{Options: f.judged.Decision().Options}
	case err == nil:
		p.facts, p.Body.Plan, p.Summary = f, plan, plan.Summary
		p.Amount, p.Plugin, p.Traits = plan.Amount, plan.Plugin, plan.Traits
	case denied:
		p.Body.Plan = &request.Plan{Resolved: denial.Resolved}
		p.Amount, p.Plugin = denial.Resolved.Amount, denial.Resolved.Plugin
		noteDecision(p.Request, denial.Decision)
		p.refuse(denial.Reason(), "")
	case errors.Is(err, errPolicyMoved), errors.As(err, new(*wire.Error)):
		return 0, err
	case p.attempt.ctx.Err() != nil:
		p.refuse(reasons.Interrupted, "")
		p.failed = true
	case errors.Is(err, effect.ErrPanicked):
		p.refuse(reasons.InternalError, "")
		p.failed = true
	case !refused:
		p.refuse(reasons.ProviderUnavailable, "")
		p.failed = true
	case plan.Resource == "" || pol.Covers(p.Caller, p.Action, plan.Resource) || pol.StandIn(p.Caller, p.Action, plan.Resource, b.ledger.Now()) != nil:
		p.refusal = refusal
	default:
		p.refuse(reasons.NoGrant, "") // What is wrong with a resource is only for those who may use it.
	}
	return 0, nil
}

// storeArgs stores a proposal's arguments if they are bulky, unless it is about to be denied.
func (b *Broker) storeArgs(pol *active, p *proposal) error {
	wanted := func() (bool, error) {
		err := b.read(pol, func(tx *ledger.ReadTx) error {
			if j := b.judge(tx, pol, p.Request, p.facts); j.denial != "" {
				p.denied = &j
			}
			return nil
		})
		return p.denied == nil, err
	}
	err := b.ledger.StoreArgs(p.Request, pol.maxStored(p.Subject), wanted)
	if errors.Is(err, ledger.ErrTooMuchStored) {
		p.refuse(reasons.TooMuchStored, "")
		return nil
	}
	return err
}

// record gives a proposal its first record, unless it turns out to be a repeat.
func (b *Broker) record(tx *ledger.Tx, pol *active, p *proposal) error {
	p.findEarlier(tx.ReadTx)
	if p.repeat {
		return nil
	}
	r := p.Request
	if tx.Taken(r.ID) {
		return errIDTaken
	}
	r.Created, r.Policy, r.Broker = tx.Now, tx.Policy, b.ledger.Broker
	overRate := p.refusal != nil && p.refusal.Reason == reasons.RateLimited
	if r.Run != "" {
		reason := spendAction(tx, r.Run)
		if reason != "" && !overRate {
			p.overrule(reason)
		}
	}
	if p.refusal == nil {
		j := p.denied
		if j == nil {
			j = new(b.judge(tx.ReadTx, pol, r, p.facts))
		}
		tx.Add(r, func() {
			b.decideNew(tx, pol, p.attempt, r, p.facts, *j)
			b.settleDecision(tx, p)
		})
		return nil
	}

	// A refusal is stored too. So past its allowance of bytes, a subject has one recorded a minute, whatever it asks.
	// guard "shares: refusals count against the bytes"
	overBytes := b.overBytes(pol.Subjects[r.Subject], tx.Share(r.Subject))
	if overBytes && !overRate {
		p.overrule(reasons.TooMuchStored)
	}
	if r.Subject != "" && !overRate && tx.Killed(r.Subject) {
		p.overrule(reasons.Killed)
	}
	if overBytes {
		p.refusedAgain = b.allowances.recentRefusal(r.Subject, p.refusal.Reason)
	}
	if p.refusedAgain != nil {
		return nil
	}

	status := request.Denied
	if p.failed {
		status = request.Failed
	}
	if p.refusal.Reason == reasons.NoGrant {
		r.Verdict = policy.Deny.String()
	}
	r.Body.Message = p.refusal.Message
	tx.Move(r, status, audit.Record{Type: audit.Deny, Reason: string(p.refusal.Reason)})
	return nil
}

// callDigest is equal for calls that ask for the same thing, whatever reason they give. With a plan,
// it is also equal for calls that name it differently, such as by a charge or by its PaymentIntent.
func (b *Broker) callDigest(p *proposal, plan request.Plan) string {
	args := maps.Clone(p.Body.Call.Args)
	for _, arg := range p.spec.Args {
		switch {
		case arg.Kind == action.Reason:
			delete(args, arg.Name)
		case arg.Kind == action.Resource && plan.Resource != "":
			args[arg.Name] = action.Values{plan.Resource}
		case arg.Kind == action.JSON && plan.Meaning != nil:
			args[arg.Name] = action.Values{b.ledger.Digest("json", plan.Meaning)}
		case arg.Kind == action.JSON && args[arg.Name] != nil:
			tree, _ := redact.Tree(json.RawMessage(args.Get(arg.Name)))   // Canonical has checked it.
			args[arg.Name] = action.Values{b.ledger.Digest("json", tree)} // Whatever its spacing and order.
		}
	}
	return b.ledger.Digest("call", p.Subject, p.Purpose, p.Action, args)
}

// findEarlier turns the proposal into the earlier request that it repeats, if there is one.
func (p *proposal) findEarlier(tx *ledger.ReadTx) {
	var earlier *request.Request
	switch {
	case p.Key != "":
		earlier = tx.ByKey(p.Key)
		if earlier != nil && earlier.Asked != p.Asked {
			earlier, p.Key, p.Asked = nil, "", ""
			p.overrule(reasons.KeyReused)
		}
	case p.Asked != "" && p.Carried: // Each sending is an effect of its own, so it repeats only a request that waits for it.
		earlier = tx.ByDigest(p.Asked)
		if earlier != nil && (!earlier.Waiting() || lapsed(tx, earlier) != "") {
			earlier = nil
		}
	case p.Asked != "":
		earlier = tx.ByDigest(cmp.Or(p.Digest, p.Asked))
		if earlier != nil && (tx.Void(earlier) != "" || earlier.Status == request.Done && tx.Now.Sub(earlier.Settled) > mergeFor) {
			earlier = nil
		}
	}
	if earlier != nil {
		p.Request, p.repeat = earlier, true
	}
}
