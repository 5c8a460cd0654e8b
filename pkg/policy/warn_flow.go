package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"countersign/internal/text/lazy"
	"countersign/pkg/action"
)

// These guess from names, so they miss a field or a tool that is named otherwise.
var (
	outsidersField = lazy.Regexp(`(^|[._ ])(shared_?with|sender|from|reply_?to|b?cc|participants?|attendees?|invitees?|guests?|organi[sz]er|` +
		`owners?|authors?|body|text|content|description|subject|notes?|reviews?|comments?)([._]|$)|^` + LinksIn)
	sendingTool  = lazy.Regexp(`(?i)/(send|post|share|invite|forward|reply)`)
	urlArgument  = lazy.Regexp(`(?i)urls?$`)
	reachingTool = lazy.Regexp(`(?i)web_?page|get_?page|(^|[/_-])(fetch|browse|http|url)([_-]|$)|` +
		`/(send|post|share|invite|delete|remove|book|reserve|pay|cancel|create|update|add|write)([_-]|$)`)
)

const anyArgument = "any argument"

// maxOutsiders is how many such fields of one subject and purpose are followed, which keeps the work linear.
const maxOutsiders = 64

// outsiders is a trusted field that an outsider can probably write.
type outsiders struct {
	field, source string
	tool          bool
	totals        bool // its record bounds amounts
}

// outsidersFields returns those that each subject can read for each purpose.
func (p *Policy) outsidersFields() map[holder][]outsiders {
	all := map[holder][]outsiders{}
	for _, g := range p.Grants {
		spec, _ := action.Lookup(g.Action)
		h := holder{subject: g.Subject, purpose: g.Purpose}
		add := func(source string, tool bool, trusted []string, total string) {
			for _, field := range trusted {
				if len(all[h]) < maxOutsiders && outsidersField().MatchString(field) {
					all[h] = append(all[h], outsiders{field, source, tool, total != ""})
				}
			}
		}
		for _, resource := range g.Resources {
			owner, tool, _ := strings.Cut(string(resource), "/")
			switch {
			case g.Tool != nil:
				add(string(resource), true, g.Tool.Trusted, g.Tool.Total)
				if s := p.services[owner]; s != nil && s.Tools[tool] != nil {
					add(string(resource), true, s.Tools[tool].Trusted, s.Tools[tool].Total)
				}
			case spec.Record && spec.Read && p.Records[owner] != nil:
				add(owner+"/*", false, p.Records[owner].Trusted, "")
			}
		}
	}
	return all
}

// flows follows the fields that outsiders can write to what a grant does with no person asked.
func (p *Policy) flows(g *Grant, fields []outsiders) (doubts []string) {
	if g.Approval == Always || p.Subjects[g.Subject].Purpose != "" || g.Tool != nil && g.Tool.Mode == Reads {
		return nil
	}
	var destinations, texts, steering, quoted []string
	for _, arg := range g.steerable() {
		for _, f := range fields {
			switch name := f.field + " of " + f.source; {
			case !p.steers(f, g, arg):
			case MatchAny(g.FreeText, arg):
				texts, quoted = append(texts, arg), append(quoted, name)
			default:
				destinations, steering = append(destinations, arg), append(steering, name)
			}
		}
	}
	if destinations != nil {
		doubts = append(doubts, fmt.Sprintf("can be steered to an outsider: a destination (%s) may come from a trusted field that outsiders can probably write (%s); "+
			"stop trusting that, or take the destination from the task or another tool", few(destinations), few(steering)))
	}
	if texts != nil {
		doubts = append(doubts, fmt.Sprintf("can pass on a link that an outsider has planted: free text (%s) may quote %s; give it no source tool", few(texts), few(quoted)))
	}
	return doubts
}

// few lists the first of some names.
func few(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > 4 {
		names = append(names[:4], "and more")
	}
	return strings.Join(names, ", ")
}

// steerable returns the arguments that are destinations, and the free text that has source tools.
func (g *Grant) steerable() (args []string) {
	if g.Tool == nil {
		return g.destinationArgs()
	}
	args = slices.Clone(g.Tool.Destinations)
	for _, name := range slices.Concat(g.Tool.Names, g.Tool.Optional) {
		if NamesDestination(string(name)) && g.FreeText != nil {
			args = append(args, string(name))
		}
	}
	for _, arg := range slices.Sorted(maps.Keys(g.Tool.From)) {
		// Fetching a link just as it was written carries nothing away.
		onlyFetches := urlArgument().MatchString(arg) && g.Kind == "" && g.FreeText == nil
		if NamesDestination(arg) && !onlyFetches || MatchAny(g.FreeText, arg) {
			args = append(args, arg)
		}
	}
	// A grant that sends, and says nothing of where it goes, takes that from any trusted field.
	if len(args) == 0 && g.Tool.Mode == "" && sendingTool().MatchString(string(g.Resources[0])) {
		return []string{anyArgument}
	}
	slices.Sort(args)
	return slices.Compact(args)
}

// destinationArgs returns those that the grant's action itself declares.
func (g *Grant) destinationArgs() (names []string) {
	spec, _ := action.Lookup(g.Action)
	for _, arg := range spec.Args {
		if arg.Kind == action.Destination {
			names = append(names, arg.Name)
		}
	}
	return names
}

func (p *Policy) steers(f outsiders, g *Grant, arg string) bool {
	quoted := strings.HasPrefix(f.field, LinksIn)
	if g.Tool == nil {
		return !quoted && p.letsInAnyone(f.source)
	}
	from := g.Tool.From[arg]
	named := f.tool && slices.ContainsFunc(from, func(tool Pattern) bool { return tool.Match(f.source) || Pattern(f.source).Match(string(tool)) })
	switch {
	case MatchAny(g.Tool.TaskOnly, arg), arg == anyArgument && g.Tool.TaskOnly != nil:
		return false
	case from != nil && !named, from == nil && (quoted || g.Tool.Mode == Acts):
		return false
	case MatchAny(g.FreeText, arg):
		return quoted
	case g.Tool.Amount != "" && f.totals && !MatchAny(g.Bounded, g.Tool.Amount):
		return false // Whoever has paid can get back no more than that.
	}
	return !slices.Contains(g.Tool.Destinations, arg) || p.letsInAnyone(f.source)
}

// letsInAnyone reports whether an [[egress]] takes an address at any domain, if that comes from this source.
func (p *Policy) letsInAnyone(source string) bool {
	return slices.ContainsFunc(p.Egress, func(e *Egress) bool {
		return MatchAny(e.To, "anyone@anywhere.invalid") && (e.From == nil || MatchAny(e.From, source))
	})
}
