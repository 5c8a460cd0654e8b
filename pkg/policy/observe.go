package policy

import (
	"maps"
	"slices"
	"strings"
	"time"

	"countersign/internal/text/origin"
	"countersign/internal/text/tomlfile"
	"countersign/pkg/action"
)

// ObservedFlag is set in the Options of a call that goes ahead only because its subject is observed.
const ObservedFlag = "observed"

// IsObserved reports whether a subject's calls go ahead although a grant would stop them.
func (s *Subject) IsObserved(now time.Time) bool {
	return s != nil && !s.ObserveUntil.IsZero() && !now.After(s.ObserveUntil)
}

// addStandIns gives each observed subject its stand-ins.
func (p parser) addStandIns(top *tomlfile.Table) {
	var observed []*Subject
	for _, s := range p.Subjects {
		if !s.ObserveUntil.IsZero() {
			observed = append(observed, s)
		}
	}
	if observed == nil {
		return
	}
	hiding, reached := p.findUnobservable()
	p.standIns = map[string]map[string]*Grant{}
	for _, s := range observed {
		p.standIns[s.Name] = map[string]*Grant{}
		for _, spec := range action.All() {
			if spec.Observed == nil {
				continue
			}
			p.standIns[s.Name][spec.Name] = &Grant{
				Subject: s.Name, Action: spec.Name, Resources: []Pattern{"**"}, Ceilings: ceilings(top.Derive(spec.Observed), spec.Options, true),
				Approval: Never, ApproveAbove: Unlimited, UnattendedPerDay: Unlimited, Quorum: 1, QuorumAbove: -1,
			}
		}
		tools := p.standIns[s.Name][action.CallTool]
		tools.Tool, tools.Except = &Tool{}, slices.Concat(p.paying, hiding)
		for _, name := range p.ServiceNames() {
			// A service's secret needs no grant of its own, so a grant of one of its tools stands for that.
			// guard "observe: a service's secret needs a grant"
			if p.services[name].Secret != "" && !reached[s.Name+"/"+name] {
				tools.Except = append(tools.Except, Pattern(name+"/**"))
			}
		}
	}
}

// findUnobservable notes the tools that move money. It returns those that have sensitive fields, and each SUBJECT/PLUGIN that has a grant.
func (p parser) findUnobservable() (hiding []Pattern, reached map[string]bool) {
	reached = map[string]bool{}
	for _, g := range p.Grants {
		if g.Tool == nil {
			continue
		}
		if g.Currency != "" || g.Kind == KindPay {
			p.paying = append(p.paying, g.Resources...)
		}
		// guard "observe: sensitive fields stay hidden"
		if len(g.Tool.Sensitive) > 0 {
			hiding = append(hiding, g.Resources...)
		}
		for _, tool := range g.Resources {
			plugin, _, _ := strings.Cut(string(tool), "/")
			reached[g.Subject+"/"+plugin] = true
		}
	}
	for _, name := range p.ServiceNames() {
		if p.services[name].Provider != "" {
			p.paying = append(p.paying, Pattern(name+"/**"))
		}
	}
	return hiding, reached
}

// StandIns returns the grants that stand in for a caller who is observed, in the order of their actions.
func (p *Policy) StandIns(c Caller, now time.Time) (grants []*Grant) {
	if s := p.Subjects[c.Subject]; s.IsObserved(now) {
		for _, name := range slices.Sorted(maps.Keys(p.standIns[s.Name])) {
			grants = append(grants, p.standIns[s.Name][name])
		}
	}
	return grants
}

// StandIn returns the grant that stands in for an observed caller's use of a resource, or nil. With no resource it is that for any.
func (p *Policy) StandIn(c Caller, name, resource string, now time.Time) *Grant {
	s := p.Subjects[c.Subject]
	if !s.IsObserved(now) || p.standIns[s.Name][name] == nil || resource != "" && MatchAny(p.standIns[s.Name][name].Except, resource) {
		return nil
	}
	return p.standIns[s.Name][name]
}

// GrantableOrStandIn is Grantable, but for an observed caller a stand-in counts too.
func (p *Policy) GrantableOrStandIn(c Caller, name string, now time.Time) bool {
	return p.Grantable(c, name) || p.StandIn(c, name, "", now) != nil
}

// MatchOrStandIn is Match, but for an observed caller it falls back on a stand-in.
func (p *Policy) MatchOrStandIn(c Caller, name string, r action.Resolved, now time.Time) *Grant {
	if g := p.Match(c, name, r); g != nil {
		return g
	}
	if g := p.StandIn(c, name, r.Resource, now); g != nil && g.admits(r.Attributes) {
		return g
	}
	return nil
}

// Observe is Decide for an observed caller: the call's grant asks for no person, count or destination, and where none
// matches one stands in. Limits, expiry, a grant's sizes and addresses, and the grants of secrets hold as ever.
func (p *Policy) Observe(c Caller, name string, r action.Resolved, now time.Time) Decision {
	refused := Decision{Reason: NoGrant}
	switch {
	case p.StandIn(c, name, "", now) == nil:
		return refused
	// guard "observe: money is never relaxed"
	case name == action.CallTool && MatchAny(p.paying, r.Resource):
		return refused
	// A key or a handle's value goes only where a grant sends it, since an API's key can move money too.
	// guard "observe: a secret is sent only under a grant"
	case len(r.Releases) > 0 || name != action.CallTool && len(r.Secrets) > 0:
		return refused
	}
	g := p.MatchOrStandIn(c, name, r, now)
	// guard "observe: a private address is reached only as its grant says"
	if g == nil || opensAddress(g, r.Resource) {
		return refused
	}

	lenient := *g
	lenient.ApproveAbove, lenient.UnattendedPerDay, lenient.calls = Unlimited, Unlimited, anyCalls
	lenient.Options.Flags = maps.Clone(g.Options.Flags)
	lenient.Options.Flags[ObservedFlag] = true
	r.Destinations = nil
	d := p.decideBy(&lenient, excludes(r.Resource), c, name, r, now)
	for _, part := range r.Also {
		d = p.strictest(d, p.Observe(c, name, part, now))
	}
	return d
}

// opensAddress reports whether a grant could let a request reach an address that is not public.
func opensAddress(g *Grant, resource string) bool {
	if spec, _ := action.Lookup(g.Action); !spec.URL || g.ID == "" {
		return false
	}
	u, err := origin.Parse(resource)
	_, notAnAddress := origin.Range(u.Host)
	return err != nil || notAnAddress == nil || len(g.Options.Words["addresses"]) > 0
}
