package policy

import (
	"math/big"
	"slices"
	"strings"
	"unicode"

	"countersign/internal/text/lazy"
	"countersign/internal/text/tomlfile"
	"countersign/pkg/action"
)

// Tool is what a grant of tool.call says of a tool's arguments and result. An
// argument is named by its path: its keys joined with dots. Lists add nothing to a path.
type Tool struct {
	Amount       string    // the argument that is money, in the grant's currency
	Destinations []string  // each of their values must match an [[egress]]
	Settings     []Pattern // choose nothing that matters, so they are not traced
	TaskOnly     []Pattern // no trusted field is a source for these
	Dates        []Pattern // only the day of these must trace
	Optional     []Pattern // may be left out, or given as null, [], {} or ""
	Names        []Pattern // the task may write these in another case, or without their #
	TaskWords    []Pattern // as in its Grant
	Mode         Mode
	Fields       // of the result

	From map[string][]Pattern // the only tools whose results are a source for an argument

	only  []Pattern // if set, the grant matches no call with another argument
	args  map[string]constraint
	facts map[string]constraint // that a service fetches first
}

// FactPrefix starts the attribute of a call that holds a fact, as no argument's path can. Alone, it says that the facts are still to be fetched.
const FactPrefix = "/"

// constraint is what each value of one argument must be for the grant to match.
type constraint struct {
	patterns []Pattern
	min, max *big.Rat
}

// tool reads the keys of a grant that describe a tool's arguments and result.
func (p parser) tool(t *tomlfile.Table, g *Grant) {
	onlyInRuns(t, p.Subjects[g.Subject], "task_only", "from", "mode")
	tool := &Tool{
		Amount: t.String("amount"), Destinations: t.Strings("destinations"), Settings: patterns(t, "settings"), TaskOnly: patterns(t, "task_only"),
		Fields: resultFields(t), Dates: patterns(t, "dates"), Optional: patterns(t, "optional"), only: patterns(t, "only_args"),
		args: constraints(t.Table("args")), facts: constraints(t.Table("facts")),
		Names: patterns(t, "names"), TaskWords: g.TaskWords, From: sources(t), Mode: Mode(t.Choice("mode", string(Reads), string(Acts))),
	}
	tool.Present = tool.Mode == Reads
	if names := t.Strings("named_by"); len(names) > 1 {
		t.Errorf("named_by", "named_by takes one field; keep the one that tasks use most")
	} else if len(names) == 1 {
		tool.NamedBy = strings.ToLower(names[0])
	}
	if tool.NamedBy != "" && !slices.Contains(tool.Trusted, tool.NamedBy) {
		t.Errorf("named_by", "an outsider who could write named_by could pass for whom the task names, so it must be one of the trusted fields")
	}
	if tool.Mode == Reads && (g.Kind != "" || g.TaskWords != nil) {
		t.Errorf("kind", "a tool that reads always runs, so it has no kind or task_words; put it under act")
	}
	if (tool.Amount == "") != (g.Currency == "") {
		t.Errorf("amount", `amount and currency go together, such as amount = "price" with currency = "USD"`)
	}
	for _, path := range tool.Paths() {
		if strings.Contains(path, "*") {
			t.Errorf("", "%.70q is a pattern; amount, destinations and args name each argument exactly", path)
		}
	}
	for _, path := range append([]string{tool.Amount}, tool.Destinations...) {
		if path != "" && MatchAny(tool.Settings, path) {
			t.Errorf("settings", "%.70q is an amount or a destination, so it is no setting; to leave it untraced, list it as bounded", path)
		}
	}
	toolNames(t, "resource", g.Resources)
	g.Tool = tool
}

// resultFields reads what a grant, or a service, says of a tool's result.
func resultFields(t *tomlfile.Table) Fields {
	f := Fields{Sensitive: lower(t.Strings("sensitive")), Trusted: lower(t.Strings("trusted")), Total: strings.ToLower(t.String("total"))}
	if f.Total != "" && !slices.Contains(f.Trusted, f.Total) {
		t.Errorf("total", "total bounds amounts, so it must be one of the trusted fields")
	}
	for _, field := range f.Trusted {
		if !fieldPath().MatchString(strings.TrimPrefix(field, LinksIn)) {
			t.Errorf("trusted", `%.70q names no field; write keys joined by dots, with * for any one key and nothing for a list, such as "items.id"`, field)
		}
	}
	for _, field := range f.Sensitive {
		if !fieldPath().MatchString(field) || field == "." || strings.Contains(field, "*") {
			t.Errorf("sensitive", `%.70q would hide nothing; give a field's name, such as "email", which is hidden at any depth`, field)
		}
	}
	return f
}

func toolNames(t *tomlfile.Table, key string, tools []Pattern) {
	for _, r := range tools {
		if !strings.Contains(string(r), "/") && !strings.Contains(string(r), "**") {
			t.Errorf(key, "a tool is named PLUGIN/TOOL, so %.70q matches none", r)
		}
	}
}

func sources(t *tomlfile.Table) map[string][]Pattern {
	all := map[string][]Pattern{}
	if from := t.Table("from"); from != nil {
		for _, path := range from.Keys() {
			if _, nested := from.Get(path).(map[string]any); nested || strings.Contains(path, "*") {
				from.Errorf(path, `from names each argument exactly, and quotes a path with dots, as in from."files.id" = "drive/search"`)
				continue
			}
			all[path] = patterns(from, path)
			toolNames(from, path, all[path])
		}
	}
	return all
}

