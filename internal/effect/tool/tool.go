// Package tool is tool.call. The policy, never the plugin, says what a tool's
// arguments mean and how far its result is trusted.
package tool

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"countersign/internal/effect"
	"countersign/internal/ledger"
	"countersign/internal/operator"
	"countersign/internal/plugin"
	"countersign/internal/scrub"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Call is the effect of tool.call.
type Call struct{ Host *plugin.Host }

// judged is a call as its grant reads it.
type judged struct {
	plan  effect.Plan
	pin   *plugin.Pin
	tool  string
	args  map[string]any
	grant *policy.Grant
}

// Resolve reads only the pin. The plugin hears of a call after it is claimed.
func (e Call) Resolve(_ context.Context, job effect.Job) (effect.Plan, error) {
	j, err := e.resolve(job)
	return j.plan, err
}

func (e Call) resolve(job effect.Job) (j judged, err error) {
	plan := &j.plan
	plan.Resource = job.Call.Args.Get("resource")
	plan.Plugin, j.tool, _ = strings.Cut(plan.Resource, "/")
	if j.pin, err = e.Host.Enabled(plan.Plugin); err != nil {
		return j, err
	}
	var definition struct{ InputSchema any }
	if json.Unmarshal(j.pin.Tools[j.tool], &definition) != nil {
		return j, effect.Refuse("not_found", "the plugin has no such tool; a tool is named PLUGIN/TOOL")
	}
	if j.pin.Workspace != "none" && job.Caller.Workspace == "" {
		return j, effect.Refuse("no_workspace", "this plugin works in a workspace, and the policy gives this subject none")
	}
	if j.args, err = parse(job.Call.Args.Get("args")); err != nil {
		return j, invalid("%v", err)
	}
	if j.grant, err = judge(plan, job, j.args, definition.InputSchema); err != nil {
		return j, err
	}
	plan.Facts = map[string]string{"pin": j.pin.Digest()}
	for _, b := range j.pin.Secrets {
		plan.Secrets = append(plan.Secrets, b.Name)
	}
	plan.Summary, plan.Preview = "call "+plan.Resource, []operator.Field{{Label: "Tool", Value: plan.Resource}}
	if plan.Amount.Currency != "" {
		plan.Summary += " for " + plan.Amount.String()
		plan.Preview = append(plan.Preview, operator.Field{Label: "Amount", Value: plan.Amount.String()})
	}
	for _, to := range plan.Destinations {
		plan.Preview = append(plan.Preview, operator.Field{Label: "To", Value: to})
	}
	if n := len(plan.Destinations); n > 0 {
		plan.Summary += " to " + plan.Destinations[0]
		if n > 1 {
			plan.Summary += fmt.Sprintf(" and %d more", n-1)
		}
	}
	if len(j.args) > 0 {
		plan.Summary += ", with arguments that are not shown here"
	}
	var shown bytes.Buffer
	encoder := json.NewEncoder(&shown)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err = encoder.Encode(j.args)
	plan.Preview = append(plan.Preview, operator.Field{Label: "Arguments", Value: strings.TrimSpace(shown.String())})
	return j, err
}

// Perform sends the arguments as they were parsed, never the agent's own text.
func (e Call) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	j, err := e.resolve(job)
	if _, refused := errors.AsType[*effect.Refusal](err); refused {
		return effect.Outcome{}, err
	} else if err != nil || j.plan.Facts["pin"] != job.Plan.Facts["pin"] {
		return effect.Outcome{}, effect.Refuse(ledger.Stale, "the plugin changed, or its pin cannot be read; ask again")
	}
	timeout := time.Duration(job.Options.Ceilings["timeout"]) * time.Millisecond
	reply, err := e.Host.Call(ctx, job, j.pin, j.tool, j.args, timeout)
	if answer, ok := errors.AsType[*plugin.ToolError](err); ok {
		reply = map[string]any{"isError": true, "content": []any{map[string]any{"type": "text", "text": answer.Text}}}
	} else if err != nil {
		return effect.Outcome{}, err
	}
	return outcome(reply, j.grant.Tool.Fields, job.Options.Ceilings["max_result"]), nil
}

// outcome is never confirmed: there is only the plugin's word. For the same
// reason a tool's error is a result, not a promise that nothing happened.
func outcome(reply any, fields policy.Fields, most int64) effect.Outcome {
	whole, _ := reply.(map[string]any)
	blocks, _ := whole["content"].([]any)
	var texts []string
	var others []any
	for _, item := range blocks {
		block, _ := item.(map[string]any)
		if text, ok := block["text"].(string); ok && block["type"] == "text" {
			texts = append(texts, text)
		} else {
			others = append(others, item)
		}
	}
	text, data := strings.Join(texts, "\n"), whole["structuredContent"]
	if start := strings.TrimSpace(text); data == nil && (strings.HasPrefix(start, "{") || strings.HasPrefix(start, "[")) {
		encoded := text
		if len(texts) > 1 { // Some servers send each item of a list as a block.
			encoded = "[" + strings.Join(texts, ",") + "]"
		}
		data, _ = scrub.Tree(json.RawMessage(encoded)) // If it is not JSON, it stays text.
	}
	result := map[string]any{}
	switch {
	case data != nil:
		result["data"] = data
	case len(fields.Sensitive) > 0:
		result["withheld"] = "the policy calls some fields sensitive, and this result has no fields to tell them by"
	default:
		result["data"] = text
	}
	if others != nil && len(fields.Sensitive) == 0 {
		result["attachments"] = others
	}
	if encoded, _ := json.Marshal(result); int64(len(encoded)) > most {
		result = map[string]any{"withheld": fmt.Sprintf("the result has %d bytes, which is more than the policy allows; ask for less", len(encoded))}
	}
	if kind, _ := whole["resultType"].(string); whole["isError"] == true || kind != "" && kind != "complete" {
		result["is_error"], fields.Trusted = true, nil // An error often quotes the agent's own words.
	}
	return effect.Outcome{Result: result, Fields: fields, Under: "data", Seen: &effect.Observation{Effect: client.Unconfirmed}}
}

// Observe has no authority to ask, so a lost outcome stays unknown until a person settles it.
func (Call) Observe(context.Context, effect.Job) (effect.Observation, error) {
	return effect.Observation{}, effect.ErrNoTrace
}
