package remote

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/pkg/client"
)

// This file has what a worker replies. The types leave out what a worker may not decide: none
// can mark a field as trusted. What would enter the log is checked for its shape and size.

type inspected struct {
	Verdict
	Plan plan
}

type performed struct {
	Verdict
	Outcome Outcome
}

type observed struct {
	Verdict
	Seen observation
}

// Verdict is an error of a step that means more than its text. At most one part is set.
type Verdict struct {
	Refusal  *effect.Refusal  `json:",omitempty"`
	Deferred *effect.Deferred `json:",omitempty"`
	Gate     int              `json:",omitempty"` // the number of the gate's own error
}

func (v Verdict) verdict() Verdict { return v }

// verdictOf returns an error as a verdict if it is one, and otherwise as it is.
func verdictOf(err error) (Verdict, error) {
	if own, ok := errors.AsType[*gateError](err); ok {
		return Verdict{Gate: own.Number}, nil
	}
	if refusal, ok := errors.AsType[*effect.Refusal](err); ok {
		return Verdict{Refusal: refusal}, nil
	}
	if deferred, ok := errors.AsType[*effect.Deferred](err); ok {
		return Verdict{Deferred: deferred}, nil
	}
	return Verdict{}, err
}

// maxText is the most bytes in a worker's message, detail or reference.
const maxText = 64 << 10

var errMalformed = errors.New("the worker's reply breaks the contract of an effect")

func checkReason(reason reasons.Reason, message string, err error) error {
	// guard "workers: a reason is in the table"
	if !reason.Known() || len(message) > maxText {
		return errMalformed
	}
	return err
}

// plan is a request.Plan with the parts that are not stored.
type plan struct {
	Stored      request.Plan
	Provisional bool
	Values      []request.Value
}

func packPlan(p request.Plan) plan { return plan{p, p.Provisional, p.Values} }

func (p plan) unpack() request.Plan {
	p.Stored.Provisional, p.Stored.Values = p.Provisional, p.Values
	return p.Stored
}

// Outcome is an effect.Outcome on its way from a worker.
type Outcome struct {
	Ref    string
	Result json.RawMessage `json:",omitempty"`
	Seen   *observation
}

type observation struct {
	Outcome         Outcome
	Effect          client.Effect
	Message, Detail string
	Again           time.Duration
}

// PackOutcome encodes an outcome's result.
func PackOutcome(o effect.Outcome) (packed Outcome, err error) {
	packed.Ref = o.Ref
	if o.Result != nil {
		packed.Result, err = json.Marshal(o.Result)
	}
	if err != nil || o.Seen == nil {
		return packed, err
	}
	seen, err := packObservation(*o.Seen)
	packed.Seen = &seen
	return packed, err
}

// Unpack checks an outcome, and returns it with its result still encoded.
func (o Outcome) Unpack() (effect.Outcome, error) {
	outcome := effect.Outcome{Ref: o.Ref}
	if len(o.Ref) > maxText {
		return effect.Outcome{}, errMalformed
	}
	if o.Result != nil {
		outcome.Result = o.Result
	}
	if o.Seen == nil {
		return outcome, nil
	}
	seen, err := o.Seen.unpack()
	outcome.Seen = &seen
	return outcome, err
}

func packObservation(seen effect.Observation) (observation, error) {
	outcome, err := PackOutcome(seen.Outcome)
	return observation{outcome, seen.Effect, seen.Message, seen.Detail, seen.Again}, err
}

var knownEffects = []client.Effect{client.Confirmed, client.Unconfirmed, client.Reversed, client.Mismatch}

func (o observation) unpack() (effect.Observation, error) {
	if !slices.Contains(knownEffects, o.Effect) || max(len(o.Message), len(o.Detail)) > maxText {
		return effect.Observation{}, errMalformed
	}
	o.Outcome.Seen = nil
	outcome, err := o.Outcome.Unpack()
	return effect.Observation{Outcome: outcome, Effect: o.Effect, Message: o.Message, Detail: o.Detail, Again: o.Again}, err
}
