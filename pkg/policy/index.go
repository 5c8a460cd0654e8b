package policy

import (
	"iter"
	"slices"
)

// holder is whose grants, for which action.
type holder struct{ subject, purpose, action string }

// grantIndex finds the grants whose resource could match, by the literal prefix
// of their patterns, so that deciding does not slow down as grants are added.
type grantIndex struct {
	grants   []*Grant         // in the file's order
	byPrefix map[string][]int // positions in Policy.Grants, ascending
	lengths  []int            // of the prefixes, distinct
}

func (p *Policy) buildIndex() {
	p.index = map[holder]*grantIndex{}
	for i, g := range p.Grants {
		h := holder{g.Subject, g.Purpose, g.Action}
		if p.index[h] == nil {
			p.index[h] = &grantIndex{byPrefix: map[string][]int{}}
		}
		x := p.index[h]
		x.grants = append(x.grants, g)
		for _, pattern := range g.Resources {
			prefix := pattern.prefix()
			x.byPrefix[prefix] = append(x.byPrefix[prefix], i)
			if !slices.Contains(x.lengths, len(prefix)) {
				x.lengths = append(x.lengths, len(prefix))
			}
		}
	}
}

// grantsFor yields the caller's grants for the action and resource, in the file's order.
func (p *Policy) grantsFor(c Caller, action, resource string) iter.Seq[*Grant] {
	return func(yield func(*Grant) bool) {
		x := p.index[holder{c.Subject, c.Purpose, action}]
		if x == nil {
			return
		}
		found := make([]int, 0, 16)
		for _, n := range x.lengths {
			if n <= len(resource) {
				found = append(found, x.byPrefix[resource[:n]]...)
			}
		}
		slices.Sort(found)
		for _, i := range found {
			g := p.Grants[i]
			if !MatchAny(g.Resources, resource) || MatchAny(g.Except, resource) || !g.Serves(c.For) {
				continue
			}
			if !yield(g) {
				return
			}
		}
	}
}

// Serves reports whether the grant is for this principal. One that names any is never for a run without one.
func (g *Grant) Serves(who Principal) bool {
	for name, allowed := range g.For {
		if part := who.part(name); part == "" || !MatchAny(allowed, part) {
			return false
		}
	}
	return true
}
