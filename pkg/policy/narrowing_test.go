package policy

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"countersign/internal/text/origin"
	"countersign/pkg/action"
)

// trial is one call, with all that its verdict depends on.
type trial struct {
	Caller   Caller
	Action   string
	Resolved action.Resolved // as far as it does not depend on the policy
	To       string          // a destination, if the action has one
	Untraced string          // a value that the task does not hold
	Spent    Spent
	Now      time.Time
}

func (a *author) trial() trial {
	spec, _ := action.Lookup(a.action)
	called, _ := resourcesOf(a.action)
	sometimes := func(value string) []string { return pick(a.Rand, [][]string{nil, nil, {value}}) }
	c := trial{
		Caller: Caller{Subject: "support", Purpose: "help", Workspace: "main", Run: "r", For: pick(a.Rand, []Principal{{}, {"slack", "U1", "C1"}})},
		Action: a.action,
		Resolved: action.Resolved{
			Resource: pick(a.Rand, called), Secrets: sometimes("key"), Measures: map[string]int64{}, Attributes: map[string][]string{},
		},
		Spent: pick(a.Rand, []Spent{{}, {}, {Total: 200}, {Total: 200, Unattended: 200}}),
		Now:   pick(a.Rand, []time.Time{today, today.AddDate(1, 0, 0)}),
	}
	cents := pick(a.Rand, []int64{50, 200, 400})
	if spec.Money {
		c.Resolved.Amount = action.Money{Minor: cents, Currency: pick(a.Rand, []string{"USD", "USD", "EUR"})}
	}
	if spec.Egress {
		c.To, c.Resolved.Releases = pick(a.Rand, []string{"a@x.example", "+15555550123", "https://api.example"}), sometimes("email")
	}
	if spec.Priced {
		c.Resolved.Plugin, _, _ = strings.Cut(c.Resolved.Resource, "/")
		c.Resolved.Attributes[pick(a.Rand, []string{"amount", "amount", "Amount"})] = []string{fmt.Sprint(cents / 100)}
		c.Resolved.Attributes[pick(a.Rand, []string{"mode", "mode", "MODE"})] = []string{pick(a.Rand, []string{"fast", "slow"})}
	}
	cautions := []string{"no_grant_has_this_flag"}
	for _, o := range spec.Options {
		switch {
		case o.Kind.Ceiling():
			c.Resolved.Measures[o.Name] = pick(a.Rand, []int64{0, 0, 0, 1, 2000})
		case o.Kind == action.Patterns:
			c.Resolved.Attributes[o.Name] = []string{pick(a.Rand, []string{"GET", "POST"})}
		case o.Kind == action.Flag:
			cautions = append(cautions, o.Name)
		}
	}
	c.Resolved.Cautions = sometimes(pick(a.Rand, cautions))
	c.Untraced = pick(a.Rand, []string{"", "", c.Resolved.Resource, c.To})
	return c
}

// resolve does to a call what its effect does with the policy, before the decision. It returns false for a refusal.
func (c trial) resolve(p *Policy) (action.Resolved, bool) {
	r := c.Resolved
	switch c.Action {
	case "tool.call":
		return c.resolveTool(p)
	case "process.spawn":
		return c.resolveProgram(p)
	case "net.connect":
		// The origin is a destination if some egress lists it, and none does so by an unsound pattern.
		to := strings.TrimSuffix(r.Resource, "/x")
		var listing []Pattern
		for _, e := range p.Egress {
			listing = append(listing, slices.DeleteFunc(slices.Clone(e.To), func(pattern Pattern) bool { return !pattern.Match(to) })...)
		}
		if len(listing) > 0 && !slices.ContainsFunc(listing, func(pattern Pattern) bool { return !origin.SafeWildcards(string(pattern)) }) {
			r.Destinations = []string{to}
		}
	case "message.send":
		r.Destinations = []string{c.To}
	}
	return r, true
}

// resolveTool refuses an argument that any grant for the tool spells otherwise. The first grant that takes the rest says what they mean.
func (c trial) resolveTool(p *Policy) (action.Resolved, bool) {
	r := c.Resolved
	all, first := p.ToolGrants(c.Caller, r.Resource, r.Attributes)
	for _, g := range all {
		for _, named := range slices.AppendSeq(g.Tool.Paths(), maps.Keys(g.Tool.From)) {
			for given := range r.Attributes {
				if given != named && strings.EqualFold(given, named) {
					return r, false
				}
			}
		}
	}
	if first == nil {
		return r, false
	}
	if first.Tool.Amount != "" {
		r.Amount, _ = action.ParseMoney(r.Attributes[first.Tool.Amount][0]+".50", first.Currency)
	}
	if first.Tool.Destinations != nil {
		r.Destinations = []string{c.To}
	}
	return r, true
}

// resolveProgram takes the spelling that the earliest grant uses, of the grants that except none.
func (c trial) resolveProgram(p *Policy) (chosen action.Resolved, found bool) {
	names := []string{c.Resolved.Resource, strings.TrimPrefix(c.Resolved.Resource, "/usr")}
	earliest := len(p.Grants)
	for _, name := range names {
		r := c.Resolved
		r.Resource = name
		g := p.Match(c.Caller, c.Action, r)
		if g == nil || slices.ContainsFunc(names, func(name string) bool { return MatchAny(g.Except, name) }) {
			continue
		}
		if i := slices.Index(p.Grants, g); i < earliest {
			chosen, found, earliest = r, true, i
		}
	}
	return chosen, found
}

