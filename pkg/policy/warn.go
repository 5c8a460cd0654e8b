package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"countersign/internal/interpreter"
	"countersign/pkg/action"
)

// maxWarnings bounds the work of finding lines.
const maxWarnings = 20

// Warnings lists what is valid but probably not meant, each with its file and line.
func (p *Policy) Warnings(now time.Time) []string {
	warnings := []string{}
	for i, g := range p.Grants {
		for _, text := range p.doubts(i, now) {
			if len(warnings) == maxWarnings {
				return append(warnings, "and more")
			}
			warnings = append(warnings, fmt.Sprintf("%s: grant %s %s", p.Where("grant", i), g.ID, text))
		}
	}
	return warnings
}

func (p *Policy) doubts(i int, now time.Time) (doubts []string) {
	g := p.Grants[i]
	spec, _ := action.Lookup(g.Action)
	warn := func(when bool, format string, args ...any) {
		if when {
			doubts = append(doubts, fmt.Sprintf(format, args...))
		}
	}
	standing := p.Subjects[g.Subject].Purpose
	warn(standing != "" && standing != g.Purpose, "is unreachable: the purpose of subject %s is %s", g.Subject, standing)
	if j := slices.IndexFunc(p.Grants[:i], func(earlier *Grant) bool { return earlier.hides(g) }); j >= 0 {
		warn(true, "is unreachable: grant %s comes first and matches all that it does", p.Grants[j].ID)
	}
	warn(g.Expired(now), "has expired, and denies all that it matches")
	warn(spec.Egress && (g.Tool == nil || g.Tool.Destinations != nil) && g.Action != "net.connect" && len(p.Egress) == 0, "is unreachable: no [[egress]] allows any destination")
	warn(g.Currency != "" && g.ApproveAbove > 0 && g.UnattendedPerDay == Unlimited && g.PerDay == Unlimited && g.PerRun == Unlimited,
		"lets many small amounts add up with no person asked: set unattended_per_day or per_day")
	warn(g.ApproveAbove != Unlimited && g.ApproveAbove >= g.MaxAmount, "never asks a person because of an amount: approve_above is not below max_amount")
	if table, _, _ := strings.Cut(string(g.Resources[0]), "/"); g.Action == "record.read" || g.Action == "note.write" {
		warn(!strings.Contains(table, "*") && p.Records[table] == nil, "is unreachable: there is no [records.%s]", table)
	}
	for _, arg := range spec.Args {
		warn(standing == "" && arg.Kind == action.Text && arg.Required && !MatchAny(g.FreeText, arg.Name) && !MatchAny(g.Bounded, arg.Name),
			"takes only a --%s that the task spells out; to let the agent write one, add free_text = [%[1]q]", arg.Name)
	}
	warn(g.Currency != "" && MatchAny(g.Bounded, "amount") && min(g.MaxAmount, g.PerRun, g.PerDay) == Unlimited, "calls its amount bounded, but has no ceiling: set max_amount")
	if g.Action == "process.spawn" {
		for _, r := range g.Resources {
			warn(interpreter.RunsOthers(string(r)) || r.Match("/bin/sh") || r.Match("/usr/bin/sh"),
				"allows a shell, an interpreter or a launcher (%s), which can run any other program in the sandbox: keep its args narrow, or have a person approve", r)
		}
	}
	return doubts
}

// hides reports whether g surely matches every call that later does.
func (g *Grant) hides(later *Grant) bool {
	if !g.rivals(later) || g.Tool.Narrows() || len(g.Except)+len(g.For) > 0 || !coverAll(g.Resources, later.Resources) {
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
