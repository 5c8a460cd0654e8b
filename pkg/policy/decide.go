package policy

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"countersign/pkg/action"
)

// Verdict is the policy's answer. Its zero value refuses.
type Verdict int

// The verdicts.
const (
	Deny Verdict = iota
	NeedApproval
	Allow
)

func (v Verdict) String() string { return [...]string{"deny", "need approval", "allow"}[v] }

// Reasons that a Decision can have. They are stable, and name no rule.
const (
	Allowed           = "allowed"
	NeedsApproval     = "needs_approval"
	NoGrant           = "no_grant"
	GrantExpired      = "grant_expired"
	OverMaxAmount     = "over_max_amount"
	OverLimit         = "over_limit"
	OverBudget        = "over_budget"
	OverCount         = "over_count"
	DestinationDenied = "destination_denied"
	NotReleased       = "not_released"
	Untrusted         = "untrusted_argument"
	NoApprover        = "no_approver"
)

// Decision is the verdict on one call.
type Decision struct {
	Verdict   Verdict
	Reason    string
	Grant     *Grant    // the one that decided; nil if none matched
	Approvers []string  // who may approve
	Quorum    int       // how many people an approval takes
	Methods   []Method  // by which they may; nil for any of their own
	Options   Options   // the grant's, narrowed by the limits
	Also      []*Grant  // those that decided the other parts of the call
	Awaits    []Sourced // the destinations that are allowed only if the run has read them
	Observed  string    // if the call is allowed only because its subject is observed, the Reason that it would have had
	budgets   []budget
	counts    []countBudget
	Left      int64 // after Afford: what the tightest budget leaves before this call, or Unlimited
}

// Sourced is a destination, and the records and tools that may vouch for it.
type Sourced struct {
	To   string
	From []Pattern
}

// budget is a ceiling on the spending, in the call's currency, of a rolling day or, if its Scope names one, a run.
type budget struct {
	Scope
	Max        int64
	Unattended bool // counts only what no person approved; past it, a person is needed
}

// Spent is a scope's spending in a rolling day.
type Spent struct{ Total, Unattended int64 }

// Grantable reports whether the caller has any grant for the action. If not, no provider need be asked.
func (p *Policy) Grantable(c Caller, name string) bool {
	return p.index[holder{c.Subject, c.Purpose, name}] != nil
}

// Covers reports whether any of the caller's grants for the action names the resource.
func (p *Policy) Covers(c Caller, name, resource string) bool {
	for range p.grantsFor(c, name, resource) {
		return true
	}
	return false
}

// Match returns the first grant that matches the caller, the action and what it resolved to, or nil.
func (p *Policy) Match(c Caller, name string, r action.Resolved) *Grant {
	if p.Admin != nil && c == (Caller{}) && isAdmin(name) {
		return p.Admin
	}
	for g := range p.grantsFor(c, name, r.Resource) {
		if g.Currency == r.Amount.Currency && g.admits(r.Attributes) {
			return g
		}
	}
	return nil
}

func isAdmin(name string) bool {
	spec, _ := action.Lookup(name)
	return spec.Admin
}

// Expired reports whether the grant's not_after has passed.
func (g *Grant) Expired(now time.Time) bool { return !g.NotAfter.IsZero() && now.After(g.NotAfter) }

func (o Options) admit(attributes map[string][]string) bool {
	for name, values := range attributes {
		for _, value := range values {
			if !MatchAny(o.Patterns[name], value) {
				return false
			}
		}
	}
	return true
}

// Decide judges a resolved call: the first grant that matches decides, and every
// matching limit narrows it. The caller must still check the budgets, with Afford.
func (p *Policy) Decide(c Caller, name string, r action.Resolved, now time.Time) Decision {
	g := p.Match(c, name, r)
	if g == nil {
		return Decision{Reason: NoGrant}
	}
	d := p.decideBy(g, excludes(r.Resource), c, name, r, now)
	for _, part := range r.Also {
		// guard "policy: every part of a call is judged"
		d = p.strictest(d, p.Decide(c, name, part, now))
	}
	return d
}

func excludes(resource string) func(*Limit) bool {
	return func(l *Limit) bool { return l.Resources != nil && !MatchAny(l.Resources, resource) }
}

