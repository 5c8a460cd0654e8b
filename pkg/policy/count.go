package policy

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"countersign/internal/text/tomlfile"
	"countersign/pkg/action"
)

// calls are the ceilings on how many calls are made.
type calls struct {
	perDay, perRun, unattended int64
	counter                    string
}

var anyCalls = calls{Unlimited, Unlimited, Unlimited, "calls"}

func readCalls(t *tomlfile.Table) calls {
	return calls{t.Int("calls_per_day", 0, Unlimited), t.Int("calls_per_run", 0, Unlimited), t.Int("unattended_calls_per_day", 0, Unlimited), anyCalls.counter}
}

// counterOf names a grant's count by its resources, so that one tool does not use up another's, and renaming the grant refills nothing.
func counterOf(g *Grant) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", slices.Sorted(slices.Values(g.Resources))))
	return fmt.Sprintf("calls %x", sum[:8])
}

// callsOf returns a limit's ceilings on an action. Using a secret is a part of another call, so only a limit that names it counts it, and apart.
func (l *Limit) callsOf(name string) calls {
	c := l.calls
	switch {
	case name != action.UseSecret:
	case l.Action == name:
		c.counter = "uses"
	default:
		c = anyCalls
	}
	return c
}

// Count is one call, as it is to be counted. Calls are counted as money is, with Counter in place of a currency.
type Count struct {
	Counter string
	Scope
}

// countBudget is a budget of calls.
type countBudget struct {
	budget
	call  Count
	grant *Grant // whose approvers are asked past an unattended one
}

// countCalls adds the budgets that a grant or a limit with this scope has. The call's own scope lies within that.
func (d *Decision) countCalls(c calls, scope, own Scope) {
	inRun := scope
	inRun.Run = cmp.Or(own.Run, "none")
	for _, b := range []budget{{scope, c.perDay, false}, {inRun, c.perRun, false}, {scope, c.unattended, true}} {
		if b.Max != Unlimited {
			d.counts = append(d.counts, countBudget{b, Count{c.counter, own}, d.Grant})
		}
	}
}

// Counts returns how the call is to be counted if it is claimed. It is counted only where a grant or a limit asks for that.
func (d Decision) Counts() (all []Count) {
	for _, b := range d.counts {
		if !slices.Contains(all, b.call) {
			all = append(all, b.call)
		}
	}
	return all
}

// MayHold reports whether the call needs a person, or would once enough had been made.
func (d Decision) MayHold() bool {
	return d.Verdict == NeedApproval || d.Verdict == Allow && slices.ContainsFunc(d.counts, func(b countBudget) bool { return b.Unattended })
}

// AffordCall applies the decision's budgets of calls, given how many have been made.
func (p *Policy) AffordCall(d Decision, made func(counter string, s Scope) Spent) Decision {
	for _, b := range d.counts {
		if d.Verdict == Deny {
			break
		}
		switch used := made(b.call.Counter, b.Scope); {
		// guard "policy: calls are counted"
		case !b.Unattended && used.Total >= b.Max:
			d = d.deny(OverCount)
		case b.Unattended && used.Unattended >= b.Max && b.grant.Approvers == nil:
			d = d.deny(NoApprover)
		case b.Unattended && used.Unattended >= b.Max:
			d = p.both(d, Decision{Verdict: NeedApproval, Approvers: b.grant.Approvers, Methods: b.grant.Methods})
		}
	}
	return d
}