func (c trial) decide(p *Policy) Decision {
	r, ok := c.resolve(p)
	if !ok {
		return Decision{}
	}
	d := p.Decide(c.Caller, c.Action, r, c.Now).Afford(r.Amount.Minor, spent(c.Spent.Total, c.Spent.Unattended))
	if d.Verdict != Deny && c.Untraced != "" && !MatchAny(d.Grant.Bounded, "value") && !slices.Contains(p.Literals(d.Grant), c.Untraced) {
		return d.Distrust()
	}
	return d
}

func subset(few, many []string) bool {
	return !slices.ContainsFunc(few, func(s string) bool { return !slices.Contains(many, s) })
}

// morePermissive says in what way a decision permits more than an earlier one, or returns "".
func morePermissive(was, is Decision) string {
	if is.Verdict == Deny {
		return ""
	}
	if is.Verdict > was.Verdict {
		return fmt.Sprintf("%v (%s) became %v", was.Verdict, was.Reason, is.Verdict)
	}
	for name, ceiling := range is.Options.Ceilings {
		if ceiling > was.Options.Ceilings[name] {
			return "a higher " + name
		}
	}
	old, now := was.Grant, is.Grant
	held := was.Verdict == NeedApproval
	switch {
	case held && is.Quorum < was.Quorum:
		return "a lower quorum"
	case held && !subset(is.Approvers, was.Approvers):
		return "another approver"
	case now.PendingFor > old.PendingFor || now.ReusableUses > old.ReusableUses || now.ReusableFor > old.ReusableFor:
		return "a longer or more reusable approval"
	case is.Left > was.Left || now.MaxAmount > old.MaxAmount || now.Currency != old.Currency:
		return "more money"
	case !maps.Equal(is.Options.Flags, was.Options.Flags) || !reflect.DeepEqual(is.Options.Words, was.Options.Words):
		return "other options"
	case now.Tool != nil && (!subset(old.Tool.Sensitive, now.Tool.Sensitive) || !subset(now.Tool.Trusted, old.Tool.Trusted)):
		return "fewer sensitive or more trusted fields"
	}
	return ""
}

// moreAuthority says what next gives, apart from verdicts, that old did not, or returns "".
func moreAuthority(old, next *Policy) string {
	allowances := func(s *Subject) []int64 {
		return []int64{
			s.RequestsPerMinute, s.MaxPending, int64(s.RunFor), s.RunActions,
			s.OperationsPerMinute, int64(s.WorkPerMinute), s.MaxUnknown, s.MaxStored, s.BytesPerDay,
		}
	}
	for name, is := range next.Subjects {
		was := old.Subjects[name]
		if was == nil || was.UID != is.UID || was.Purpose != is.Purpose || was.Workspace != is.Workspace {
			return "another subject"
		}
		for i, allowance := range allowances(is) {
			if allowance > allowances(was)[i] {
				return fmt.Sprint("more of allowance ", i)
			}
		}
	}
	for name, l := range next.Launchers {
		if !reflect.DeepEqual(l, old.Launchers[name]) {
			return "another launcher"
		}
	}
	for _, a := range next.Approvers {
		if old.SubjectOf(a.UID) != nil && next.SubjectOf(a.UID) == nil {
			return "an agent's account that passes for a person's"
		}
	}
	fixed := func(p *Policy) []any { return []any{p.Approvers, p.Workspaces, p.Records, p.Secrets, p.Admin} }
	if !reflect.DeepEqual(fixed(old), fixed(next)) {
		return "other approvers, workspaces, records, secrets or admins"
	}
	return ""
}

func TestNarrowingNeverPermitsMore(t *testing.T) {
	// The effects of these read the policy themselves, so they come up most.
	actions := slices.Repeat([]string{"tool.call", "tool.call", "net.connect", "net.connect", "process.spawn", "stripe.refund"}, 8)
	for _, spec := range action.All() {
		actions = append(actions, spec.Name)
	}
	narrowed := map[string]int{} // by the first two words of the change
	rapid.Check(t, func(t *rapid.T) {
		a := &author{Rand: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))}
		a.action = pick(a.Rand, actions)
		d := a.start()
		old := parse(t, d.String())
		for range a.IntN(25) {
			edited := a.edit(d)
			if p, err := Parse("p.toml", edited.String(), accounts); err == nil {
				d, old = edited, p
			}
		}
		trials, before := make([]trial, 100), make([]Decision, 100)
		for i := range trials {
			trials[i] = a.trial()
			before[i] = trials[i].decide(old)
		}
		for _, edited := range a.edits(d) {
			next, err := Parse("p.toml", edited.String(), accounts)
			if err != nil {
				continue
			}
			changes := old.Diff(next)
			if slices.ContainsFunc(changes, func(c Change) bool { return !c.Narrows }) {
				continue
			}
			for _, c := range changes {
				narrowed[kindOf(c)]++
			}
			if more := moreAuthority(old, next); more != "" {
				t.Fatalf("%+v gives %s, in\n%s", changes, more, d)
			}
			for i, c := range trials {
				if more := morePermissive(before[i], c.decide(next)); more != "" {
					t.Fatalf("%+v: %s, for %+v, in\n%s", changes, more, c, d)
				}
			}
		}
	})
	// Calling everything a widening would be safe, and useless.
	for _, kind := range []string{"removes grant", "removes egress", "removes subject", "removes launcher", "adds limit", "grant", "subject", "limit"} {
		if narrowed[kind] < 5 {
			t.Errorf("only %d changes of the kind %q narrowed: %v", narrowed[kind], kind, narrowed)
		}
	}
}

// kindOf returns the kind of table that a change is to, after "adds" or "removes" if it does either.
func kindOf(c Change) string {
	words := strings.Fields(c.Text)
	if words[0] == "adds" || words[0] == "removes" {
		return words[0] + " " + words[1]
	}
	return words[0]
}
