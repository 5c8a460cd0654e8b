// Package handles stands between the door and every effect. On the way in it
// turns handles into their values, and on the way out it turns sensitive values
// into handles, and notes which values of a result a run may trust.
package handles

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"countersign/internal/monitor/ledger"
	"countersign/internal/monitor/provenance"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/redact"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

var handles = regexp.MustCompile(`hdl_[0-9a-f]{24}`)

// handle is what a handle stands for.
type handle struct {
	Field string `json:"field"`
	Value string `json:"value"`
}

// handlesOf returns where a caller's handles are kept: with its run, or for the subject.
func handlesOf(c policy.Caller, shared bool) ledger.Personal[handle] {
	// guard "handles: a handle is its run's"
	if shared || c.Run == "" {
		return ledger.Personal[handle]("subject " + c.Subject)
	}
	return ledger.OfRun[handle](c.Run)
}

// Effect is an effect that never shows its caller a sensitive value.
type Effect struct {
	Inner  effect.Effect
	Ledger *ledger.Ledger
}

// expanded is a job whose handles have been replaced by their values.
type expanded struct {
	effect.Job
	spec        action.Spec
	fields      []string        // the sensitive ones whose values it now holds
	forAgent    redact.Scrubber // turns the values back into handles
	forApprover redact.Scrubber // turns them into field names: an approver sees only destinations
}

// expand resolves handles only for an action whose destinations the policy checks. Anywhere else they stay as they are.
func (e Effect) expand(job effect.Job) (*expanded, error) {
	spec, _ := action.Lookup(job.Call.Action)
	o := &expanded{Job: job, spec: spec}
	found := map[string]*handle{}
	for _, arg := range spec.Args {
		if spec.Egress && arg.Kind != action.Reason {
			for _, id := range handles.FindAllString(strings.Join(job.Call.Args[arg.Name], " "), -1) {
				found[id] = nil
			}
		}
	}
	if len(found) == 0 {
		return o, nil
	}
	err := e.Ledger.Read(func(tx *ledger.ReadTx) error {
		for id := range found {
			found[id] = handlesOf(job.Caller, false).Get(tx, id)
			if found[id] == nil {
				found[id] = handlesOf(job.Caller, true).Get(tx, id)
			}
			if found[id] == nil {
				return effect.Refuse(reasons.UnknownHandle, "%s is not a handle of this run; read the record again", id)
			}
		}
		return nil
	})
	if err != nil {
		return o, err
	}
	o.Call = action.Call{Action: job.Call.Action, Args: action.Args{}}
	var shown []string
	for _, arg := range spec.Args {
		for _, text := range job.Call.Args[arg.Name] {
			room := max(arg.Max, 256) // Past it Canonical refuses, so a small call cannot grow without bound.
			o.Call.Args[arg.Name] = append(o.Call.Args[arg.Name], handles.ReplaceAllStringFunc(text, func(id string) string {
				if found[id] == nil || arg.Kind == action.Reason || room < 0 {
					return id
				}
				room -= len(found[id].Value)
				switch arg.Kind {
				case action.Destination:
					shown = append(shown, id)
				case action.JSON:
					quoted, _ := json.Marshal(found[id].Value) // Strings always encode.
					return string(quoted[1 : len(quoted)-1])
				}
				return found[id].Value
			}))
		}
	}
	for id, h := range found {
		o.fields = append(o.fields, h.Field)
		o.forAgent.Add(h.Value, id)
		if !slices.Contains(shown, id) {
			o.forApprover.Add(h.Value, "[the real "+h.Field+"]")
		}
	}
	// guard "handles: a value goes only where it is released"
	o.fields = slices.Compact(slices.Sorted(slices.Values(o.fields)))
	o.Call, err = o.Call.Canonical()
	if err != nil {
		return o, effect.Refuse(reasons.InvalidHandle, "a handle's value does not fit the argument that it is in")
	}
	return o, nil
}

// hide keeps the values out of an error, whether that goes to the agent or to the broker's own log.
func (o *expanded) hide(err error) error {
	if refusal, ok := errors.AsType[*effect.Refusal](err); ok {
		return &effect.Refusal{Reason: refusal.Reason, Message: o.forAgent.String(refusal.Message)}
	}
	if err == nil || o.fields == nil || errors.Is(err, effect.ErrNoTrace) || errors.As(err, new(*effect.Denial)) {
		return err
	}
	return errors.New(o.forAgent.String(err.Error()))
}

// Name implements effect.Effect. The plan still holds the real values, so only its Resolved may be kept.
func (e Effect) Name(job effect.Job) (request.Plan, error) {
	o, err := e.expand(job)
	if err != nil {
		return request.Plan{}, err
	}
	plan, err := e.Inner.Name(o.Job)
	plan.Releases = o.fields
	return plan, o.hide(err)
}

// Inspect implements effect.Effect.
func (e Effect) Inspect(ctx context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	o, err := e.expand(job)
	if err != nil {
		return named, err
	}
	plan, err := e.Inner.Inspect(ctx, o.Job, named)
	if plan.Values == nil {
		plan.Values = provenance.Of(o.Call, plan.Resolved)
	}
	for i, v := range plan.Values {
		plan.Values[i].Shown = o.forApprover.String(v.Text)
	}
	plan.Releases = o.fields
	plan.Summary = o.forApprover.String(plan.Summary)
	for i, field := range plan.Preview {
		if !slices.Contains(plan.Destinations, field.Value) {
			plan.Preview[i].Value = o.forApprover.String(field.Value)
		}
	}
	return plan, o.hide(err)
}

// Perform implements effect.Effect.
func (e Effect) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	o, err := e.expand(job)
	if _, refused := errors.AsType[*effect.Refusal](err); err != nil && !refused && !job.Resend {
		err = effect.Refuse(reasons.Interrupted, "its handles could not be read, and nothing ran")
	}
	if err != nil {
		return effect.Outcome{}, err
	}
	outcome, err := e.Inner.Perform(ctx, o.Job)
	if err != nil {
		return effect.Outcome{}, o.hide(err)
	}
	return e.redact(o, outcome), nil
}

// Observe implements effect.Effect.
func (e Effect) Observe(ctx context.Context, job effect.Job) (effect.Observation, error) {
	o, gone := e.expand(job)
	seen, err := e.Inner.Observe(ctx, o.Job)
	if gone != nil { // Its run has ended, and with it the means to clean a result.
		seen.Result = nil
	}
	seen.Detail = o.forAgent.String(seen.Detail)
	if err == nil {
		seen.Outcome = e.redact(o, seen.Outcome)
	}
	return seen, o.hide(err)
}
