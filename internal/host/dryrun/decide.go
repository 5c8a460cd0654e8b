package dryrun

import (
	"context"
	"errors"
	"fmt"

	"countersign/internal/monitor/gate"
	"countersign/internal/monitor/ledger"
	"countersign/internal/monitor/provenance"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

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
	Observed  string   `json:"observed,omitempty"` // what would stop it, were its subject not observed

	Traced    []string `json:"traced,omitempty"`    // each value, and its source
	Untraced  []string `json:"untraced,omitempty"`  // each value that has none
	Doubted   []string `json:"doubted,omitempty"`   // an argument that keeps the result from being trusted
	Unchecked bool     `json:"unchecked,omitempty"` // its subject works in runs, and no task or run was given
}

// decided is an explanation, with what a claim would need.
type decided struct {
	Explanation
	decision policy.Decision
	plan     request.Plan
	judged   gate.Case
	trace    provenance.Result
}

// decide takes a call through the gate as the door would, and stops short of the claim.
// Its values are traced if the gate's caller has a run, or else if a new run is supposed.
func decide(ctx context.Context, l *ledger.Ledger, g *gate.Gate, e effect.Effect, call action.Call, supposed *operator.Run) (d decided, err error) {
	state := func(tx *ledger.ReadTx) gate.State {
		s := gate.StateOf(tx, g.Caller)
		// The switch is told apart from the verdict, so that an administrator can try a policy before resuming.
		d.Killed, s.Killed = s.Killed, false
		return s
	}
	g.Read = func(judge func(gate.State)) error {
		return l.Read(func(tx *ledger.ReadTx) error { judge(state(tx)); return nil })
	}
	d.plan, err = g.Resolve(ctx, e, g.Job(call)) // The job has no id, so no plugin is started for it.
	d.Resource = d.plan.Resource
	if refusal, ok := errors.AsType[*effect.Refusal](err); ok {
		d.Verdict, d.Reason, d.Message = policy.Deny.String(), string(refusal.Reason), refusal.Message
		return d, nil
	}
	if denial, ok := errors.AsType[*effect.Denial](err); ok {
		d.decision, d.Resource = denial.Decision, denial.Resolved.Resource
		d.explain()
		return d, nil
	}
	if err != nil {
		return d, err
	}

	d.judged = gate.Prepare(g.Policy, g.Caller, g.Action, d.plan.Resolved, g.Now)
	if g.Caller.Run != "" || supposed != nil {
		d.judged = d.judged.InRun(d.plan)
	} else {
		d.Unchecked = g.Policy.Subjects[g.Caller.Subject].Purpose == ""
	}
	err = l.Read(func(tx *ledger.ReadTx) error {
		d.decision, d.trace = d.judged.Judge(state(tx), func() provenance.Sources {
			if supposed != nil {
				return d.judged.SourcesFrom(&ledger.Run{Allow: supposed.Allow}, supposed.Task, supposed.Values)
			}
			return d.judged.SourcesOf(tx, g.Caller.Run)
		})
		return nil
	})
	d.explain()
	return d, err
}

func (d *decided) explain() {
	d.Verdict, d.Reason, d.Observed = d.decision.Verdict.String(), d.decision.Reason, d.decision.Observed
	if g := d.decision.Grant; g != nil {
		d.Grant = g.ID
		if d.decision.Left != policy.Unlimited {
			d.Left = g.Money(d.decision.Left).String()
		}
		if g.Tool != nil && len(g.Tool.Trusted) > 0 {
			d.Doubted = d.trace.Doubted
		}
	}
	if d.decision.Verdict == policy.NeedApproval {
		d.Approvers, d.Quorum = d.decision.Approvers, d.decision.Quorum
	}
	for _, found := range d.trace.Found {
		d.Traced = append(d.Traced, fmt.Sprintf("%s: %s, from %s", found.Arg, provenance.Shown(found.Value), found.Source))
	}
	d.Untraced = d.trace.Untraced
}
