// Package hook is host.use: a decision on a tool that an agent's host would run
// itself. Nothing is carried out, and the broker looks at no file of the host's,
// so it cannot verify what the caller reports.
package hook

import (
	"context"
	"encoding/json"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/internal/text/origin"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// toolName has no slash, or a tool could pass for another's resource.
var toolName = regexp.MustCompile(`^[A-Za-z0-9_.:-]+$`)

// maxSummary is the most of a command or a path that a summary holds. The preview has all of it.
const maxSummary = 1000

// input is a tool's input. As in the host, names are exact and the last of two wins.
type input map[string]json.RawMessage

func (in input) text(name string) (text string, ok bool) {
	raw := in[name]
	if len(raw) == 0 || raw[0] != '"' {
		return "", false
	}
	err := json.Unmarshal(raw, &text)
	return text, err == nil
}

// Use is the effect of host.use.
type Use struct{ effect.NoFacts }

// Name names the resource: the tool, then a slash and its target if that is known for sure. Further targets and commands are further parts.
func (Use) Name(job effect.Job) (plan request.Plan, err error) {
	args := job.Call.Args
	tool, targets := args.Get("tool"), args["path"]
	var in input
	inputErr := json.Unmarshal([]byte(args.Get("input")), &in)
	switch {
	case !toolName.MatchString(tool):
		return plan, effect.Refuse(reasons.InvalidTool, "a tool's name has only letters, digits and _ . : -")
	case inputErr != nil || in == nil:
		return plan, effect.Refuse(reasons.InvalidInput, "the tool's input must be a JSON object")
	case slices.ContainsFunc(targets, isUnclean):
		return plan, effect.Refuse(reasons.InvalidPath, "the path must be absolute, with no . or .. in it")
	}

	plan.Resource, plan.Summary = tool, "let the host use "+tool+", with input that is not shown here"
	plan.Values, plan.TraceIfAsked = []request.Value{{Arg: "input", Text: args.Get("input")}}, true
	switch {
	case tool == "Bash" || tool == "PowerShell" || tool == "Monitor" && in["command"] != nil:
		if err := nameLine(&plan, job, in); err != nil {
			return plan, err
		}
	case tool == "WebFetch":
		address, _ := in.text("url")
		if u, err := origin.Parse(address); err == nil {
			plan.Resource, plan.Summary = tool+"/"+u.Origin(), "let the host fetch a page from "+u.Origin()
		}
	case targets != nil:
		plan.Resource, plan.Summary = tool+targets[0], "let the host use "+tool+" on "+strings.Join(targets, ", ")
		for _, target := range targets[1:] {
			plan.Also = append(plan.Also, action.Resolved{Resource: tool + target})
		}
	}
	plan.Summary = display.Cut(plan.Summary, maxSummary)
	plan.Preview = preview(plan.Resolved, args.Get("cwd"), in)
	return plan, nil
}

func isUnclean(target string) bool {
	return !path.IsAbs(target) || target != path.Clean(target) && target != path.Clean(target)+"/"
}

func preview(r action.Resolved, cwd string, in input) []request.Field {
	resources := []string{r.Resource}
	for _, part := range r.Also {
		if !slices.Contains(resources, part.Resource) {
			resources = append(resources, part.Resource)
		}
	}
	fields := []request.Field{{Label: "Tool and target", Value: strings.Join(resources, "\n")}}
	if cwd != "" {
		fields = append(fields, request.Field{Label: "In folder", Value: cwd})
	}
	for _, name := range slices.Sorted(maps.Keys(in)) {
		value, ok := in.text(name)
		if !ok {
			value = strings.TrimSpace(string(in[name]))
		}
		fields = append(fields, request.Field{Label: "Input " + strconv.QuoteToASCII(name), Value: value})
	}
	return fields
}

// Perform is for a request that people have approved.
func (u Use) Perform(_ context.Context, job effect.Job) (effect.Outcome, error) {
	seen := u.Decide(job.Options)
	return effect.Outcome{Result: seen.Result, Seen: &effect.Observation{Effect: seen.Effect, Message: seen.Message}}, nil
}

// Decide returns the decision for the host. It is never confirmed, since the broker does not see what the host does next.
func (Use) Decide(options policy.Options) effect.Observation {
	decision, message := "allow", "the host may use the tool; the broker ran nothing, and does not see whether the host does"
	if options.Flags["ask"] {
		decision, message = "ask", "the host must ask its user first; the broker ran nothing, and does not see the answer"
	}
	result := map[string]any{"decision": decision}
	if options.Flags[policy.ObservedFlag] {
		result["observed"] = true
	}
	// guard "hook: no decision is confirmed"
	return effect.Observation{Effect: client.Unconfirmed, Message: message, Outcome: effect.Outcome{Result: result}}
}

// Observe is called only for a decision that was lost, and so never reached the host.
func (Use) Observe(context.Context, effect.Job) (effect.Observation, error) {
	return effect.Observation{}, effect.Refuse(reasons.Interrupted, "the broker stopped before it answered; ask again, as a new request")
}