// strictest joins the decisions on two parts of one call. The lower of each ceiling holds, and a flag that either grant sets.
func (p *Policy) strictest(d, other Decision) Decision {
	bothHeld := d.Verdict == NeedApproval && other.Verdict == NeedApproval
	if other.Verdict < d.Verdict || bothHeld && other.Grant.ReusableUses < d.Grant.ReusableUses {
		d, other = other, d
	}
	if d.Verdict == Deny {
		return d
	}
	d.Also = slices.Concat(d.Also, other.Also, []*Grant{other.Grant})
	d.Options = d.Options.narrow(other.Options)
	d.Options.Flags = maps.Clone(d.Options.Flags)
	for name, set := range other.Options.Flags {
		d.Options.Flags[name] = d.Options.Flags[name] || set
	}
	return p.both(d, other)
}

// Foresee judges a call whose resource is not known yet. It yields the decision of each grant that might turn out to match.
func (p *Policy) Foresee(c Caller, name string, r action.Resolved, now time.Time) iter.Seq[Decision] {
	return func(yield func(Decision) bool) {
		x := p.index[holder{c.Subject, c.Purpose, name}]
		if x == nil {
			return
		}
		excluded := func(*Limit) bool { return false }
		for _, g := range x.grants {
			if !g.Serves(c.For) || g.Currency != r.Amount.Currency || !g.admits(r.Attributes) {
				continue
			}
			if !yield(p.decideBy(g, excluded, c, name, r, now)) {
				return
			}
		}
	}
}

// decideBy judges a call under one grant. excluded reports whether a limit rules out the call's resource.
func (p *Policy) decideBy(g *Grant, excluded func(*Limit) bool, c Caller, name string, r action.Resolved, now time.Time) Decision {
	d := Decision{Verdict: Allow, Reason: Allowed, Grant: g, Approvers: g.Approvers, Quorum: 1, Methods: g.Methods, Options: g.Options, Left: Unlimited}
	// guard "policy: a grant expires"
	if g.Expired(now) {
		return d.deny(GrantExpired)
	}
	own := Scope{Subject: c.Subject, Purpose: c.Purpose, Action: name}
	maxAmount := g.MaxAmount
	d.count(budget{own, g.PerDay, false})
	d.perRun(own, c.Run, g.PerRun)
	d.countCalls(g.calls, own, c.Scope(name, r))
	for _, l := range p.Limits {
		if !l.Holds(c.Scope(name, r)) {
			continue
		}
		if l.Actions != nil && !MatchAny(l.Actions, name) || excluded(l) {
			return d.deny(NoGrant)
		}
		d.Options = d.Options.narrow(l.Options)
		d.countCalls(l.callsOf(name), l.Scope, c.Scope(name, r))
		if l.Currency == r.Amount.Currency {
			maxAmount = min(maxAmount, l.MaxAmount)
			d.count(budget{l.Scope, l.PerDay, false})
			d.perRun(l.Scope, c.Run, l.PerRun)
		}
	}
	// guard "policy: max_amount"
	if r.Amount.Minor > maxAmount {
		return d.deny(OverMaxAmount)
	}
	for measure, n := range r.Measures {
		if n > d.Options.Ceilings[measure] {
			return d.deny(OverLimit)
		}
	}
	for _, field := range append([]string{""}, r.Releases...) {
		refusal := NotReleased
		if field == "" {
			refusal = DestinationDenied
		}
		if field != "" && len(r.Destinations) == 0 {
			return d.deny(refusal)
		}
		for _, to := range r.Destinations {
			allowed, from := p.allows(to, field)
			// guard "policy: each destination needs an egress"
			if !allowed {
				return d.deny(refusal)
			}
			if from != nil {
				d.Awaits = append(d.Awaits, Sourced{to, from})
			}
		}
	}
	if r.Amount.Minor > g.QuorumAbove {
		d.Quorum = int(g.Quorum)
	}
	cautioned := slices.ContainsFunc(r.Cautions, func(flag string) bool { return !g.Options.Flags[flag] })
	if cautioned && len(g.Approvers) == 0 {
		return d.deny(NoApprover)
	}
	// guard "policy: approve_above"
	if r.Amount.Minor > g.ApproveAbove || cautioned {
		d = d.hold()
	} else {
		d.count(budget{own, g.UnattendedPerDay, true})
	}
	for _, secret := range r.Secrets {
		d = p.both(d, p.Decide(c, action.UseSecret, action.Resolved{Resource: secret}, now))
	}
	return d
}

