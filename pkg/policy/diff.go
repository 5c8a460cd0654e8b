package policy

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"countersign/internal/tomlfile"
)

// Change is one difference between two policies.
type Change struct {
	Text    string `json:"text"`
	Narrows bool   `json:"narrows"` // it surely permits nothing new; false also when that is only likely
}

// section is one table of the source. Differences are found in its values as
// written, so a key that is missing from bounds can only count as widening.
type section struct {
	kind, name string
	values     map[string]any
	bounds     bounds
}

// bounds holds, for the keys on the closed list, the value in force, such that lower is narrower.
type bounds map[string]int64

func (c Ceilings) bounds() bounds {
	b := bounds{"max_amount": c.MaxAmount, "per_day": c.PerDay, "per_run": c.PerRun}
	maps.Copy(b, c.Options.Ceilings)
	return b
}

func (p parser) section(kind, name string, t *tomlfile.Table, b bounds) {
	title := strings.TrimSpace(kind + " " + name)
	for p.sections[title] != nil {
		title += " (again)"
	}
	p.sections[title] = &section{kind, name, t.Values(), b}
	p.titles = append(p.titles, title)
}

// Diff says in words how next differs from p.
func (p *Policy) Diff(next *Policy) (changes []Change) {
	for _, title := range p.titles {
		old, now := p.sections[title], next.sections[title]
		if now == nil {
			changes = append(changes, Change{"removes " + title, p.safeToRemove(old, next)})
			continue
		}
		keys := maps.Clone(old.values)
		maps.Copy(keys, now.values)
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if from, to := old.values[key], now.values[key]; !reflect.DeepEqual(from, to) {
				text := fmt.Sprintf("%s: %s changes from %s to %s", title, key, show(from), show(to))
				changes = append(changes, Change{text, narrows(old, now, key)})
			}
		}
	}
	for _, title := range next.titles {
		if s := next.sections[title]; p.sections[title] == nil {
			changes = append(changes, Change{"adds " + title + ": " + show(s.values), s.kind == "limit"})
		}
	}
	if !slices.Equal(p.grantOrder(next), next.grantOrder(p)) {
		changes = append(changes, Change{Text: "reorders the grants, of which the first that matches decides"})
	}
	return changes
}

func narrows(old, now *section, key string) bool {
	if old.kind == "grant" && key == "approvers" {
		before := list(old.values[key])
		return !slices.ContainsFunc(list(now.values[key]), func(name any) bool { return !slices.Contains(before, name) })
	}
	// One key can move another's default, as quorum_above does quorum's.
	for other, bound := range now.bounds {
		if bound > old.bounds[other] && (other == key || reflect.DeepEqual(old.values[other], now.values[other])) {
			return false
		}
	}
	_, listed := old.bounds[key]
	return listed
}

// list returns the items of a value that may be one string without brackets.
func list(value any) []any {
	if one, ok := value.(string); ok {
		return []any{one}
	}
	items, _ := value.([]any)
	return items
}

func (p *Policy) safeToRemove(s *section, next *Policy) bool {
	if s.kind != "grant" {
		return s.kind == "subject" || s.kind == "launcher" || s.kind == "egress"
	}
	// Removing a grant hands its calls to those behind it, which may be wider.
	i := slices.IndexFunc(p.Grants, func(g *Grant) bool { return g.ID == s.name })
	return !slices.ContainsFunc(p.Grants[i+1:], func(later *Grant) bool {
		return next.sections["grant "+later.ID] != nil && p.Grants[i].rivals(later)
	})
}

// rivals reports whether two grants are for the same caller, action and currency.
func (g *Grant) rivals(other *Grant) bool {
	return g.Subject == other.Subject && g.Purpose == other.Purpose && g.Action == other.Action && g.Currency == other.Currency
}

// grantOrder returns the ids of the grants that other has too.
func (p *Policy) grantOrder(other *Policy) (ids []string) {
	for _, g := range p.Grants {
		if other.sections["grant "+g.ID] != nil {
			ids = append(ids, g.ID)
		}
	}
	return ids
}

func show(value any) string {
	var parts []string
	switch value := value.(type) {
	case nil:
		return "unset"
	case string:
		return fmt.Sprintf("%q", value)
	case time.Time:
		return value.Format(time.RFC3339)
	case []any:
		for _, item := range value {
			parts = append(parts, show(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, key+" = "+show(value[key]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return fmt.Sprint(value)
}
