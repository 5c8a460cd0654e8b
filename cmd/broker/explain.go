package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/daemon"
	"countersign/internal/host/ledgeradmin"
	"countersign/internal/host/policyadmin"
	"countersign/internal/monitor"
	"countersign/internal/monitor/gate"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

type explanation struct {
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

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "explain --subject SUBJECT ACTION [the action's flags]", Short: "Decide one example call, and do nothing", Args: cobra.MinimumNArgs(1),
		Long: `Decide one example call with the broker's own evaluator, and do nothing.

It uses the active policy and today's spending, or with --policy a file. Stripe
is not asked, so a charge is taken to exist and to be in the call's currency, and
must be named by its own id, not its PaymentIntent's. Nor is it known
whether a Connect platform would pay a refund. Provenance is not checked.
No plugin is started, so its code is taken to be sound. A file is read only
if the grant admits the call. An engaged switch is shown beside the verdict.`,
		Example: "  countersign-broker policy explain --subject support stripe.refund --charge ch_1 --amount 150 --currency USD",
	}
	cmd.Flags().SetInterspersed(false)
	subject := cmd.Flags().String("subject", "", "who asks; it may be left out if the policy has one subject")
	purpose := cmd.Flags().String("purpose", "", "the run's purpose, for a subject with no standing one")
	file := cmd.Flags().String("policy", "", "a policy `FILE` to use in place of the active one")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		call, err := exampleCall(cmd, args)
		if err != nil {
			return err
		}
		c, err := loadConfig(cmd)
		if err != nil {
			return err
		}
		p, l, err := policyToExplain(c, *file)
		if l != nil {
			defer l.Close()
		}
		if err != nil {
			return err
		}
		s := p.Subjects[*subject]
		for _, only := range p.Subjects {
			if *subject == "" && len(p.Subjects) == 1 {
				s = only
			}
		}
		if s == nil || s.Purpose == "" && *purpose == "" {
			return cli.Usagef("give --subject, naming one of the policy's, and --purpose if it has no standing purpose")
		}
		caller := policy.Caller{Subject: s.Name, Purpose: cmp.Or(s.Purpose, *purpose), Workspace: s.Workspace}
		if l == nil {
			var remove func()
			l, remove, err = emptyLedger()
			if err != nil {
				return err
			}
			defer remove()
		}
		e, err := explain(cmd.Context(), c, l, &gate.Gate{Policy: p, Caller: caller, Action: call.Action, Now: time.Now()}, call)
		if err != nil {
			return err
		}
		return cli.Print(cmd, e, e.String())
	}
	return cmd
}

func exampleCall(cmd *cobra.Command, args []string) (action.Call, error) {
	spec, ok := action.Lookup(args[0])
	if !ok || spec.Admin {
		return action.Call{}, cli.Usagef("there is no action %.40q; 'countersign-request --help' lists them", args[0])
	}
	flags := pflag.NewFlagSet(spec.Name, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	read := cli.ArgFlags(flags, spec)
	flags.AddFlagSet(cmd.Flags()) // Our own may follow too, unless the action has one of that name.
	if err := flags.Parse(args[1:]); err != nil {
		return action.Call{}, cli.Usagef("%v; %s takes flags such as: %s", err, spec.Name, spec.Example)
	}
	call, err := read(flags.Args())
	if strings.HasPrefix(call.Args.Get("charge"), "pi_") {
		return call, cli.Usagef("the broker judges a PaymentIntent by its charge, and explain does not ask Stripe; give the charge's id")
	}
	return call, err
}

// policyToExplain returns the ledger too, if there is one.
func policyToExplain(c *config.Config, file string) (p *policy.Policy, l *ledger.Ledger, err error) {
	if file != "" {
		if p, err = policyadmin.ParseAlone(file); err != nil {
			return nil, nil, err
		}
	}
	l, err = ledgeradmin.Open(c)
	switch {
	case errors.Is(err, ledger.ErrNone) && p == nil:
		p, err = policyadmin.ParseAlone(c.Policy)
	case errors.Is(err, ledger.ErrNone):
		err = nil
	case err == nil && p == nil:
		err = l.Read(func(tx *ledger.ReadTx) (err error) {
			if v := tx.Active(); v != nil {
				p, err = monitor.ParseActive(v)
				return err
			}
			return ledger.ErrNone
		})
	}
	return p, l, err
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
func explain(ctx context.Context, c *config.Config, l *ledger.Ledger, g *gate.Gate, call action.Call) (explanation, error) {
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
		return explanation{}, err
	}
	defer stop()
	job := g.Job(call) // It has no id, so no plugin is started for it.
	plan, err := g.Resolve(ctx, eff, job)
	if refusal, ok := errors.AsType[*effect.Refusal](err); ok {
		return explanation{Verdict: policy.Deny.String(), Reason: string(refusal.Reason), Message: refusal.Message, Resource: plan.Resource, Killed: killed}, nil
	}
	if denial, ok := errors.AsType[*effect.Denial](err); ok {
		return explained(denial.Decision, denial.Resolved, killed), nil
	}
	if err != nil {
		return explanation{}, err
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

func explained(d policy.Decision, r action.Resolved, killed bool) explanation {
	e := explanation{Verdict: d.Verdict.String(), Reason: d.Reason, Resource: r.Resource, Killed: killed}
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

func (e explanation) String() string {
	lines := []string{fmt.Sprintf("%s (%s)", e.Verdict, e.Reason)}
	add := func(when bool, format string, args ...any) {
		if when {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	add(e.Message != "", "%s", e.Message)
	add(e.Resource != "", "resource: %s", e.Resource)
	add(e.Grant != "", "decided by grant: %s", e.Grant)
	add(e.Reason == string(reasons.NoGrant), "no grant matches this subject, purpose, action, resource and currency")
	add(e.Quorum > 0, "needs %d of: %s", e.Quorum, strings.Join(e.Approvers, ", "))
	add(e.Left != "", "budget left: %s", e.Left)
	add(e.Killed, "the switch is engaged, so a real request would be denied")
	return strings.Join(lines, "\n")
}
