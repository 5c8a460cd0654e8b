package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"countersign/pkg/action"
)

// risks lists the shapes of one grant that let a misled agent reach outside with no person asked.
func (p *Policy) risks(g *Grant, open bool, held *Grant) (doubts []string) {
	warn := func(when bool, format string, args ...any) {
		if when {
			doubts = append(doubts, fmt.Sprintf(format, args...))
		}
	}
	if g.Approval == Always {
		return nil
	}
	counted := min(g.calls.perDay, g.calls.perRun, g.calls.unattended) != Unlimited
	untraced := func(arg string) bool { return p.Subjects[g.Subject].Purpose != "" || MatchAny(g.Bounded, arg) }
	sends := g.destinationArgs() != nil || g.Tool != nil && slices.ContainsFunc(g.Tool.Destinations, untraced)
	warn(sends && open, "sends with no person asked, and an [[egress]] allows any address; narrow its to, or give it a from")

	if g.Options.Patterns["methods"] != nil && !counted {
		secret, at := p.secretWrittenWith(g)
		warn(secret != "", "can write to %s with secret %s, as often as it likes and with no person asked; ask for approval, or set calls_per_day", at, secret)
	}
	if held != nil && !g.Options.Flags["ask"] {
		warn(slices.Contains(g.Options.Patterns["commands"], "**") && MatchAny(g.Resources, "Bash/sh"),
			"allows every command, so what grant %s holds can run by another spelling, or from a script; list the commands, or set ask = true", held.ID)
	}
	if g.Tool == nil {
		return doubts
	}
	warn(g.Tool.Mode == Reads && reachingTool().MatchString(string(g.Resources[0])),
		"is under read, so it always runs, but by its name it changes something or sends its arguments out, as fetching a URL does; put it under act")
	for _, arg := range g.Bounded {
		warn(g.Tool.Mode == Acts && NamesDestination(string(arg)) && !slices.Contains(g.Tool.Destinations, string(arg)),
			`takes any %s, which by its name is a destination; name its source tool, or list it under destinations`, arg)
	}
	return doubts
}

// secretWrittenWith returns a secret that a grant of net.connect can send in a request that changes something, and its origin.
func (p *Policy) secretWrittenWith(g *Grant) (secret, at string) {
	if !slices.ContainsFunc([]string{"POST", "PUT", "PATCH", "DELETE"}, func(method string) bool { return MatchAny(g.Options.Patterns["methods"], method) }) {
		return "", ""
	}
	who := Caller{Subject: g.Subject, Purpose: g.Purpose}
	if !p.Grantable(who, action.UseSecret) {
		return "", ""
	}
	for _, name := range slices.Sorted(maps.Keys(p.Secrets)) {
		for _, origin := range p.Secrets[name].Origins {
			reaches := slices.ContainsFunc(g.Resources, func(r Pattern) bool { return strings.HasPrefix(string(r), origin+"/") || r.Match(origin+"/") })
			if use := p.Match(who, action.UseSecret, action.Resolved{Resource: name}); reaches && use != nil && use.Approval != Always {
				return name, origin
			}
		}
	}
	return "", ""
}
