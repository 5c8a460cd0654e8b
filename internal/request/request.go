// Package request holds the plain types that every layer shares. It does no I/O, and imports no layer.
package request

import (
	"encoding/json"
	"time"

	"countersign/internal/request/reasons"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Request is one proposed call and all that has become of it.
type Request struct {
	ID string `json:"id"`
	policy.Caller
	Peer                         // who asked
	Broker      string           `json:"broker"` // which took it, or last sent it
	Action      string           `json:"action"`
	Amount      action.Money     `json:"amount,omitzero"`
	Depth       int              `json:"depth,omitempty"` // how many requests led to it
	Plugin      string           `json:"plugin,omitempty"`
	Traits      Traits           `json:"traits,omitzero"`
	Draws       map[string]int64 `json:"draws,omitempty"`  // what it takes from each of the run's trusted amounts
	Traced      bool             `json:"traced,omitempty"` // its arguments all traced, so the trusted fields of its result count as trusted
	Policy      int64            `json:"policy"`
	Grant       string           `json:"grant,omitempty"`
	Verdict     string           `json:"verdict,omitempty"`  // the policy's first, if it was asked
	Observed    reasons.Reason   `json:"observed,omitempty"` // what would have stopped it, had its subject not been observed
	Fingerprint string           `json:"fingerprint,omitempty"`
	// FingerprintVersion says how Fingerprint was made. A request without one has the first.
	FingerprintVersion int       `json:"fingerprint_version,omitempty"`
	Created            time.Time `json:"created"`
	Records            []int64   `json:"records"`

	Status Status         `json:"status"`
	Reason reasons.Reason `json:"reason"`
	Effect client.Effect  `json:"effect,omitempty"`
	Ref    string         `json:"ref,omitempty"`
	Due    time.Time      `json:"due,omitzero"` // when the broker next looks at it; zero for never

	// A repeat is recognised by these keyed digests.
	Key    string `json:"key,omitempty"`    // of the agent's idempotency key
	Asked  string `json:"asked,omitempty"`  // of the call as the agent wrote it
	Digest string `json:"digest,omitempty"` // of the call with its resource resolved

	Approvers []string          `json:"approvers,omitempty"`
	Quorum    int               `json:"quorum,omitempty"`
	Methods   []policy.Method   `json:"methods,omitempty"` // if set, they narrow each approver's own
	Unasked   []string          `json:"unasked,omitempty"` // the approvers whose turn has not come, in order
	Posts     []Post            `json:"posts,omitempty"`   // to be updated when it ends
	Expires   time.Time         `json:"expires,omitzero"`
	Terms     Terms             `json:"terms,omitzero"`
	Offers    map[string]string `json:"offers,omitempty"` // by phone: what became of its code
	Reuses    string            `json:"reuses,omitempty"` // the request whose reusable approval it was claimed under
	Votes     []Vote            `json:"votes,omitempty"`

	Claimed time.Time `json:"claimed,omitzero"`
	Settled time.Time `json:"settled,omitzero"`
	Looks   int       `json:"looks,omitempty"` // tries at claiming it or reading it back that came to nothing; they lengthen its back-off
	Resends int       `json:"resends,omitempty"`
	// Deferred means that the provider kept the call, and may carry it out by itself. It is never sent again.
	Deferred bool `json:"deferred,omitempty"`
	// Carried means that the broker does not have all of the call. Once approved, it is claimed when its caller presents that again.
	Carried bool `json:"carried,omitempty"`
	// PaidAfterAll means that it is recorded as failed, and reconciling has since found its payment.
	PaidAfterAll bool `json:"paid_after_all,omitempty"`

	Summary string `json:"-"`
	Body    *Body  `json:"-"` // nil in lists, and once erased
	// The ids under which the large parts of the body are stored, if it has any.
	BulkyArgs   string `json:"bulky_args,omitempty"`
	BulkyResult string `json:"bulky_result,omitempty"`

	Logged action.Args    `json:"-"` // its plan's, even if it was denied
	Quoted map[string]any `json:"-"` // its arguments as the log will hold them
}

// Terms make an approval reusable. The zero value means once.
type Terms struct {
	Uses int           `json:"uses"`
	For  time.Duration `json:"for"`
}

// Vote is one person's approval.
type Vote struct {
	By           string        `json:"by"`
	Method       policy.Method `json:"method,omitempty"` // without one, a code
	Person       string        `json:"phone"`            // the approver's, which is their phone if they have one
	Verification string        `json:"verification"`
	At           time.Time     `json:"at"`
}

// Post is a notice of a request that its service lets the broker change later.
type Post struct {
	Service policy.Service `json:"service"`
	Ref     string         `json:"ref"` // the service's id for it
}

// Waiting reports whether the request is neither claimed nor ended. It may be void all the same: see Tx.Void.
func (r *Request) Waiting() bool { return r.Status.Waiting() }

// Body is the part of a request that may be personal. Where the request has BulkyArgs,
// Call and Plan are a short form until Tx.LoadArgs, and likewise Result is nil until Tx.LoadResult.
type Body struct {
	Call     action.Call     `json:"call"`
	Plan     *Plan           `json:"plan,omitempty"` // nil if it was never resolved
	Message  string          `json:"message,omitempty"`
	Result   json.RawMessage `json:"result,omitempty"`
	Origin   *client.Origin  `json:"origin,omitempty"`
	Untraced []string        `json:"untraced,omitempty"` // each argument and value that came from nowhere trusted
	Trimmed  bool            `json:"trimmed,omitempty"`  // what it resolved to was too large to keep
}
