package tool

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"countersign/internal/request"
	"countersign/internal/worker/effect"
)

// Example judges a call of a tool that need not be installed, and answers with a result that it was given. It is for 'policy test'.
type Example struct {
	effect.Effect
	Result any
}

// Name is that of the real effect.
func (Example) Name(job effect.Job) (request.Plan, error) { return Either{}.Name(job) }

// Inspect takes the tool to declare every key of the call, and to use every secret that the policy binds to its plugin.
func (e Example) Inspect(_ context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	if job.Service != nil {
		return named, nil
	}
	args, _ := parse(job.Call.Args.Get("args")) // Name has parsed them.
	keys := map[string]any{}
	for _, p := range flatten(nil, "", args) {
		if p.kind == key {
			keys[p.text] = true
		}
	}
	j, err := read(job, map[string]any{"properties": keys}, nil)
	j.plan.Secrets = slices.Sorted(maps.Keys(job.Secrets))
	return j.plan, err
}

// Perform reads a text that holds a JSON object or list as that, as a plugin's is.
func (e Example) Perform(_ context.Context, job effect.Job) (effect.Outcome, error) {
	j, err := read(job, nil, factsIn(job.Plan))
	if err != nil {
		return effect.Outcome{}, err
	}
	data := e.Result
	if text, _ := data.(string); json.Valid([]byte(text)) && (text[0] == '{' || text[0] == '[') {
		data = json.RawMessage(text)
	}
	fields := j.grant.Tool.Fields
	if job.Service != nil {
		fields = withDescribed(job.Service.Tools[j.tool], fields)
	}
	return outcomeOf(map[string]any{"data": data}, fields), nil
}
