package ledger

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/pkg/audit"
)

// Version is a policy that is or was the active one.
type Version struct {
	Version   int64     `json:"version"`
	At        time.Time `json:"at"`
	How       string    `json:"how"` // adopted, applied, narrowed, approved or forced
	AppliedBy string    `json:"applied_by"`
	request.Peer
	ApprovedBy []string `json:"approved_by,omitempty"`
	Request    string   `json:"request,omitempty"` // that approved it
	Source     string   `json:"source,omitempty"`
}

// Activate makes v the active policy, and voids all that waits under the earlier one.
func (tx *Tx) Activate(v *Version) {
	tx.void(Everyone, reasons.Stale)
	tx.Policy++
	v.Version, v.At, tx.changed = tx.Policy, tx.Now, true
	tx.exec(`INSERT INTO policy VALUES ($1, $2, $3)`, v.Version, v.Request, tx.encode(v))
	sum := sha256.Sum256([]byte(v.Source))
	detail := map[string]string{}
	if len(v.ApprovedBy) > 0 {
		detail["approved_by"] = strings.Join(v.ApprovedBy, ",")
	}
	// The source's hash is committed like a rule: a bare one would let an agent test guesses at the policy.
	tx.AppendWith(v.Stamp(audit.Record{Type: audit.Policy, Reason: v.How, By: v.AppliedBy, Approval: v.Request, Detail: detail}),
		"sha256:"+hex.EncodeToString(sum[:]), nil)
}

// Active returns the active policy, or nil before the first.
func (tx *ReadTx) Active() *Version { return tx.version(`version = $1`, tx.Policy) }

// ActivatedBy returns the policy that a request made active, or nil.
func (tx *ReadTx) ActivatedBy(id string) *Version { return tx.version(`request = $1`, id) }

func (tx *ReadTx) version(where string, arg any) (v *Version) {
	var doc []byte
	if tx.one(`SELECT doc FROM policy WHERE `+where, []any{arg}, &doc) {
		tx.decode(doc, &v)
	}
	return v
}

// Versions returns every policy, oldest first, without its source.
func (tx *ReadTx) Versions() (all []Version) {
	var doc []byte
	tx.each(`SELECT doc FROM policy ORDER BY version`, nil, func() {
		var v Version
		tx.decode(doc, &v)
		v.Source = ""
		all = append(all, v)
	}, &doc)
	return all
}

// Voids is what a change of policy ends.
type Voids struct {
	Waiting   int64    `json:"waiting"`            // requests
	Requests  []string `json:"requests,omitempty"` // the ids of the oldest few
	Reusables int      `json:"reusable_approvals"`
}

// WouldVoid returns what a new version would end now.
func (tx *ReadTx) WouldVoid() (v Voids) {
	for _, share := range tx.Shares() {
		v.Waiting += share.Waiting()
	}
	for _, r := range tx.Open(Filter{Status: request.Pending, Limit: 10}).Requests {
		v.Requests = append(v.Requests, r.ID)
	}
	v.Reusables = len(Reusables.All(tx))
	return v
}

func (v Voids) String() string {
	var parts []string
	if v.Waiting > 0 {
		ids := strings.Join(v.Requests, ", ")
		if int64(len(v.Requests)) < v.Waiting {
			ids = strings.TrimPrefix(ids+" and more", " ")
		}
		parts = append(parts, fmt.Sprintf("%s (%s), which the agents must submit again", display.Count(int(v.Waiting), "waiting request"), ids))
	}
	if v.Reusables > 0 {
		parts = append(parts, display.Count(v.Reusables, "reusable approval"))
	}
	return strings.Join(parts, ", and ")
}
