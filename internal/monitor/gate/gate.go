package gate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"countersign/internal/request"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Gate stands before one caller's use of one action. It implements effect.Gate.
type Gate struct {
	Policy *policy.Policy
	Caller policy.Caller
	Action string
	Now    time.Time // when the call arrived

	// Hidden returns what the caller's sandboxes must not show. It looks at the disk, so it is called only for an admitted call.
	Hidden func() []string

	// Read calls judge with the caller's state as it is now. If Read is nil, nothing is spent and no switch is engaged.
	Read func(judge func(State)) error
}

// Resolve takes a call through the first two steps of its effect. Inspect is reached only if the
// grant, its expiry, the limits, the budgets and the switch admit the name. If not, the error is an *effect.Denial.
func (g *Gate) Resolve(ctx context.Context, e effect.Effect, job effect.Job) (request.Plan, error) {
	named, err := e.Name(job)
	if err != nil {
		return named, err
	}
	d, err := g.judge(g.cases(named))
	if err != nil {
		return named, err
	}
	if d.Verdict == policy.Deny {
		// guard "door: nothing is inspected before it is admitted"
		return named, &effect.Denial{Resolved: named.Resolved, Decision: d}
	}
	if !named.Provisional {
		job.Options = d.Options
	}
	return e.Inspect(ctx, g.Admitted(job), named)
}

// cases returns the ways in which a name could be admitted. The first is the name as it stands.
func (g *Gate) cases(named request.Plan) []Case {
	first := Prepare(g.Policy, g.Caller, g.Action, named.Resolved, g.Now)
	cases := []Case{first}
	if !named.Provisional {
		return cases
	}
	for d := range g.Policy.Foresee(g.Caller, g.Action, named.Resolved, g.Now) {
		c := newCase(g.Policy, g.Caller, g.Action, named.Resolved, d)
		cases = append(cases, c)
		if d.Verdict != policy.Deny && named.Amount.Minor == 0 { // With no money, no later grant can do better.
			break
		}
	}
	return cases
}

// judge returns the first verdict that is not a denial or, failing that, the first denial that a grant gave.
func (g *Gate) judge(cases []Case) (best policy.Decision, err error) {
	choose := func(s State) {
		for i, c := range cases {
			d := c.Verdict(s)
			if d.Verdict != policy.Deny {
				best = d
				return
			}
			if i == 0 || best.Grant == nil && d.Grant != nil {
				best = d
			}
		}
	}
	if g.Read == nil {
		choose(State{Now: g.Now})
		return best, nil
	}
	err = g.Read(choose)
	return best, err
}

// Admit implements effect.Gate. It reads the ledger only for a call that moves money,
// so that an effect can afford to ask about each name in a folder.
func (g *Gate) Admit(r action.Resolved) (policy.Options, error) {
	c := Prepare(g.Policy, g.Caller, g.Action, r, g.Now)
	d := c.Verdict(State{Now: g.Now})
	if d.Verdict != policy.Deny && r.Amount.Minor > 0 {
		var err error
		d, err = g.judge([]Case{c})
		if err != nil {
			return policy.Options{}, err
		}
	}
	if d.Verdict == policy.Deny {
		return policy.Options{}, &effect.Denial{Resolved: r, Decision: d}
	}
	return d.Options, nil
}

// AdmitsEach implements effect.Gate.
func (g *Gate) AdmitsEach(resources []string) ([]bool, error) {
	admitted := make([]bool, len(resources))
	for i, resource := range resources {
		_, denial := g.Admit(action.Resolved{Resource: resource})
		admitted[i] = denial == nil
	}
	return admitted, nil
}

// Match implements effect.Gate.
func (g *Gate) Match(r action.Resolved) *effect.Match {
	grant := g.Policy.MatchOrStandIn(g.Caller, g.Action, r, g.Now)
	if grant == nil {
		return nil
	}
	position := slices.Index(g.Policy.Grants, grant)
	if position < 0 {
		position = len(g.Policy.Grants) // A stand-in comes last.
	}
	return &effect.Match{
		ID: grant.ID, Position: position,
		Resources: grant.Resources, Except: grant.Except, NotAfter: grant.NotAfter, Options: grant.Options,
	}
}

// ToolGrants implements effect.Grants.
func (g *Gate) ToolGrants(tool string, args map[string][]string) ([]*policy.Grant, *policy.Grant) {
	all, first := g.Policy.ToolGrants(g.Caller, tool, args)
	return all, cmp.Or(first, g.Policy.StandIn(g.Caller, action.CallTool, tool, g.Now))
}

// Grantable implements effect.Grants.
func (g *Gate) Grantable(name string) bool { return g.Policy.Grantable(g.Caller, name) }
