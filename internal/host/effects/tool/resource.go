package tool

import (
	"context"
	"errors"
	"log/slog"
	"regexp"
	"strings"

	"countersign/internal/host/effects/plugin"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/tools"
	"countersign/pkg/client"
)

// Read is the effect of resource.read.
type Read struct{ Host *plugin.Host }

// climbs matches what a server could take for a step out of the folder that a grant names.
var climbs = regexp.MustCompile(`(?i)(^|/)\s*\.\.?\s*($|[/?#;])|%2[ef5]|%5c|\\`)

// respelt matches what a server could drop or decode, so that a URI names a resource which a grant excepts.
var respelt = regexp.MustCompile(`(?i)[?#]|\s$|%(2d|3\d|[46][1-9a-f]|[57][\da]|5f|7e)`)

// Name implements effect.Effect.
func (Read) Name(job effect.Job) (plan request.Plan, err error) {
	plan.Resource = job.Call.Args.Get("resource")
	name, uri, isOne := strings.Cut(plan.Resource, "/")
	plan.Plugin, plan.Summary = name, "read the resource "+plan.Resource
	// guard "tools: a resource's URI does not climb"
	if isOne && (uri == "" || climbs.MatchString(uri) || respelt.MatchString(uri)) {
		return plan, effect.Refuse(reasons.InvalidURL, "a resource is PLUGIN/URI, with no query, fragment, dot segment or backslash, and no letter, digit, dot or slash encoded")
	}
	if !isOne {
		plan.Summary, plan.Values = "list the resources of plugin "+name, []request.Value{}
	} else {
		plan.Values = []request.Value{{Arg: "resource", Text: uri}}
	}
	plan.Preview = []request.Field{{Label: "Resource", Value: plan.Resource}}
	return plan, nil
}

// Inspect reads only the pin.
func (e Read) Inspect(_ context.Context, job effect.Job, plan request.Plan) (_ request.Plan, err error) {
	_, plan.Facts, plan.Secrets, err = pinOf(e.Host, job)
	return plan, err
}

var errNotRead = effect.Refuse(reasons.NoReply, "there was no answer; it asks for no change, so make it again")

// Perform implements effect.Effect. Nothing in its result is trusted.
func (e Read) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	pin, facts, _, err := pinOf(e.Host, job)
	if err := stale(job, facts, err); err != nil {
		return effect.Outcome{}, err
	}
	_, uri, _ := strings.Cut(job.Plan.Resource, "/")
	result, err := e.Host.Call(ctx, job, pin, tools.Read, tools.Call{Tool: uri})
	if _, refused := errors.AsType[*effect.Refusal](err); err != nil && !refused {
		slog.Warn("a resource was not read", "request", job.ID, "error", err)
		err = errNotRead
	}
	if lists, ok := result["data"].(map[string]any); ok && uri == "" {
		err = keepGranted(job, lists)
	}
	if err != nil {
		return effect.Outcome{}, err
	}
	message := "the plugin answered; that is only its own word"
	if result["data"] == nil {
		message = "the plugin answered with an error, or its result is withheld"
	}
	return effect.Outcome{Result: result, Under: "data", Seen: &effect.Observation{Effect: client.Unconfirmed, Message: message}}, nil
}

// keepGranted drops from a plugin's lists what the caller could not read.
func keepGranted(job effect.Job, lists map[string]any) error {
	for list, key := range map[string]string{"resources": "uri", "templates": "uriTemplate"} {
		items, _ := lists[list].([]any)
		var names []string
		for _, item := range items {
			fields, _ := item.(map[string]any)
			uri, _ := fields[key].(string)
			names = append(names, job.Plan.Plugin+"/"+uri)
		}
		admitted, err := job.Gate.AdmitsEach(names)
		if err != nil {
			return errNotRead
		}
		kept := []any{}
		for i, item := range items {
			// guard "tools: only granted resources are listed"
			if !admitted[i] {
				continue
			}
			kept = append(kept, item)
		}
		lists[list] = kept
	}
	return nil
}

// Observe is called only for a read that was lost.
func (Read) Observe(context.Context, effect.Job) (effect.Observation, error) {
	return effect.Observation{}, errNotRead
}
