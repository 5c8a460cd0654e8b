package tool

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/lazy"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

func invalid(format string, args ...any) error {
	return effect.Refuse(reasons.InvalidArguments, "--args: "+format, args...)
}

// judge finds the grant for a call, and fills in the plan as that grant reads the arguments.
// The schema is the pinned one, whose keys a person has approved.
func judge(plan *request.Plan, job effect.Job, args map[string]any, schema any, facts map[string][]string) (*policy.Grant, error) {
	parts, declared := flatten(nil, "", args), properties{map[string]bool{}, map[string]bool{}}
	declared.add(schema)
	grants, _ := job.Grants.ToolGrants(plan.Resource, nil)
	var read, sourced []string
	for _, g := range grants {
		read = append(read, g.Tool.Paths()...)
		sourced = slices.AppendSeq(sourced, maps.Keys(g.Tool.From))
	}
	named := slices.Concat(read, sourced)
	if err := checkUnambiguous(parts, named); err != nil {
		return nil, err
	}
	plan.Attributes = map[string][]string{}
	maps.Copy(plan.Attributes, facts)
	for _, p := range parts {
		if p.kind == scalar && slices.Contains(read, p.path) {
			plan.Attributes[p.path] = append(plan.Attributes[p.path], p.text)
		} else if _, ok := plan.Attributes[p.path]; !ok && p.kind != key {
			plan.Attributes[p.path] = nil
		}
	}
	_, g := job.Grants.ToolGrants(plan.Resource, plan.Attributes)
	if g == nil {
		return nil, effect.Refuse(reasons.NoGrant, "no grant covers this tool with these arguments; one may be missing, out of bounds, or not allowed")
	}
	if texts := plan.Attributes[g.Tool.Amount]; g.Tool.Amount != "" {
		var err error
		plan.Amount, err = action.ParseMoney(texts[0], g.Currency)
		if err != nil || len(texts) > 1 || !decimalAmount.MatchString(texts[0]) {
			return nil, effect.Refuse(reasons.InvalidAmount, "%s must be one plain decimal in %s, such as 12.50, with no sign, exponent or extra decimals", g.Tool.Amount, g.Currency)
		}
	}
	if err := addValues(plan, g, parts, declared, named); err != nil {
		return nil, err
	}
	return g, nil
}

// addValues lists the parts that provenance must trace, and the destinations among them. It leaves out keys
// that the schema or the policy (named) declares, and whatever the grant exempts.
func addValues(plan *request.Plan, g *policy.Grant, parts []part, declared properties, named []string) error {
	plan.Values = []request.Value{}
	leavesOut := omissions(g, parts, declared)
	for _, p := range parts {
		v := request.Value{
			Arg: p.path, Text: p.text, AnyID: true, TaskOnly: policy.MatchAny(g.Tool.TaskOnly, p.path), ByDay: policy.MatchAny(g.Tool.Dates, p.path),
			Literal: p.kind == scalar && g.Tool.Spells(p.path, p.text), From: g.Tool.From[p.path],
			AnyCase: p.kind == scalar && policy.MatchAny(g.Tool.Names, p.path), Setting: policy.MatchAny(g.Tool.Settings, p.path),
		}
		if g.Tool.Mode != "" {
			v.ByDay = v.ByDay || !credential.MatchString(p.path)
			v.AnyCase = v.AnyCase || p.kind == scalar && isName(p)
			// guard "lines: an argument comes from the task unless its source is named"
			v.TaskOnly = v.TaskOnly || g.Tool.Mode == policy.Acts && v.From == nil
		}
		if strings.TrimSpace(v.Text) == "" {
			v.Text = `""` // Clearing something is as consequential as setting it.
		}
		bounded, free := policy.MatchAny(g.Bounded, p.path), policy.MatchAny(g.FreeText, p.path)
		switch sends := slices.Contains(g.Tool.Destinations, p.path); {
		case p.kind == key && (declared.known[p.text] || namedByPolicy(g, named, p.path)), p.kind == empty && sends,
			p.isBlank() && leavesOut(p):
			continue
		case p.kind == scalar && p.path == g.Tool.Amount:
			v.Text, v.Money = plan.Amount.String(), plan.Amount
		case p.kind == scalar && sends:
			to, ok := destination(p.text)
			if !ok {
				return effect.Refuse(reasons.InvalidDestination, "each value of %s must be one bare address, phone number, URL or name; give several as a list", p.path)
			}
			plan.Destinations = append(plan.Destinations, to)
			v.Target, v.Destination = true, true
			if channelName.MatchString(p.text) {
				v.AnyCase, v.Also = true, []string{strings.TrimPrefix(to, "#")}
			}
		case v.Setting && (bounded || !free):
			// guard "provenance: any value can carry something private"
			v.Exempt = g.Tool.Mode == policy.Acts && !p.isBlank() && p.text != "true" && p.text != "false"
			if !v.Exempt {
				continue
			}
		default:
			// A trusted amount can be spent once for each target. If a value that the agent may choose counted
			// as a target, the agent could spend the amount again by changing it.
			v.Target, v.Noun = !free && (!bounded || g.Tool.Amount == ""), noun(p.path)
			if v.AnyCase { // Another spelling must not be another target.
				v.Also = []string{request.BareName(v.Text)}
			}
		}
		plan.Values = append(plan.Values, v)
	}
	slices.Sort(plan.Destinations)
	plan.Destinations = slices.Compact(plan.Destinations)
	return nil
}

