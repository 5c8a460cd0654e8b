package hook

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/internal/text/shell"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

const (
	// unknown stands among a grant's commands for what is not known of one. Only ** matches it.
	unknown = "\n/\n"
	// maxCommand bounds the work of matching patterns. Of a longer command only the start is known.
	maxCommand = 8 << 10
)

// script always has the attribute, so a grant that lists no commands, such as one meant for paths, does not match it.
var script = command("Bash", unknown)

func command(resource, text string) action.Resolved {
	return action.Resolved{Resource: resource, Attributes: map[string][]string{"commands": {text}}}
}

// line is the parts of one command line, as they are named.
type line struct {
	gate    effect.Gate
	cwd     string
	targets []string // where the redirections that are still to come lead, as the host has found

	names []action.Resolved
	words []string // for a summary
	keep  bool     // a grant has the line logged
	vague bool     // some part is a script
}

// nameLine names each command and redirection of a shell tool's line.
func nameLine(plan *request.Plan, job effect.Job, in input) error {
	text, _ := in.text("command")
	parts, err := shell.Parse(text)
	if err != nil {
		plan.Resource = script.Resource
		return effect.Refuse(reasons.TooLarge, "%v", err)
	}
	// PowerShell is another language. What looks like a command in it is judged, but nothing is sure.
	if !onlyRunsCommand(in) || job.Call.Args.Get("tool") == "PowerShell" {
		parts = append(parts, shell.Part{})
	}
	l := line{gate: job.Gate, cwd: job.Call.Args.Get("cwd")}
	if targets := job.Call.Args["path"]; len(targets) == len(shell.Files(parts)) {
		l.targets = targets
	}
	for _, part := range parts {
		l.add(part, nil)
	}

	plan.Resolved = l.names[0]
	if len(l.names) > 1 {
		plan.Also = l.names[1:]
	}
	plan.Summary = "let the host run: " + strings.Join(l.words, "; ")
	if l.vague {
		plan.Summary = fmt.Sprintf("let the host run a shell script of %d bytes, which is not shown here", len(text))
	}
	if l.keep {
		plan.Logged = action.Args{"command": {display.Cut(text, maxSummary)}}
	}
	return nil
}

// add names a part. outer is the grant of the command that the part is within, or nil for a part of the line itself.
func (l *line) add(part shell.Part, outer *effect.Match) {
	spellings, words := l.spell(part)
	grant, name := effect.Earliest(l.gate, spellings...)
	// A grant that names a launcher, such as "timeout **", covers what that runs. One that is wider does not.
	if outer != nil && !reaches(outer, name) {
		grant = outer
	} else if !slices.ContainsFunc(l.names, func(other action.Resolved) bool { return same(other, name) }) {
		l.names = append(l.names, name)
		l.keep = l.keep || grant != nil && grant.Options.Flags["keep_commands"]
	}
	if outer == nil {
		l.words, l.vague = append(l.words, words), l.vague || words == ""
	}
	if len(words) > maxCommand {
		l.add(shell.Part{}, outer)
	}
	for _, inner := range part.Inner {
		l.add(inner, cmp.Or(grant, &effect.Match{}))
	}
}

func same(a, b action.Resolved) bool {
	return a.Resource == b.Resource && slices.Equal(a.Attributes["commands"], b.Attributes["commands"])
}

// reaches reports whether a grant's patterns take in a name, whatever it excepts.
func reaches(g *effect.Match, name action.Resolved) bool {
	return policy.MatchAny(g.Resources, name.Resource) &&
		!slices.ContainsFunc(name.Attributes["commands"], func(text string) bool { return !policy.MatchAny(g.Options.Patterns["commands"], text) })
}

// number is a word that is a number, or an option that ends in one.
var number = regexp.MustCompile(`^(-[a-zA-Z]?|--[a-z-]+=)?\d+$`)

// spell returns the names by which a grant can know a part, and its words for a person, which are "" for a script.
func (l *line) spell(part shell.Part) (names []action.Resolved, words string) {
	switch {
	case part.File != "":
		return l.spellFile(part)
	case part.Words == nil:
		return []action.Resolved{script}, ""
	}
	words = shell.Join(part.Words)
	resource := "Bash/" + part.Words[0]
	if part.More || len(words) > maxCommand {
		return []action.Resolved{command(resource, words[:min(len(words), maxCommand)]+" "+unknown)}, words
	}
	counted := make([]string, len(part.Words))
	for i, word := range part.Words {
		counted[i] = shell.Join([]string{word})
		if m := number.FindStringSubmatch(word); m != nil {
			counted[i] = m[1] + "#"
		}
	}
	return []action.Resolved{command(resource, words), command(resource, strings.Join(counted, " "))}, words
}

func (l *line) spellFile(part shell.Part) (names []action.Resolved, words string) {
	var target string
	switch {
	case len(l.targets) > 0:
		target, l.targets = l.targets[0], l.targets[1:]
	case path.IsAbs(part.File):
		target = path.Clean(part.File)
	case path.IsAbs(l.cwd) && !strings.HasPrefix(part.File, "~/"):
		target = path.Join(l.cwd, part.File)
	default:
		return []action.Resolved{script}, ""
	}
	if part.Write {
		return []action.Resolved{{Resource: "Write" + target}}, "write " + target
	}
	return []action.Resolved{{Resource: "Read" + target}}, "read " + target
}

// harmless are the options of the hosts' shell tools that do not change what a command can do.
var harmless = []string{"command", "description", "timeout", "timeout_ms", "run_in_background", "is_background", "persistent", "delay_ms", "dir_path"}

// onlyRunsCommand reports whether the input has no option that does more, such as to leave the host's sandbox.
func onlyRunsCommand(in input) bool {
	for name, value := range in {
		if !slices.Contains(harmless, name) && string(value) != "false" {
			return false
		}
	}
	return true
}
