// Package effect is the contract between the broker's one door and the small
// packages that act on the world.
package effect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"countersign/internal/operator"
	"countersign/internal/provenance"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Effect carries out one action. Its methods are called concurrently, and must return soon after ctx ends.
type Effect interface {
	// Resolve fetches the facts and changes nothing. It runs before the decision,
	// and again before an approved request is claimed. With a *Refusal it still
	// sets Plan.Resource as well as it can, so that the broker can hide the
	// refusal from a caller with no grant for that resource.
	Resolve(ctx context.Context, job Job) (Plan, error)

	// Perform acts, after the claim. A *Refusal promises that nothing happened,
	// in this attempt or an earlier one. Any other error makes the outcome unknown.
	Perform(ctx context.Context, job Job) (Outcome, error)

	// Observe reads the effect back from the authority, by job.Ref if it is known,
	// and changes nothing. It returns ErrNoTrace if it looked and found nothing,
	// and a *Refusal if it found that the attempt definitely failed.
	Observe(ctx context.Context, job Job) (Observation, error)
}

// ErrNoTrace means that the authority shows no sign of the effect, which is not proof that there was none.
var ErrNoTrace = errors.New("no trace of the effect")

// Job is one request, as its effect sees it.
type Job struct {
	ID     string // the request's
	Ledger string // the ledger's id: with ID, unique everywhere
	Call   action.Call
	Caller policy.Caller
	Policy *policy.Policy

	// Submit puts another call of the same caller's through the door, as a request of its own, and
	// waits a while for its outcome. It is for Perform, such as to follow a redirect.
	Submit func(context.Context, action.Call) (client.Answer, error)

	// For Perform and Observe:
	Traced  bool // every value that chose what is fetched came from somewhere trusted
	Plan    Plan
	Options policy.Options // the grant's, narrowed by every matching limit; Perform only
	Claimed time.Time      // when it was first claimed
	Resend  bool           // an earlier attempt's outcome is unknown
	Ref     string         // the provider's id for the effect, if known
}

// Plan is a resolved call, and how to show it to a person.
type Plan struct {
	action.Resolved
	Summary string           `json:"summary,omitempty"` // one short line for a phone, free of the agent's prose
	Preview []operator.Field `json:"preview,omitempty"` // the whole effect; the broker's clients escape it

	// Values are what must trace inside a run. If nil, they are the call's arguments as the table describes them.
	Values []provenance.Value `json:"-"`
}

// Outcome is what Perform did.
type Outcome struct {
	Ref    string
	Result any // shown to the agent as JSON

	// Fields says which fields of Result, or of the part of it named Under, are trusted or sensitive.
	Fields policy.Fields
	Under  string
	Origin *client.Origin // filled in by package contain

	// Seen takes the place of the first Observe, for an effect that has no other authority to ask, such as a read.
	Seen *Observation
}

// Observation is what the authority shows now.
type Observation struct {
	Outcome // a nil Result keeps the earlier one
	Effect  client.Effect
	Detail  string        // for the log: what differs or failed, free of personal data
	Again   time.Duration // when to look again; 0 means never
}

// Refusal is a definite no, with words that are safe for the agent and the log.
type Refusal struct {
	Reason  string // a stable code
	Message string // what to do next
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a *Refusal.
func Refuse(reason, format string, args ...any) error {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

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
