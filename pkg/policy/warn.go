package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"countersign/pkg/action"
)

const (
	maxWarnings = 20
	// maxAlike is how many grants of one prefix each later grant is compared with, which keeps the work linear.
	maxAlike = 64
)

// Warnings lists what is valid but probably not meant, each with its file and line.
func (p *Policy) Warnings(now time.Time) []string {
	warnings := []string{}
	earlier, fields, open := hiders{}, p.outsidersFields(), p.letsInAnyone("")
	held := map[holder]*Grant{} // the first grant of commands that asks anyone
	for i, g := range p.Grants {
		hider := earlier.first(p.Grants, g)
		earlier.add(g, i)
		h := holder{subject: g.Subject, purpose: g.Purpose}
		doubts := slices.Concat(p.doubts(g, hider, now), p.flows(g, fields[h]), p.risks(g, open, held[h]))
		if held[h] == nil && g.Options.Patterns["commands"] != nil && (g.Approval != Never || g.Options.Flags["ask"]) {
			held[h] = g
		}
		for _, text := range doubts {
			if len(warnings) == maxWarnings {
				return append(warnings, "and more")
			}
			warnings = append(warnings, fmt.Sprintf("%s: grant %s %s", g.Where(), g.ID, text))
		}
	}
	return warnings
}

func (p *Policy) doubts(g, hider *Grant, now time.Time) (doubts []string) {
	spec, _ := action.Lookup(g.Action)
	warn := func(when bool, format string, args ...any) {
		if when {
			doubts = append(doubts, fmt.Sprintf(format, args...))
		}
	}
	standing := p.Subjects[g.Subject].Purpose
	warn(standing != "" && standing != g.Purpose, "is unreachable: the purpose of subject %s is %s", g.Subject, standing)
	if hider != nil {
		warn(true, "is unreachable: grant %s comes first and matches all that it does", hider.ID)
	}
	warn(g.Expired(now), "has expired, and denies all that it matches")
	warn(spec.Egress && (g.Tool == nil || g.Tool.Destinations != nil) && !spec.URL && len(p.Egress) == 0, "is unreachable: no [[egress]] allows any destination")
	warn(g.Currency != "" && g.ApproveAbove > 0 && g.UnattendedPerDay == Unlimited && g.PerDay == Unlimited && g.PerRun == Unlimited,
		"lets many small amounts add up with no person asked: set unattended_per_day or per_day")
	warn(g.ApproveAbove != Unlimited && g.ApproveAbove >= g.MaxAmount, "never asks a person because of an amount: approve_above is not below max_amount")
	if table, _, _ := strings.Cut(string(g.Resources[0]), "/"); spec.Record {
		warn(!strings.Contains(table, "*") && p.Records[table] == nil, "is unreachable: there is no [records.%s]", table)
	}
	for _, arg := range spec.Args {
		warn(standing == "" && arg.Kind == action.Text && arg.Required && !MatchAny(g.FreeText, arg.Name) && !MatchAny(g.Bounded, arg.Name),
			"takes only a --%s that the task spells out; to let the agent write one, add free_text = [%[1]q]", arg.Name)
	}
	amount := "amount"
	if g.Tool != nil {
		amount = g.Tool.Amount
	}
	warn(g.Currency != "" && MatchAny(g.Bounded, amount) && min(g.MaxAmount, g.PerRun, g.PerDay) == Unlimited, "calls its amount bounded, but has no ceiling: set max_amount")
	if spec.DoubtResource != nil {
		for _, r := range g.Resources {
			warning := spec.DoubtResource(string(r), r.Match)
			warn(warning != "", "%s", warning)
		}
	}
	return doubts
}

// hiders holds the positions of grants that could hide a later one, by the literal prefix of their resources.
type hiders map[rivals]map[string][]int

func (h hiders) add(g *Grant, position int) {
	if g.Tool.Narrows() || len(g.Except)+len(g.For) > 0 {
		return
	}
	key := rivalsOf(g)
	if h[key] == nil {
		h[key] = map[string][]int{}
	}
	for _, pattern := range g.Resources {
		if alike := h[key][pattern.prefix()]; len(alike) < maxAlike {
			h[key][pattern.prefix()] = append(alike, position)
		}
	}
}

// first returns the earliest grant that hides g, or nil.
func (h hiders) first(grants []*Grant, g *Grant) *Grant {
	byPrefix, prefix := h[rivalsOf(g)], g.Resources[0].prefix()
	var candidates []int
	for n := range len(prefix) + 1 {
		candidates = append(candidates, byPrefix[prefix[:n]]...)
	}
	slices.Sort(candidates)
	for _, i := range slices.Compact(candidates) {
		if grants[i].Currency == g.Currency && grants[i].covers(g) {
			return grants[i]
		}
	}
	return nil
}

// covers reports whether g's patterns surely match all that later's do.
func (g *Grant) covers(later *Grant) bool {
	if !coverAll(g.Resources, later.Resources) {
		return false
	}
	for name, patterns := range later.Options.Patterns {
		if !coverAll(g.Options.Patterns[name], patterns) {
			return false
		}
	}
	return true
}

// coverAll treats a later pattern's * as a character that only a star can match,
// and its ** as a run with a slash in it, which only ** can.
func coverAll(earlier, later []Pattern) bool {
	return !slices.ContainsFunc(later, func(p Pattern) bool {
		return !MatchAny(earlier, string(p)) || !MatchAny(earlier, strings.ReplaceAll(string(p), "**", "*/*"))
	})
}
