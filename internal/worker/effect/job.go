package effect

import (
	"context"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/service"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Job is one request, as its effect sees it. It holds the caller's own options, and never the whole policy.
type Job struct {
	ID     string // the request's
	Ledger string // the ledger's id: with ID, unique everywhere
	Call   action.Call
	Caller policy.Caller
	Excerpt
	Gate   Gate   `json:"-"`
	Grants Grants `json:"-"` // nil in a worker

	// Options are the grant's, narrowed by every matching limit. Perform has them, and so does Inspect unless the name is provisional.
	Options policy.Options

	// Submit puts another call of the same action and caller through the door, as a request of its own,
	// and waits a while for its outcome. It is for Perform, such as to follow a redirect.
	Submit func(context.Context, action.Args) (client.Answer, error) `json:"-"`
	// ReadSecret returns the value of one of Plan.Secrets, and of no other. It is for Perform.
	ReadSecret func(name string) (string, error) `json:"-"`

	// For a request that has been decided on before:
	Plan         request.Plan
	Traced       bool      // every value that chose what is fetched came from somewhere trusted
	Claimed      time.Time // when it was first claimed
	Resend       bool      // an earlier attempt's outcome is unknown
	Deferred     bool      // the provider answered an attempt with a *Deferred
	Acknowledged bool      // the provider has said that it acted
	Ref          string    // the provider's id for the effect, if known
}

// Excerpt is the part of the policy that concerns one call, apart from its grant. Nothing in it may be changed.
type Excerpt struct {
	Version     int64                     // of the policy; 0 if it is not a stored one
	UID         uint32                    // the account of the caller's subject
	Root        string                    // the folder of the caller's workspace, or ""
	Hidden      []string                  // what a sandbox of this caller's must not show
	Roots       map[string]bool           // of all workspaces, for an action that starts a sandbox
	Secrets     map[string]*policy.Secret // by name: those that the call names, or that are bound to the plugin that it names
	Confined    bool                      // the caller's subject is said to be
	Credentials map[string][]string       // by origin, the headers that carry its secrets, for an action on a URL
	Table       *policy.Records           // the one that the call names, or nil
	Service     *service.Service          `json:"-"` // likewise
	Egress      []policy.Pattern          // the allowed destinations, for an action that sends
	Phones      []string                  // the approvers', likewise
	Emails      []string                  // at which approvers get notices, likewise
}

// Gate answers an effect's questions about the caller's own grants.
type Gate interface {
	// Admit judges what Inspect has found a provisional name to stand for, and returns the options that
	// apply. Its error, which is a *Denial unless the ledger failed, is for Inspect to return as it is.
	Admit(action.Resolved) (policy.Options, error)

	// AdmitsEach reports, for each resource, whether Admit would admit that alone.
	AdmitsEach(resources []string) ([]bool, error)
	// Match describes the first of the caller's grants for this action that matches, whatever it would decide, or is nil.
	Match(action.Resolved) *Match
}

// Match is the part of a grant that an effect may see.
type Match struct {
	ID                string
	Position          int // in the policy
	Resources, Except []policy.Pattern
	NotAfter          time.Time      // zero for never
	Options           policy.Options // before any limit narrows them
}

// Earliest returns the first grant to match any of several names for one call, and that name.
// So no spelling picks its own grant. With no match, it returns nil and the first name.
func Earliest(g Gate, names ...action.Resolved) (earliest *Match, name action.Resolved) {
	name = names[0]
	for _, other := range names {
		if m := g.Match(other); m != nil && (earliest == nil || m.Position < earliest.Position) {
			earliest, name = m, other
		}
	}
	return earliest, name
}

// Grants answers further questions, for an effect that runs beside the monitor.
type Grants interface {
	// ToolGrants returns the caller's grants for a tool, and the first of them that takes these arguments, or nil.
	ToolGrants(tool string, args map[string][]string) (all []*policy.Grant, first *policy.Grant)
	// Grantable reports whether the caller has any grant for another action.
	Grantable(action string) bool
}

// Denial is the error with which the gate refuses to admit a call.
type Denial struct {
	Resolved action.Resolved // what it judged
	Decision policy.Decision
}

func (d *Denial) Error() string { return "not admitted: " + d.Decision.Reason }

// Reason says why.
func (d *Denial) Reason() reasons.Reason { return reasons.Reason(d.Decision.Reason) }