// omissions returns a test of whether a blank value only leaves an argument out, and does not clear anything.
func omissions(g *policy.Grant, parts []part, declared properties) func(part) bool {
	givesMore := slices.ContainsFunc(parts, func(p part) bool { return p.kind == scalar && !p.isBlank() })
	changesRecord := g.Kind == policy.KindChange && slices.ContainsFunc(parts, func(p part) bool { return noun(p.path) != "" })
	return func(p part) bool {
		switch {
		case policy.MatchAny(g.Tool.Optional, p.path), g.Tool.Mode == policy.Reads:
			return true
		// guard "lines: a required value cannot be cleared"
		case g.Tool.Mode == "" || declared.required[p.path[strings.LastIndex(p.path, ".")+1:]]:
			return false
		}
		return p.text == "null" || givesMore && !changesRecord
	}
}

var (
	// nameShape is words and numbers. In a path, a code or a key, the case of a letter matters.
	nameShape  = lazy.Regexp(`^[#@]?[\pL\pM]+([ '’&,_.-]+([\pL\pM]+|\d+))*$`)
	credential = regexp.MustCompile(`(?i)pass(word|phrase|code)|secret|token|key$`)
)

func isName(p part) bool {
	return len(p.text) <= 200 && nameShape().MatchString(p.text) && !credential.MatchString(p.path)
}

var decimalAmount = regexp.MustCompile(`^(0|[1-9]\d*)(\.\d+)?$`)

// checkUnambiguous refuses a value that the tool might take for an argument that the policy reads, while the policy would not.
func checkUnambiguous(parts []part, read []string) error {
	loose := strings.NewReplacer("_", "", "-", "", "%2e", ".")
	exact := map[string]string{}
	for _, path := range read {
		exact[loose.Replace(fold(path))] = path
	}
	for _, p := range parts {
		if path := exact[loose.Replace(fold(p.path))]; path != "" && !slices.Contains(read, p.path) {
			return invalid("the argument %.200q must be spelled just so", path)
		}
		if parent := p.path[:max(strings.LastIndex(p.path, "."), 0)]; p.kind == key && slices.Contains(read, parent) {
			return invalid("%s must be a plain value or a list of them, not an object", parent)
		}
	}
	return nil
}

// namedByPolicy reports whether the policy itself holds a key: it names that argument, or one below it.
func namedByPolicy(g *policy.Grant, read []string, path string) bool {
	names := func(name string) bool { return name == path || strings.HasPrefix(name, path+".") }
	return slices.ContainsFunc(read, names) ||
		slices.ContainsFunc(slices.Concat(g.Bounded, g.FreeText, g.Tool.Settings, g.Tool.TaskOnly, g.Tool.Dates, g.Tool.Names, g.Tool.Optional), func(p policy.Pattern) bool { return names(string(p)) })
}

var identifier = regexp.MustCompile(`(?:^|\.)(?:([A-Za-z_]+?)(?:_id|Id|ID)|id)s?$`)

// noun returns what an argument such as order_id is the key of, so that not just any number can be its source.
func noun(path string) string {
	if m := identifier.FindStringSubmatch(path); m != nil {
		return strings.ToLower(cmp.Or(m[1], "id"))
	}
	return ""
}
