package ledger

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"countersign/internal/plain"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Status is where a request stands.
type Status string

// The statuses. Agents see Approved as running.
const (
	New      Status = ""
	Pending  Status = "pending"
	Approved Status = "approved" // by enough people, and not yet claimed
	Running  Status = "running"
	Denied   Status = "denied"
	Done     Status = "done"
	Failed   Status = "failed"
	Unknown  Status = "unknown"
)

// Transitions lists every move that a request can make, under the type of record that it takes.
var Transitions = map[audit.Type]map[Status][]Status{
	audit.Deny:     {New: {Denied, Failed}, Pending: {Denied}, Approved: {Denied}},
	audit.Hold:     {New: {Pending}},
	audit.Code:     {Pending: {Pending}},
	audit.Approve:  {Pending: {Pending, Approved}},
	audit.Claim:    {New: {Running}, Approved: {Running}},
	audit.Outcome:  {Running: {Done, Failed, Unknown}, Unknown: {Done, Failed}},
	audit.Resend:   {Unknown: {Running}},
	audit.ReadBack: {Done: {Done}},
}

// Request is one proposed call and all that has become of it.
type Request struct {
	ID string `json:"id"`
	policy.Caller
	UID         uint32           `json:"uid"`
	Broker      string           `json:"broker"` // which took it, or last sent it
	Action      string           `json:"action"`
	Amount      action.Money     `json:"amount,omitzero"`
	Depth       int              `json:"depth,omitempty"` // how many requests led to it
	Plugin      string           `json:"plugin,omitempty"`
	Draws       map[string]int64 `json:"draws,omitempty"`  // on the run's trusted amounts
	Traced      bool             `json:"traced,omitempty"` // so the trusted fields of what it fetches are trusted
	Policy      int64            `json:"policy"`
	Grant       string           `json:"grant,omitempty"`
	Verdict     string           `json:"verdict,omitempty"` // the policy's first, if it was asked
	Fingerprint string           `json:"fingerprint,omitempty"`
	Created     time.Time        `json:"created"`
	Records     []int64          `json:"records"`

	Status Status        `json:"status"`
	Reason string        `json:"reason"`
	Effect client.Effect `json:"effect,omitempty"`
	Ref    string        `json:"ref,omitempty"`
	Due    time.Time     `json:"due,omitzero"` // when the broker next looks at it; zero for never

	// For repeats, as keyed digests: the agent's key, the call as asked, and the call as resolved.
	Key    string `json:"key,omitempty"`
	Asked  string `json:"asked,omitempty"`
	Digest string `json:"digest,omitempty"`

	Approvers []string          `json:"approvers,omitempty"`
	Quorum    int               `json:"quorum,omitempty"`
	Expires   time.Time         `json:"expires,omitzero"`
	Terms     Terms             `json:"terms,omitzero"`
	Offers    map[string]string `json:"offers,omitempty"` // by phone: what became of its code
	Votes     []Vote            `json:"votes,omitempty"`

	Claimed time.Time `json:"claimed,omitzero"`
	Settled time.Time `json:"settled,omitzero"`
	Looks   int       `json:"looks,omitempty"` // attempts to move it on that came to nothing
	Resends int       `json:"resends,omitempty"`
	// Deferred means that the provider kept the call, and may carry it out by itself. It is never sent again.
	Deferred bool `json:"deferred,omitempty"`
	// PaidAfterAll means that it is recorded as failed, and reconciling has since found its payment.
	PaidAfterAll bool `json:"paid_after_all,omitempty"`

	Summary string `json:"-"`
	Body    *Body  `json:"-"` // nil in lists, and once erased
	// The ids under which the large parts of the body are stored, if it has any.
	BulkyArgs   string `json:"bulky_args,omitempty"`
	BulkyResult string `json:"bulky_result,omitempty"`

	quoted map[string]any // its arguments as the log will hold them
}

// Terms make an approval reusable. The zero value means once.
type Terms struct {
	Uses int           `json:"uses"`
	For  time.Duration `json:"for"`
}

// Vote is one person's approval.
type Vote struct {
	By           string    `json:"by"`
	Phone        string    `json:"phone"`
	Verification string    `json:"verification"`
	At           time.Time `json:"at"`
}

func (s Status) waiting() bool { return s == Pending || s == Approved }
func (s Status) refused() bool { return s == Denied || s == Failed }
func (s Status) open() bool    { return s.waiting() || s == Running || s == Unknown }

// Waiting reports whether the request is neither claimed nor ended. It may be void all the same: see Tx.Void.
func (r *Request) Waiting() bool { return r.Status.waiting() }

// An effect is sent again at most MaxResends times, and well inside the day for which Stripe remembers its key.
const (
	MaxResends   = 8
	resendWithin = 12 * time.Hour
)

// MayResend reports whether a request whose outcome is unknown could safely be sent again.
func (tx *Tx) MayResend(r *Request) bool {
	spec, _ := action.Lookup(r.Action)
	// guard "ledger: a deferred payment is not sent again"
	return spec.Idempotent && !r.Deferred && r.Resends < MaxResends && tx.Now.Sub(r.Claimed) <= resendWithin
}