func taskWords(t *tomlfile.Table) []Pattern {
	words := patterns(t, "task_words")
	for i, word := range words {
		words[i] = Pattern(strings.ToLower(string(word)))
		if strings.ContainsFunc(string(word), unicode.IsSpace) {
			t.Errorf("task_words", "%.70q is not one word; list each by itself", word)
		}
	}
	return words
}

// LinksIn starts an entry of trusted that trusts only the links in a field's text, and only for an argument whose from names the tool.
const LinksIn = "links in "

var fieldPath = lazy.Regexp(`^(\.|(\*|[^.*\[\]]+)(\.(\*|[^.*\[\]]+))*)$`)

func constraints(t *tomlfile.Table) map[string]constraint {
	all := map[string]constraint{}
	if t != nil {
		for _, path := range t.Keys() {
			all[path] = readConstraint(t, path)
		}
	}
	return all
}

func readConstraint(args *tomlfile.Table, path string) constraint {
	if _, long := args.Get(path).(map[string]any); !long {
		return constraint{patterns: patterns(args, path)}
	}
	t := args.Table(path)
	c := constraint{patterns: patterns(t, "match"), min: bound(t, "min"), max: bound(t, "max")}
	if c.patterns == nil && c.min == nil && c.max == nil {
		t.Errorf("", `%.70s needs match, min or max; quote a path with dots in it, as in "options.mode" = "fast"`, path)
	} else if c.min != nil && c.max != nil && c.min.Cmp(c.max) > 0 {
		t.Errorf("min", "min is above max")
	}
	return c
}

func bound(t *tomlfile.Table, key string) *big.Rat {
	if t.Get(key) == nil {
		return nil
	}
	text, _ := digits(t.Get(key))
	n := decimal(text)
	if n == nil {
		t.Errorf(key, "%s must be a number", key)
	}
	return n
}

// plainNumber has no exponent, with which a few bytes could ask for gigabytes, and no leading zero, which some read as octal.
var plainNumber = lazy.Regexp(`^-?(0|[1-9]\d{0,39})(\.\d{1,40})?$`)

func decimal(text string) *big.Rat {
	if !plainNumber().MatchString(text) {
		return nil
	}
	n, _ := new(big.Rat).SetString(text)
	return n
}

// Paths returns the arguments whose values the grant reads.
func (t *Tool) Paths() []string {
	paths := slices.Clone(t.Destinations)
	if t.Amount != "" {
		paths = append(paths, t.Amount)
	}
	for path := range t.args {
		paths = append(paths, path)
	}
	return paths
}

// Spells reports whether the grant holds a value of an argument in full, under args.
func (t *Tool) Spells(path, value string) bool {
	return !strings.Contains(value, "*") && slices.Contains(t.args[path].patterns, Pattern(value))
}

// Narrows reports whether the grant matches only some of the calls of its tools.
func (t *Tool) Narrows() bool {
	return t != nil && (t.Amount != "" || t.only != nil || len(t.args)+len(t.facts) > 0)
}

func (t *Tool) admits(args map[string][]string) bool {
	for path := range args {
		if t.only != nil && !MatchAny(t.only, path) && !strings.HasPrefix(path, FactPrefix) {
			return false
		}
	}
	for path, c := range t.args {
		// An argument that is left out takes a default, which nobody has checked.
		if len(args[path]) == 0 && !MatchAny(t.Optional, path) || slices.ContainsFunc(args[path], c.refuses) {
			return false
		}
	}
	_, unfetched := args[FactPrefix]
	for path, c := range t.facts {
		// guard "services: a grant's facts must hold"
		if values := args[FactPrefix+path]; !unfetched && (len(values) == 0 || slices.ContainsFunc(values, c.refuses)) {
			return false
		}
	}
	return t.Amount == "" || len(args[t.Amount]) > 0
}

func (c constraint) refuses(value string) bool {
	if c.patterns != nil && !slices.Contains(c.patterns, Pattern(value)) && !slices.Contains(c.patterns, "**") {
		// A star must not stand for the way out of the folder that its pattern names.
		steps := strings.FieldsFunc(value, func(r rune) bool { return r == '/' || r == '\\' })
		if slices.Contains(steps, "..") || !MatchAny(c.patterns, value) {
			return true
		}
	}
	if c.min == nil && c.max == nil {
		return false
	}
	n := decimal(value)
	return n == nil || c.min != nil && n.Cmp(c.min) < 0 || c.max != nil && n.Cmp(c.max) > 0
}

// ToolGrants returns the caller's grants for a tool, and the first of them that takes these arguments, or nil.
func (p *Policy) ToolGrants(c Caller, tool string, args map[string][]string) (all []*Grant, first *Grant) {
	for g := range p.grantsFor(c, action.CallTool, tool) {
		all = append(all, g)
		if first == nil && g.Tool.admits(args) {
			first = g
		}
	}
	return all, first
}

// admits reports whether the grant takes a call with these attributes, which for a tool are its arguments.
func (g *Grant) admits(attributes map[string][]string) bool {
	if g.Tool != nil {
		return g.Tool.admits(attributes)
	}
	return g.Options.admit(attributes)
}
