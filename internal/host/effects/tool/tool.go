// Package tool is tool.call and resource.read. The policy, never the plugin, says what a tool's
// arguments mean and how far its result is trusted.
package tool

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"countersign/internal/host/effects/plugin"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/schemas"
	"countersign/internal/worker/tools"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Call calls a plugin's tool.
type Call struct{ Host *plugin.Host }

// judged is a call as its grant reads it.
type judged struct {
	plan  request.Plan
	pin   *plugin.Known
	tool  string
	args  map[string]any
	grant *policy.Grant
}

// Name judges the arguments, which choose the grant and give the amount and the destinations.
func (Call) Name(job effect.Job) (request.Plan, error) {
	j, err := read(job, nil, nil)
	return j.plan, err
}

// read judges a call. The schema, which may be nil, affects only the plan's Values. The facts are further attributes.
func read(job effect.Job, schema any, facts map[string][]string) (j judged, err error) {
	j.plan.Resource = job.Call.Args.Get("resource")
	j.plan.Plugin, j.tool, _ = strings.Cut(j.plan.Resource, "/")
	j.args, err = parse(job.Call.Args.Get("args"))
	if err != nil {
		return j, invalid("%v", err)
	}
	j.grant, err = judge(&j.plan, job, j.args, schema, facts)
	return j, err
}

// Inspect reads only the pin. The plugin is started, and hears of a call, after the
// claim, which also judges the use of the secrets that the pin names.
func (e Call) Inspect(ctx context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	j, err := e.readPinned(job)
	if err != nil {
		return named, err
	}
	// guard "tools: the pinned schema is enforced"
	if err := e.checkArguments(ctx, j); err != nil {
		return j.plan, err
	}
	return j.plan, describe(&j.plan, j.args)
}

func (e Call) checkArguments(ctx context.Context, j judged) error {
	schema := j.pin.Definition(j.tool).InputSchema
	if schema == nil {
		return nil
	}
	args, _ := json.Marshal(j.args) // They were just parsed.
	problem, err := e.Host.CheckArguments(ctx, j.pin, schemas.Call{Schema: schema, Args: args})
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		slog.Warn("a tool's schema cannot be applied", "tool", j.plan.Resource, "error", display.Line(display.Cut(err.Error(), 600)))
		return effect.Refuse(reasons.PluginUnavailable, "the tool's schema could not be applied to these arguments, so nothing was sent; an administrator finds the cause in the broker's log")
	case problem != "":
		return invalid("%s; 'countersign-request tools' shows that", display.Line(display.Cut(problem, 300)))
	}
	return nil
}

// pinOf returns the plugin that a call names, if it can serve the caller, and the facts and secrets that follow from it.
func pinOf(h *plugin.Host, job effect.Job) (pin *plugin.Known, facts map[string]string, secrets []string, err error) {
	name, _, _ := strings.Cut(job.Call.Args.Get("resource"), "/")
	pin, err = h.Enabled(name)
	if err != nil {
		return nil, nil, nil, err
	}
	if pin.Workspace != "none" && job.Caller.Workspace == "" {
		return nil, nil, nil, effect.Refuse(reasons.NoWorkspace, "this plugin works in a workspace, and the policy gives this subject none; ask an administrator for one")
	}
	for _, b := range pin.Secrets {
		secrets = append(secrets, b.Name)
	}
	return pin, map[string]string{"pin": pin.Fact}, secrets, nil
}

// stale returns the refusal for a pin that could not be read again at the claim, or has other facts, or else nil.
func stale(job effect.Job, facts map[string]string, err error) error {
	if _, refused := errors.AsType[*effect.Refusal](err); refused {
		return err
	}
	if err != nil || facts["pin"] != job.Plan.Facts["pin"] {
		return effect.Refuse(reasons.Stale, "the plugin changed, or its pin cannot be read; ask again")
	}
	return nil
}

// readPinned is read with the plugin's pin.
func (e Call) readPinned(job effect.Job) (j judged, err error) {
	pin, facts, secrets, err := pinOf(e.Host, job)
	if err != nil {
		return j, err
	}
	_, tool, _ := strings.Cut(job.Call.Args.Get("resource"), "/")
	var definition struct{ InputSchema any }
	if err := json.Unmarshal(pin.Tools[tool], &definition); err != nil {
		return j, effect.Refuse(reasons.NotFound, "the plugin has no such tool; a tool is named PLUGIN/TOOL")
	}
	j, err = read(job, definition.InputSchema, nil)
	j.pin, j.plan.Facts, j.plan.Secrets = pin, facts, secrets
	return j, err
}

// maxShown is the longest destination that a summary holds. A longer one is left
// out whole: cut short, it could show part of what a handle in it stands for.
const maxShown = 320

func describe(plan *request.Plan, args map[string]any) error {
	plan.Summary, plan.Preview = "call "+plan.Resource, []request.Field{{Label: "Tool", Value: plan.Resource}}
	if plan.Amount.Currency != "" {
		plan.Summary += " for " + plan.Amount.String()
		plan.Preview = append(plan.Preview, request.Field{Label: "Amount", Value: plan.Amount.String()})
	}
	for _, to := range plan.Destinations {
		plan.Preview = append(plan.Preview, request.Field{Label: "To", Value: to})
	}
	if n := len(plan.Destinations); n > 0 {
		first := plan.Destinations[0]
		if len(first) > maxShown {
			first = "a destination that is too long to show here"
		}
		plan.Summary += " to " + first
		if n > 1 {
			plan.Summary += fmt.Sprintf(" and %d more", n-1)
		}
	}
	if len(args) > 0 {
		plan.Summary += ", with arguments that are not shown here"
	}
	var shown bytes.Buffer
	encoder := json.NewEncoder(&shown)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(args)
	plan.Preview = append(plan.Preview, request.Field{Label: "Arguments", Value: strings.TrimSpace(shown.String())})
	return err
}

// Perform sends the arguments as they were parsed, never the agent's own text.
func (e Call) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	j, err := e.readPinned(job)
	if err := stale(job, j.plan.Facts, err); err != nil {
		return effect.Outcome{}, err
	}
	fields := j.grant.Tool.Fields
	result, err := e.Host.Call(ctx, job, j.pin, tools.Run, tools.Call{Tool: j.tool, Args: j.args, HasSensitive: len(fields.Sensitive) > 0})
	if err != nil {
		return effect.Outcome{}, err
	}
	return outcomeOf(result, fields), nil
}

// outcomeOf never reports Confirmed, since the plugin's answer cannot be verified. For the same
// reason a tool's error is a result, and not proof that nothing happened.
func outcomeOf(result map[string]any, fields policy.Fields) effect.Outcome {
	message := "the tool answered; what it did is only its own word"
	if result["is_error"] == true {
		message = "the tool answered with an error, and may still have done part of its work"
		fields.Trusted = nil // An error often quotes the agent's own words.
	} else if result["withheld"] != nil {
		message = "the tool ran and answered, but its result is withheld; asking again would run it again"
	}
	return effect.Outcome{Result: result, Fields: fields, Under: "data", Seen: &effect.Observation{Effect: client.Unconfirmed, Message: message}}
}

// Observe has no authority to ask, so a lost outcome stays unknown until a person settles it.
func (Call) Observe(context.Context, effect.Job) (effect.Observation, error) {
	return effect.Observation{}, effect.ErrNoTrace
}