// both adds the decision on something else that the call needs. If both need a person, it must be one whom both accept, by a method that both do.
func (p *Policy) both(d, other Decision) Decision {
	d.counts, d.Awaits = slices.Concat(d.counts, other.counts), slices.Concat(d.Awaits, other.Awaits)
	switch {
	case d.Verdict == Deny || other.Verdict == Allow:
		return d
	case other.Verdict == Deny:
		return d.deny(other.Reason)
	case d.Approvers == nil:
		d.Approvers = other.Approvers
	default:
		d.Approvers = slices.DeleteFunc(slices.Clone(d.Approvers), func(name string) bool { return !slices.Contains(other.Approvers, name) })
	}
	d.Quorum = max(d.Quorum, other.Quorum)
	d.Methods = narrowMethods(d.Methods, other.Methods)
	if p.People(d.Approvers, d.Methods) < d.Quorum {
		return d.deny(NoGrant)
	}
	return d.hold()
}

// Distrust returns the decision for a call, inside a run, that has a value from nowhere trusted.
func (d Decision) Distrust() Decision {
	switch {
	case d.Verdict == Deny:
		return d
	case d.Grant.ApproveUntrusted:
		return d.hold()
	}
	return d.deny(Untrusted)
}

// ReadsPrivate reports whether any grant of the call marks what it reads as private.
func (d Decision) ReadsPrivate() bool {
	return d.Grant != nil && d.Grant.Private || slices.ContainsFunc(d.Also, func(g *Grant) bool { return g.Private })
}

// Literals returns the values that the policy spells out in full for a grant's calls.
func (p *Policy) Literals(g *Grant) []string {
	patterns := slices.Clone(g.Resources)
	for _, e := range p.Egress {
		patterns = append(patterns, e.To...)
	}
	for _, more := range g.Options.Patterns {
		patterns = append(patterns, more...)
	}
	literals := slices.Clone(g.Literals)
	for _, pattern := range patterns {
		if pattern.prefix() == string(pattern) {
			literals = append(literals, string(pattern))
		}
	}
	return literals
}

// perRun adds a budget for the run. Outside one, as for a schedule that a run made, each call is its own run.
func (d *Decision) perRun(s Scope, run string, most int64) {
	s.Run = cmp.Or(run, "none")
	d.count(budget{s, most, false})
}

// Afford applies the decision's budgets to an amount, given what has been spent.
func (d Decision) Afford(amount int64, spent func(Scope) Spent) Decision {
	if d.Verdict == Deny {
		return d
	}
	for _, b := range d.budgets {
		if used := spent(b.Scope); !b.Unattended {
			d.Left = min(d.Left, max(b.Max-used.Total, 0))
		} else if amount > b.Max-used.Unattended {
			d = d.hold()
		}
	}
	if amount > d.Left {
		return d.deny(OverBudget)
	}
	return d
}

func (d *Decision) count(b budget) {
	if b.Max != Unlimited {
		d.budgets = append(d.budgets, b)
	}
}

func (d Decision) deny(reason string) Decision {
	d.Verdict, d.Reason = Deny, reason
	return d
}

func (d Decision) hold() Decision {
	d.Verdict, d.Reason = NeedApproval, NeedsApproval
	return d
}

// Scope returns the narrowest scope that holds the caller's use of an action.
func (c Caller) Scope(name string, r action.Resolved) Scope {
	return Scope{Subject: c.Subject, Purpose: c.Purpose, Action: name, Workspace: c.Workspace, Plugin: r.Plugin, Run: c.Run}
}

// Holds reports whether s selects all that inner does.
func (s Scope) Holds(inner Scope) bool {
	is := func(want, got string) bool { return want == "" || want == got }
	return is(s.Subject, inner.Subject) && is(s.Purpose, inner.Purpose) && is(s.Workspace, inner.Workspace) &&
		is(s.Action, inner.Action) && is(s.Plugin, inner.Plugin) && is(s.Run, inner.Run)
}

func (o Options) narrow(limit Options) Options {
	o.Ceilings = maps.Clone(o.Ceilings)
	for name, own := range o.Ceilings {
		if n, ok := limit.Ceilings[name]; ok {
			o.Ceilings[name] = min(own, n)
		}
	}
	return o
}

// allows reports whether an [[egress]] names the destination and, unless field is "", releases that to it.
// If each that does has From, it returns those.
func (p *Policy) allows(destination, field string) (allowed bool, from []Pattern) {
	names := func(to Pattern) bool {
		// A pattern for phones must not match an address such as +1555@evil.example.
		phone := strings.HasPrefix(string(to), "+") && !strings.Contains(string(to), "@")
		return to.Match(destination) && (!phone || !strings.Contains(destination, "@"))
	}
	for _, e := range p.Egress {
		if !slices.ContainsFunc(e.To, names) || field != "" && !slices.Contains(e.Release, field) {
			continue
		}
		if e.From == nil {
			return true, nil
		}
		from = append(from, e.From...)
	}
	return from != nil, from
}