// An id is a letter and seven more characters, with none that look alike.
const alphabet = "abcdefghjkmnpqrstvwxyz23456789"

// ValidID reports whether id could be a request's.
func ValidID(id string) bool { return len(id) == 8 && strings.Trim(id, alphabet) == "" }

// NewID returns a random request id, which may be taken.
func NewID() string {
	id := make([]byte, 8)
	_, _ = rand.Read(id) // It never fails.
	for i, b := range id {
		id[i] = alphabet[int(b)%(22+8*min(i, 1))]
	}
	return string(id)
}

// Taken reports whether a request has this id.
func (tx *Tx) Taken(id string) bool {
	return tx.one(`SELECT seq FROM request WHERE id = $1`, []any{id}, new(int64))
}

// Move changes a request's status and logs it: nothing else may do either. The
// record needs its Type and what is particular to it; the rest comes from r.
func (tx *Tx) Move(r *Request, to Status, record audit.Record) {
	from := r.Status
	if !slices.Contains(Transitions[record.Type][from], to) {
		tx.reject(fmt.Errorf("request %s cannot go from %q to %q by %s", r.ID, from, to, record.Type))
		return
	}
	r.Status = to
	if to != from {
		r.Reason = record.Reason
	}
	tx.log(r, record, from == New)
	tx.countStatus(r, from, to)
	if to != from && (from == Pending || to == Pending) {
		tx.pendingChanged = true
	}
	switch {
	case to.refused():
		r.Due, r.Digest = time.Time{}, ""
		if from == New {
			r.Key = "" // Nothing came of it, so the key may be tried again.
		} else if !r.Claimed.IsZero() {
			tx.release(r)
		}
	case to == Unknown:
		// guard "ledger: an unknown outcome keeps its budget"
		tx.countUntilSettled(r)
	case from == Unknown: // It is being sent again, or its money may have moved only now.
		tx.renew(r)
	}
	tx.save(r, from == New)
}

// log appends the record of a move. A request's first commits to its rule and its arguments.
func (tx *Tx) log(r *Request, record audit.Record, first bool) {
	record.Request, record.Subject, record.Purpose, record.Action = r.ID, r.Subject, r.Purpose, r.Action
	record.Fingerprint, record.Amount, record.Currency = r.Fingerprint, r.Amount.Minor, r.Amount.Currency
	record.Run, record.Status, record.Effect, record.Ref = r.Run, string(r.Status), string(r.Effect), r.Ref
	var rule, args any
	if first {
		if r.quoted == nil {
			tx.ledger.Quote(r)
		}
		if r.Status.refused() {
			// guard "shares: a refusal's quotes are bounded together"
			tx.ledger.quoteLess(r)
		}
		if len(r.quoted) > 0 {
			args = r.quoted
		}
		record.UID, rule = &r.UID, null(r.Grant)
	}
	tx.AppendWith(record, rule, args)
	r.Records = append(r.Records, tx.Seq)
}

// Deny ends a request that has not been claimed.
func (tx *Tx) Deny(r *Request, reason string) {
	tx.Move(r, Denied, audit.Record{Type: audit.Deny, Reason: reason})
}

// Postpone sets when the broker next looks at a request, which is no event for the log.
func (tx *Tx) Postpone(r *Request, due time.Time) {
	r.Due = due
	tx.save(r, false)
}

// maxSummary bounds what every list of requests reads of each.
const maxSummary = 2 << 10

func (tx *Tx) save(r *Request, fresh bool) {
	var body, asked any
	if r.Body != nil {
		body = tx.encode(r.Body.inRow(r))
	}
	if r.Digest != "" && r.Asked != r.Digest {
		asked = r.Asked
	}
	portable := 0
	if spec, _ := action.Lookup(r.Action); spec.Portable {
		portable = 1
	}
	columns := []any{r.Records[0], string(r.Status), null(r.Digest), milliseconds(r.Due), tx.encode(r), body, asked, null(r.Run), r.Broker, portable}
	if fresh {
		before := tx.written
		tx.exec(`INSERT INTO request (seq, status, digest, due, doc, body, asked, run, broker, portable, id, subject, repeat_key, summary)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)`,
			append(columns, r.ID, r.Subject, null(r.Key), null(plain.Cut(r.Summary, maxSummary)))...)
		tx.Charge(r.Subject, tx.written-before)
	} else {
		tx.exec(`UPDATE request SET status = $2, digest = $3, due = $4, doc = $5, body = COALESCE($6, body),
			asked = $7, run = $8, broker = $9, portable = $10 WHERE seq = $1`, columns...)
	}
	if !fresh || r.Waiting() {
		tx.changed = true
	}
	if r.Records[0] <= tx.erased {
		tx.eraseRequests(r.Records[0]-1, r.Records[0])
	}

	var ended time.Time // zero while the request may still need its bulk
	switch {
	case r.Status.refused():
		ended = unwanted
	case !r.Status.open() && r.Due.IsZero():
		ended = tx.Now
	}
	tx.endBulk(r.BulkyArgs, ended)
	tx.endBulk(r.BulkyResult, ended)
}
