package policy

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"countersign/internal/text/tomlfile"
	"countersign/pkg/action"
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
	table      *tomlfile.Table
	values     map[string]any
	bounds     bounds
	position   int // of a grant in Grants, or of an egress in Egress
}

// bounds holds, for the keys on the closed list, the value in force, such that lower is narrower.
type bounds map[string]int64

func (c Ceilings) bounds() bounds {
	b := bounds{"max_amount": c.MaxAmount, "per_day": c.PerDay, "per_run": c.PerRun}
	b["calls_per_day"], b["calls_per_run"], b["unattended_calls_per_day"] = c.calls.perDay, c.calls.perRun, c.calls.unattended
	maps.Copy(b, c.Options.Ceilings)
	return b
}

func (p parser) section(kind, name string, t *tomlfile.Table, b bounds) *section {
	first := strings.TrimSpace(kind + " " + name)
	title := first
	for p.sections[title] != nil {
		p.repeats[first]++
		title = fmt.Sprintf("%s (number %d)", first, 1+p.repeats[first])
	}
	s := &section{kind: kind, name: name, table: t, values: t.Values(), bounds: b}
	p.sections[title] = s
	p.titles = append(p.titles, title)
	return s
}

// Diff says in words how next differs from p.
func (p *Policy) Diff(next *Policy) (changes []Change) {
	left := p.remainderIn(next)
	for _, title := range p.titles {
		old, now := p.sections[title], next.sections[title]
		if now == nil {
			changes = append(changes, Change{"removes " + title, left.canSpare(old)})
			continue
		}
		keys := maps.Clone(old.values)
		maps.Copy(keys, now.values)
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if from, to := old.values[key], now.values[key]; !reflect.DeepEqual(from, to) {
				text := fmt.Sprintf("%s: %s changes from %s to %s", title, key, show(from), show(to))
				changes = append(changes, Change{text, p.narrows(old, now, key)})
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

func (p *Policy) narrows(old, now *section, key string) bool {
	if old.kind == "grant" && key == "approvers" {
		return p.fewerApprovers(p.Grants[old.position], list(now.values[key]))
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

// fewerApprovers reports whether giving g these approvers lets nobody approve who could not before.
func (p *Policy) fewerApprovers(g *Grant, names []any) bool {
	// A call with a secret takes an approver whom both grants list, but any of the secret's if its own lists none.
	usesSecrets := p.Grantable(Caller{Subject: g.Subject, Purpose: g.Purpose}, action.UseSecret) && g.Action != action.UseSecret
	// guard "narrowing: no approvers means a secret's"
	if len(names) == 0 && len(g.Approvers) > 0 && usesSecrets {
		return false
	}
	return !slices.ContainsFunc(names, func(name any) bool { return !slices.Contains(g.Approvers, fmt.Sprint(name)) })
}

// list returns the items of a value that may be one string without brackets.
func list(value any) []any {
	if one, ok := value.(string); ok {
		return []any{one}
	}
	items, _ := value.([]any)
	return items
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
