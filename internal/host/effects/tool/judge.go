package tool

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/address"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

func invalid(format string, args ...any) error {
	return effect.Refuse(reasons.InvalidArguments, "--args: "+format, args...)
}

// judge finds the grant for a call, and fills in the plan as that grant reads the arguments.
// The schema is the pinned one, whose keys a person has approved.
func judge(plan *request.Plan, job effect.Job, args map[string]any, schema any) (*policy.Grant, error) {
	parts, known := flatten(nil, "", args), map[string]bool{}
	declared(known, schema)
	grants, _ := job.Grants.ToolGrants(plan.Resource, nil)
	var read, sourced []string
	for _, g := range grants {
		read, sourced = append(read, g.Tool.Paths()...), slices.AppendSeq(sourced, maps.Keys(g.Tool.From))
	}
	named := slices.Concat(read, sourced)
	if err := unambiguous(parts, named); err != nil {
		return nil, err
	}
	plan.Attributes = map[string][]string{}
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
		if plan.Amount, err = action.ParseMoney(texts[0], g.Currency); err != nil || len(texts) > 1 || !plainAmount.MatchString(texts[0]) {
			return nil, effect.Refuse(reasons.InvalidAmount, "%s must be one plain decimal in %s, such as 12.50, with no sign, exponent or extra decimals", g.Tool.Amount, g.Currency)
		}
	}
	plan.Values = []request.Value{}
	for _, p := range parts {
		v := request.Value{
			Arg: p.path, Text: p.text, AnyID: true, TaskOnly: policy.MatchAny(g.Tool.TaskOnly, p.path), ByDay: policy.MatchAny(g.Tool.Dates, p.path),
			Literal: p.kind == scalar && g.Tool.Spells(p.path, p.text), From: g.Tool.From[p.path],
			AnyCase: p.kind == scalar && policy.MatchAny(g.Tool.Names, p.path), Setting: policy.MatchAny(g.Tool.Settings, p.path),
		}
		if strings.TrimSpace(v.Text) == "" {
			v.Text = `""` // Clearing something is as consequential as setting it.
		}
		bounded, free := policy.MatchAny(g.Bounded, p.path), policy.MatchAny(g.FreeText, p.path)
		switch sends := slices.Contains(g.Tool.Destinations, p.path); {
		case p.kind == key && (known[p.text] || spelled(g, named, p.path)), p.kind == empty && sends,
			(p.kind == empty || p.kind == scalar && p.text == "") && policy.MatchAny(g.Tool.Optional, p.path):
			continue
		case p.kind == scalar && p.path == g.Tool.Amount:
			v.Text, v.Money = plan.Amount.String(), plan.Amount
		case p.kind == scalar && sends:
			to, ok := destination(p.text)
			if !ok {
				return nil, effect.Refuse(reasons.InvalidDestination, "each value of %s must be one bare address, phone number, URL or name; give several as a list", p.path)
			}
			plan.Destinations, v.Target = append(plan.Destinations, to), true
			if plainName.MatchString(p.text) {
				v.AnyCase, v.Also = true, []string{strings.TrimPrefix(to, "#")}
			}
		case v.Setting && (bounded || !free):
			continue
		default:
			// A value that the agent is free to vary must not open a fresh draw on a trusted amount.
			v.Target, v.Noun = !free && (!bounded || g.Tool.Amount == ""), noun(p.path)
			if v.AnyCase { // Another spelling must not be another target.
				v.Also = []string{request.BareName(v.Text)}
			}
		}
		plan.Values = append(plan.Values, v)
	}
	slices.Sort(plan.Destinations)
	plan.Destinations = slices.Compact(plan.Destinations)
	return g, nil
}

var plainAmount = regexp.MustCompile(`^(0|[1-9]\d*)(\.\d+)?$`)

// unambiguous refuses a value that the tool might take for an argument that the policy reads, while the policy would not.
func unambiguous(parts []part, read []string) error {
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

// spelled reports whether the policy itself holds a key: it names that argument, or one below it.
func spelled(g *policy.Grant, read []string, path string) bool {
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

var (
	bareName  = regexp.MustCompile(`^[#+]?[\w.-]+$`)
	plainName = regexp.MustCompile(`^#?[A-Za-z][\w.-]*$`)
	hostPort  = regexp.MustCompile(`^[A-Za-z0-9.-]+(:\d+)?$`)
)

// destination returns the form of one destination that [[egress]] is matched against: for a URL, its
// origin. The tool reads the text in its own way, so whatever could be read as two places is refused.
func destination(text string) (string, bool) {
	if strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > unicode.MaxASCII-1 || r == '\\' }) {
		return "", false
	}
	switch {
	case strings.Contains(text, "://"):
		u, err := url.Parse(text)
		if err != nil || u.User != nil || !hostPort.MatchString(u.Host) || strings.Count(text, "://") > 1 {
			return "", false
		}
		usual := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
		return u.Scheme + "://" + strings.ToLower(strings.TrimSuffix(u.Host, usual)), true
	case strings.Contains(text, "@"):
		return strings.ToLower(text), address.IsBareEmail(text)
	}
	host, _, _ := strings.Cut(text, "/")
	return strings.ToLower(host), bareName.MatchString(host) && !strings.ContainsAny(text, ",;")
}
