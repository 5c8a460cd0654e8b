package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"countersign/internal/text/origin"
	"countersign/pkg/action"
)

// remainder is what stays of a policy in the next one. Removing a table is not
// always a narrowing, because it can bring what stays into play.
type remainder struct {
	old              *Policy
	last             map[rivals]int // the position of the last grant that stays
	tools            map[toolKey]staying
	approverAccounts map[string]bool
	approverUIDs     map[uint32]bool
	observes         bool // some subject is observed
	releasesToURL    bool // an action on URLs is granted, and some egress releases a field
}

// rivals names the grants among which the first that matches a call decides it.
type rivals struct {
	holder
	currency string
}

// A tool's call has no currency until a grant has matched it, so its grants are rivals whatever theirs.
func rivalsOf(g *Grant) rivals {
	r := rivals{holder{g.Subject, g.Purpose, g.Action}, g.Currency}
	if g.Tool != nil {
		r.currency = ""
	}
	return r
}

// toolKey finds patterns of tools by their literal text.
type toolKey struct {
	rivals
	relation relation
	text     string
}

// relation is how a toolKey's text relates to the patterns that it finds.
type relation int

const (
	spelt      relation = iota // the pattern is the text, with no star
	beforeStar                 // it is all that comes before the first star
	begins                     // the pattern begins with it
)

// staying sums up the grants that stay under one toolKey.
type staying struct {
	last      int    // position
	arguments string // those that every one of them names, if they agree
	mixed     bool   // they do not
}

func (p *Policy) remainderIn(next *Policy) *remainder {
	r := &remainder{
		old: p, last: map[rivals]int{}, tools: map[toolKey]staying{},
		approverAccounts: map[string]bool{}, approverUIDs: map[uint32]bool{},
	}
	connects := false
	for i, g := range p.Grants {
		if next.sections["grant "+g.ID] == nil {
			continue
		}
		spec, _ := action.Lookup(g.Action)
		connects = connects || spec.URL
		r.last[rivalsOf(g)] = i
		if g.Tool != nil {
			r.addTools(g, i)
		}
	}
	for _, a := range next.Approvers {
		r.approverAccounts[a.Account] = a.Account != ""
		r.approverUIDs[a.UID] = a.UID != NoAccount
	}
	for _, s := range next.Subjects {
		r.observes = r.observes || !s.ObserveUntil.IsZero()
	}
	r.releasesToURL = connects && slices.ContainsFunc(next.Egress, func(e *Egress) bool { return len(e.Release) > 0 })
	return r
}

func (r *remainder) addTools(g *Grant, position int) {
	arguments := g.Tool.namedArguments()
	add := func(how relation, text string) {
		key := toolKey{rivalsOf(g), how, text}
		before, seen := r.tools[key]
		r.tools[key] = staying{position, arguments, before.mixed || seen && before.arguments != arguments}
	}
	for _, pattern := range g.Resources {
		prefix := pattern.prefix()
		if prefix == string(pattern) {
			add(spelt, prefix)
		} else {
			add(beforeStar, prefix)
		}
		for n := range len(prefix) + 1 {
			add(begins, prefix[:n])
		}
	}
}

// canSpare reports whether removing a table of the old policy surely permits nothing new.
func (r *remainder) canSpare(s *section) bool {
	switch s.kind {
	case "grant":
		// Another grant would stand in for it, with none of its ceilings.
		// guard "narrowing: a grant stands in for an observed subject"
		return !r.observes && r.canSpareGrant(s.position)
	case "egress":
		return !r.releasesToURL || !slices.ContainsFunc(r.old.Egress[s.position].To, withholdsHandles)
	case "subject":
		// An approver on an agent's account gets a code only along with the request's description.
		subject := r.old.Subjects[s.name]
		// guard "narrowing: a subject with an approver's account"
		return !r.approverAccounts[subject.Account] && !r.approverUIDs[subject.UID]
	case "launcher":
		// guard "narrowing: a launcher that verifies users"
		return r.old.Launchers[s.name].Users == nil // Without it, others could assert its provider's users.
	}
	return false
}

// canSpareGrant reports whether the grant's calls are denied without it, and not handed to a later one.
func (r *remainder) canSpareGrant(position int) bool {
	g := r.old.Grants[position]
	if g.Tool == nil {
		// Resources are not compared, since one program goes by several names.
		last, found := r.last[rivalsOf(g)]
		return !found || last < position
	}
	// A call is refused for misspelling an argument that any grant for its tool
	// names, so an earlier grant gains calls too, unless it names the same ones.
	arguments := g.Tool.namedArguments()
	for _, key := range overlapping(g) {
		others, found := r.tools[key]
		// guard "narrowing: a later tool grant in any currency counts"
		if found && others.last > position {
			return false
		}
		// guard "narrowing: a removed grant's arguments count"
		if found && arguments != "" && (others.mixed || others.arguments != arguments) {
			return false
		}
	}
	return true
}

// overlapping returns the keys of all patterns that could match one of g's tools.
func overlapping(g *Grant) (keys []toolKey) {
	among := rivalsOf(g)
	for _, pattern := range g.Resources {
		prefix := pattern.prefix()
		if prefix == string(pattern) {
			keys = append(keys, toolKey{among, spelt, prefix})
		} else {
			keys = append(keys, toolKey{among, begins, prefix})
		}
		for n := range len(prefix) + 1 {
			keys = append(keys, toolKey{among, beforeStar, prefix[:n]})
		}
	}
	return keys
}

// namedArguments returns the arguments that the grant names exactly, in one comparable form, or "" if there are none.
func (t *Tool) namedArguments() string {
	read, sourced := slices.Compact(slices.Sorted(slices.Values(t.Paths()))), slices.Sorted(maps.Keys(t.From))
	if len(read)+len(sourced) == 0 {
		return ""
	}
	return fmt.Sprintf("%q %q", read, sourced)
}

// withholdsHandles reports whether an egress pattern could match an origin with a star that is
// not confined to one host. net.connect releases no handle to such an origin, whoever else lists it.
func withholdsHandles(to Pattern) bool {
	text := string(to)
	couldMatch := !strings.Contains(text, "@") && (strings.Contains(text, "/") || strings.Contains(text, "**"))
	// guard "narrowing: an egress that withholds handles"
	return couldMatch && !origin.SafeWildcards(text)
}
