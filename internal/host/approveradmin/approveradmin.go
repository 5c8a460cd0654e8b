// Package approveradmin invites approvers to enroll a passkey, and lists, exports and revokes their keys.
package approveradmin

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/monitor"
	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/approval/passkeys"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Invite returns a link by which an approver enrolls one passkey.
func Invite(c *config.Config, l *ledger.Ledger, name, by string, lasts time.Duration, caller request.Peer) (monitor.Invited, error) {
	return monitor.New(c, l, monitor.Outside{}).Invite(name, by, lasts, caller)
}

// Approver is one of the active policy's, with what the ledger knows of them.
type Approver struct {
	operator.Away
	Methods []policy.Method `json:"methods"`
	Keys    []*passkeys.Key `json:"keys"`
}

// List returns the approvers, by name.
func List(l *ledger.Ledger) (all []Approver, err error) {
	all = []Approver{}
	err = l.Read(func(tx *ledger.ReadTx) error {
		v := tx.Active()
		if v == nil {
			return ledger.ErrNone
		}
		p, err := monitor.ParseActive(v)
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(p.Approvers)) {
			keys := slices.DeleteFunc(passkeys.Keys.All(tx), func(k *passkeys.Key) bool { return k.Approver != name })
			slices.SortFunc(keys, func(a, b *passkeys.Key) int { return a.Enrolled.Compare(b.Enrolled) })
			all = append(all, Approver{approval.Absence(tx, name), p.Approvers[name].Methods(), keys})
		}
		return nil
	})
	return all, err
}

// Export returns the text that audit.ParseApprovers reads.
func Export(all []Approver) string {
	lines := []string{"# For 'countersign-verify --approvers'. Check each key's name with its owner, and keep earlier lines for earlier approvals."}
	for _, a := range all {
		for _, k := range a.Keys {
			lines = append(lines, fmt.Sprintf("%s passkey %s # %s", a.Approver, base64.StdEncoding.EncodeToString(k.Public), k.Name))
		}
		for _, m := range a.Methods {
			if m != policy.Passkey {
				lines = append(lines, fmt.Sprintf("%s %s # only the broker vouches for an approval by %s", a.Approver, m, m.Label()))
			}
		}
	}
	return strings.Join(lines, "\n")
}

// Revoke ends one of an approver's passkeys or, if key is "", all of them, any link, and any key that waits for the admins. It returns their names.
// That only narrows authority, so it needs nobody's approval.
func Revoke(l *ledger.Ledger, name, key, by string, caller request.Peer) (revoked []string, err error) {
	revoked = []string{}
	err = l.Write(func(tx *ledger.Tx) error {
		for _, k := range passkeys.Keys.All(tx) {
			if k.Approver == name && k.Name == cmp.Or(strings.ToLower(key), k.Name) {
				passkeys.Revoke(tx, k, caller.Stamp(audit.Record{Reason: "revoked", By: by}))
				revoked = append(revoked, k.Name)
			}
		}
		begun := 0
		if key == "" {
			begun = passkeys.CancelInvitations(tx, name) + cancelEnrollments(tx, name)
		}
		if len(revoked)+begun == 0 {
			return wire.Errorf(reasons.NotFound, "%.64q has no such passkey, so nothing was revoked; see 'countersign-broker approver list'", name)
		}
		return nil
	})
	return revoked, err
}

// cancelEnrollments denies the requests to put a key of an approver's in force, and returns how many there were.
func cancelEnrollments(tx *ledger.Tx, name string) (n int) {
	for _, status := range []request.Status{request.Pending, request.Approved} {
		filter := ledger.Filter{Subject: new(""), Status: status, Whole: true}
		for more := true; more; {
			page := tx.Open(filter)
			for _, r := range page.Requests {
				// guard "passkeys: revoking ends a key that waits for the admins"
				if r.Action == action.EnrollApprover && r.Body != nil && r.Body.Call.Args.Get("approver") == name {
					tx.Deny(r, reasons.Canceled)
					n++
				}
			}
			filter.After, more = page.Last, page.More
		}
	}
	return n
}
