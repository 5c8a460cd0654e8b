package dryrun

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/daemon"
	"countersign/internal/host/ledgeradmin"
	"countersign/internal/host/policyadmin"
	"countersign/internal/monitor"
	"countersign/internal/monitor/gate"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Example is a call to explain, and who makes it.
type Example struct {
	Call       action.Call
	Subject    string // may be empty if the policy has one subject
	Purpose    string // for a subject with no standing purpose
	PolicyFile string // if empty, the active policy; before the first start, the config's file
}

// Explanation is the verdict on an example, and what led to it.
type Explanation struct {
	Verdict   string   `json:"verdict"`
	Reason    string   `json:"reason"`
	Message   string   `json:"message,omitempty"`
	Resource  string   `json:"resource,omitempty"`
	Grant     string   `json:"grant,omitempty"`
	Approvers []string `json:"approvers,omitempty"`
	Quorum    int      `json:"quorum,omitempty"`
	Left      string   `json:"budget_left,omitempty"`
	Killed    bool     `json:"killed,omitempty"`
}

// Explain decides an example call against today's spending. It gives up root.
func Explain(ctx context.Context, c *config.Config, example Example) (Explanation, error) {
	var p *policy.Policy
	var err error
	if example.PolicyFile != "" {
		p, err = policyadmin.ParseAlone(example.PolicyFile) // Read it while this may still be root.
		if err != nil {
			return Explanation{}, err
		}
	}

	l, err := ledgeradmin.Open(c)
	neverStarted := errors.Is(err, ledger.ErrNone)
	switch {
	case neverStarted:
		var remove func()
		l, remove, err = emptyLedger()
		if err != nil {
			return Explanation{}, err
		}
		defer remove()
	case err != nil:
		return Explanation{}, err
	default:
		defer l.Close()
	}

	if p == nil && neverStarted {
		p, err = policyadmin.ParseAlone(c.Policy)
	} else if p == nil {
		p, err = activePolicy(l)
	}
	if err != nil {
		return Explanation{}, err
	}
	caller, err := example.caller(p)
	if err != nil {
		return Explanation{}, err
	}
	return explain(ctx, c, l, &gate.Gate{Policy: p, Caller: caller, Action: example.Call.Action, Now: time.Now()}, example.Call)
}

func (e Example) caller(p *policy.Policy) (policy.Caller, error) {
	s := p.Subjects[e.Subject]
	if e.Subject == "" && len(p.Subjects) == 1 {
		for _, only := range p.Subjects {
			s = only
		}
	}
	if s == nil || s.Purpose == "" && e.Purpose == "" {
		return policy.Caller{}, wire.Errorf(reasons.Invalid, "give --subject, naming one of the policy's, and --purpose if it has no standing purpose")
	}
	return policy.Caller{Subject: s.Name, Purpose: cmp.Or(s.Purpose, e.Purpose), Workspace: s.Workspace}, nil
}

func activePolicy(l *ledger.Ledger) (*policy.Policy, error) {
	var active *ledger.Version
	err := l.Read(func(tx *ledger.ReadTx) error {
		active = tx.Active()
		return nil
	})
	if err != nil {
		return nil, err
	}
	if active == nil {
		return nil, ledger.ErrNone
	}
	return monitor.ParseActive(active)
}

// emptyLedger stands in for the ledger of a broker that has never started. The caller must call remove.
func emptyLedger() (l *ledger.Ledger, remove func(), err error) {
	dir, err := os.MkdirTemp("", "countersign-explain-")
	if err != nil {
		return nil, nil, err
	}
	l, err = ledger.Open(ledger.Options{StateDir: dir, PublicDir: dir, Create: true})
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(dir))
	}
	return l, func() {
		l.Close()
		_ = os.RemoveAll(dir) // It holds nothing of the installation's.
	}, nil
}

// explain takes a call through the gate as the door would, and stops short of the claim.
func explain(ctx context.Context, c *config.Config, l *ledger.Ledger, g *gate.Gate, call action.Call) (Explanation, error) {
	g.Hidden = func() []string { return c.Hidden(g.Policy, g.Caller.Workspace) }
	var killed bool
	g.Read = func(judge func(gate.State)) error {
		return l.Read(func(tx *ledger.ReadTx) error {
			state := gate.StateOf(tx, g.Caller)
			// The switch is told apart from the verdict, so that an administrator can try a policy before resuming.
			killed = state.Killed
			state.Killed = false
			judge(state)
			return nil
		})
	}
	eff, stop, err := effectToExplain(c, l, g)
	if err != nil {
		return Explanation{}, err
	}
	defer stop()
	job := g.Job(call) // It has no id, so no plugin is started for it.
	plan, err := g.Resolve(ctx, eff, job)
	if refusal, ok := errors.AsType[*effect.Refusal](err); ok {
		return Explanation{Verdict: policy.Deny.String(), Reason: string(refusal.Reason), Message: refusal.Message, Resource: plan.Resource, Killed: killed}, nil
	}
	if denial, ok := errors.AsType[*effect.Denial](err); ok {
		return explained(denial.Decision, denial.Resolved, killed), nil
	}
	if err != nil {
		return Explanation{}, err
	}
	var d policy.Decision
	final := gate.Prepare(g.Policy, g.Caller, g.Action, plan.Resolved, g.Now)
	err = g.Read(func(s gate.State) { d = final.Verdict(s) })
	return explained(d, plan.Resolved, killed), err
}

// effectToExplain returns an action's own effect, unless that would ask Stripe or has nothing to add.
func effectToExplain(c *config.Config, l *ledger.Ledger, g *gate.Gate) (e effect.Effect, stop func(), err error) {
	spec, _ := action.Lookup(g.Action)
	if spec.Money || spec.Implied || !g.Grantable(g.Action) {
		return assumed{}, func() {}, nil
	}
	providers, err := daemon.ReadProviders(c)
	if err != nil {
		return nil, nil, err
	}
	parts, err := daemon.Assemble(c, l, providers)
	if err != nil {
		return nil, nil, err
	}
	return parts.Effects[g.Action], parts.Close, nil
}

// assumed takes a call's arguments at their word. It can only be resolved.
type assumed struct{ effect.Effect }

func (assumed) Inspect(_ context.Context, _ effect.Job, named request.Plan) (request.Plan, error) {
	return named, nil
}

func (assumed) Name(job effect.Job) (request.Plan, error) {
	return request.Plan{Resolved: job.Call.Assumed()}, nil
}

func explained(d policy.Decision, r action.Resolved, killed bool) Explanation {
	e := Explanation{Verdict: d.Verdict.String(), Reason: d.Reason, Resource: r.Resource, Killed: killed}
	if d.Grant != nil {
		e.Grant = d.Grant.ID
		if d.Left != policy.Unlimited {
			e.Left = d.Grant.Money(d.Left).String()
		}
	}
	if d.Verdict == policy.NeedApproval {
		e.Approvers, e.Quorum = d.Approvers, d.Quorum
	}
	return e
}
