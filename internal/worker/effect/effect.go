// Package effect is the contract between the monitor, which decides, and the small
// packages that carry out actions.
package effect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Effect carries out one action, in four steps. Its methods are called concurrently, and must return soon after ctx ends.
//
// Name and Inspect run before the decision, and again before an approved request is claimed or a lost
// one is sent again. With a *Refusal they still set Plan.Resource as well as they can, so that
// the door can hide the refusal from a caller with no grant for that resource.
type Effect interface {
	// Name says what a call acts on, from the job alone: it asks no provider, touches no file and
	// starts no program. The gate admits or denies the call by this plan. So unless the plan is
	// Provisional, its Resource, Amount, Plugin and Attributes must be the final ones.
	Name(job Job) (request.Plan, error)

	// Inspect completes the plan that Name made, once the gate has admitted it. It fetches
	// the facts and changes nothing. The switch cancels ctx.
	Inspect(ctx context.Context, job Job, named request.Plan) (request.Plan, error)

	// Perform acts, after the claim. A *Refusal promises that nothing happened,
	// in this attempt or an earlier one, and that nothing still can. Any other error makes the
	// outcome unknown, and after a *Deferred the effect is never sent again.
	Perform(ctx context.Context, job Job) (Outcome, error)

	// Observe reads the effect back from the authority, by job.Ref if it is known,
	// and changes nothing. It returns ErrNoTrace if it looked and found nothing,
	// and a *Refusal if it found that the attempt definitely failed.
	Observe(ctx context.Context, job Job) (Observation, error)
}

// Decider is an effect that does nothing but say how it was allowed. The door can then record its outcome with its claim.
type Decider interface {
	Decide(policy.Options) Observation
}

// NoFacts is embedded by an effect that has nothing to look up before the decision. Its Inspect adds nothing.
type NoFacts struct{}

// Inspect implements Effect.
func (NoFacts) Inspect(_ context.Context, _ Job, named request.Plan) (request.Plan, error) {
	return named, nil
}

func (NoFacts) noFacts() {}

// HasFacts reports whether an effect's Inspect does anything.
func HasFacts(e Effect) bool {
	_, none := e.(interface{ noFacts() })
	return !none
}

// ErrPanicked means that a step met a bug. It fails one request, and not its process.
var ErrPanicked = errors.New("the broker met a bug")

// ErrNoTrace means that the authority shows no sign of the effect, which is not proof that there was none.
var ErrNoTrace = errors.New("no trace of the effect")

// Outcome is what Perform did.
type Outcome struct {
	Ref    string
	Result any // shown to the agent as JSON

	// Fields says which fields of Result, or of the part of it named Under, are trusted or sensitive.
	Fields policy.Fields
	Under  string
	Origin *client.Origin // filled in by package handles

	// Seen takes the place of the first Observe, for an effect that has no other authority to ask, such as a read.
	Seen *Observation
}

// Observation is what the authority shows now.
type Observation struct {
	Outcome               // a nil Result keeps the earlier one
	Effect  client.Effect // Confirmed only if the authority was read, and agreed
	Message string        // for the agent: what happened, if the usual words for Effect would mislead
	Detail  string        // for the log: what differs or failed, free of personal data
	Again   time.Duration // when to look again; 0 means never
}

// Refusal is a definite failure, with a message that is safe for the agent and the log.
type Refusal struct {
	Reason  reasons.Reason
	Message string // what to do next
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a *Refusal.
func Refuse(reason reasons.Reason, format string, args ...any) error {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Deferred means that the provider has kept the call, and may carry it out later by itself.
type Deferred struct {
	Reason  reasons.Reason
	Message string // for the agent
}

func (d *Deferred) Error() string { return d.Message }

// Lister is an Effect whose authority can list what it holds, for reconciling.
type Lister interface {
	// List calls each for every entry made since then, by anyone. It fails rather than return a partial list.
	List(ctx context.Context, ledger string, since time.Time, each func(Entry) error) error
}

// Entry is one thing that the authority holds.
type Entry struct {
	Ref      string
	Request  string // the request that it is tagged with, if the tag names this ledger
	Resource string
	Amount   action.Money
	Created  time.Time
	Void     bool // failed or canceled: no money moved
}
