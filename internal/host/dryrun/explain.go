package dryrun

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/daemon"
	"countersign/internal/host/ledgeradmin"
	"countersign/internal/host/policyadmin"
	"countersign/internal/monitor"
	"countersign/internal/monitor/gate"
	"countersign/internal/monitor/handles"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Example is a call to explain, and who makes it.
type Example struct {
	Call       action.Call
	Run        operator.Run // its subject may be empty if the policy has one; with an ID it is a live run, and with a Task a new one
	PolicyFile string       // if empty, the active policy; before the first start, the config's file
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
		p, err = monitor.ActivePolicy(l)
	}
	if err != nil {
		return Explanation{}, err
	}
	return example.explain(ctx, c, l, p)
}

func (e Example) explain(ctx context.Context, c *config.Config, l *ledger.Ledger, p *policy.Policy) (Explanation, error) {
	run, err := liveRun(l, e.Run)
	if err != nil {
		return Explanation{}, err
	}
	who, err := callerOf(p, run)
	if err != nil {
		return Explanation{}, err
	}
	g := &gate.Gate{Policy: p, Caller: who, Action: e.Call.Action, Now: time.Now()}
	g.Hidden = func() []string { return c.Hidden(p, who.Workspace) }
	eff, stop, err := effectToExplain(c, l, g)
	if err != nil {
		return Explanation{}, err
	}
	defer stop()
	var supposed *operator.Run
	if run.Task != "" {
		supposed = &run
	}
	if run.Task+run.ID != "" {
		eff = handles.Effect{Inner: eff, Ledger: l}
	}
	d, err := decide(ctx, l, g, eff, e.Call, supposed)
	return d.Explanation, err
}

// liveRun fills in a run that is given by its id or its token.
func liveRun(l *ledger.Ledger, asked operator.Run) (operator.Run, error) {
	if asked.ID == "" {
		return asked, nil
	}
	id, _, _ := strings.Cut(strings.TrimSpace(asked.ID), ".")
	err := l.Read(func(tx *ledger.ReadTx) error {
		run := ledger.Runs.Get(tx, id)
		if run == nil {
			return wire.Errorf(reasons.NotFound, "there is no run %.20q; what a run has read is erased when it ends, so give --task", id)
		}
		asked = operator.Run{ID: run.ID, Subject: run.Subject, Purpose: run.Purpose, For: run.For}
		return nil
	})
	return asked, err
}

// callerOf returns who makes a run's calls. A subject or a purpose may be left out where the policy has only one.
func callerOf(p *policy.Policy, run operator.Run) (policy.Caller, error) {
	s := p.Subjects[run.Subject]
	if run.Subject == "" && len(p.Subjects) == 1 {
		for _, only := range p.Subjects {
			s = only
		}
	}
	if s == nil {
		return policy.Caller{}, wire.Errorf(reasons.Invalid, "give --subject, naming one of the policy's")
	}
	purposes := map[string]bool{}
	only := ""
	for _, g := range p.Grants {
		if g.Subject == s.Name {
			purposes[g.Purpose], only = true, g.Purpose
		}
	}
	switch {
	case s.Purpose == "" && run.Purpose == "" && len(purposes) != 1:
		return policy.Caller{}, wire.Errorf(reasons.Invalid, "give --purpose, since subject %s has no standing purpose", s.Name)
	case s.Purpose != "" && (run.Task+run.ID != "" || run.Allow != nil || run.Values != nil):
		return policy.Caller{}, wire.Errorf(reasons.Invalid, "subject %s has a standing purpose, so it has no runs and nothing traces; give it no task", s.Name)
	}
	return policy.Caller{Subject: s.Name, Purpose: cmp.Or(s.Purpose, run.Purpose, only), Workspace: s.Workspace, Run: run.ID, For: run.For}, nil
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

// effectToExplain returns an action's own effect, unless that would ask Stripe or has nothing to add.
func effectToExplain(c *config.Config, l *ledger.Ledger, g *gate.Gate) (e effect.Effect, stop func(), err error) {
	spec, _ := action.Lookup(g.Action)
	if spec.Money || spec.Implied || !g.Policy.GrantableOrStandIn(g.Caller, g.Action, g.Now) {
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
