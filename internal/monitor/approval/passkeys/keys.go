// Package passkeys is approval by a WebAuthn assertion over a request's own terms. It also keeps the
// approvers' public keys, the links by which they enroll one, and their sessions on the page.
package passkeys

import (
	"bytes"
	"encoding/base64"
	"slices"
	"time"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Method verifies assertions that were made on one site.
type Method struct {
	Ledger *ledger.Ledger
	Site   relay.Site // empty if there is no gateway
}

var _ approval.Method = (*Method)(nil)

// Key is an enrolled passkey. Nothing in it is secret.
type Key struct {
	Name       string    `json:"name"` // see audit.KeyName
	Approver   string    `json:"approver"`
	Credential []byte    `json:"credential"`
	Public     []byte    `json:"public"`
	Host       string    `json:"host"` // the only one that a browser will use it on
	Counter    uint32    `json:"counter,omitempty"`
	Syncs      bool      `json:"syncs,omitempty"`
	Enrolled   time.Time `json:"enrolled,omitzero"`
	By         string    `json:"by"` // who invited its owner
	LastUsed   time.Time `json:"last_used,omitzero"`
}

// Keys holds the passkeys that are in force, by name.
var Keys = ledger.Collection[Key]("passkey")

// maxKeys is the most that one approver may have.
const maxKeys = 16

// keysOf returns those that an approver can use on this site.
func (m *Method) keysOf(tx *ledger.ReadTx, approver string) []*Key {
	return slices.DeleteFunc(Keys.All(tx), func(k *Key) bool { return k.Approver != approver || k.Host != m.Site.Host })
}

func (m *Method) credentialsOf(tx *ledger.ReadTx, approver string) (ids [][]byte) {
	for _, k := range m.keysOf(tx, approver) {
		ids = append(ids, k.Credential)
	}
	return ids
}

func byCredential(tx *ledger.ReadTx, id []byte) *Key {
	for _, k := range Keys.All(tx) {
		if bytes.Equal(k.Credential, id) {
			return k
		}
	}
	return nil
}

// Obstacle implements approval.Method.
func (m *Method) Obstacle(tx *ledger.ReadTx, _ *policy.Policy, a *policy.Approver) *approval.Obstacle {
	if len(m.keysOf(tx, a.Name)) == 0 {
		return &approval.Obstacle{Why: "they have no passkey yet, so run 'countersign-broker approver enroll " + a.Name + "'", Expected: true}
	}
	return nil
}

// Add puts a key in force. The record says how that was authorized.
func Add(tx *ledger.Tx, k Key, record audit.Record) error {
	if err := checkNew(tx.ReadTx, k); err != nil {
		return err
	}
	k.Enrolled = tx.Now
	Keys.Put(tx, k.Name, &k)
	record.By = k.By
	logChange(tx, &k, record)
	return nil
}

func checkNew(tx *ledger.ReadTx, k Key) error {
	// guard "passkeys: one key is one person's"
	if Keys.Get(tx, k.Name) != nil || byCredential(tx, k.Credential) != nil {
		return wire.Refusef(reasons.BadAssertion, "this passkey is enrolled already")
	}
	own := slices.DeleteFunc(Keys.All(tx), func(other *Key) bool { return other.Approver != k.Approver })
	if len(own) >= maxKeys {
		return wire.Refusef(reasons.OverLimit, "%s has %d passkeys already; revoke one with 'countersign-broker approver revoke'", k.Approver, maxKeys)
	}
	return nil
}

// Revoke ends a key, every session that it began and every reusable approval that it gave. The record says who did that, or why.
func Revoke(tx *ledger.Tx, k *Key, record audit.Record) {
	Keys.Delete(tx, k.Name)
	logChange(tx, k, record)
	for _, s := range ledger.Reusables.All(tx) {
		// guard "passkeys: a revoked key's reusable approvals end"
		if r := tx.Brief(s.ID); r != nil && HasRevokedVote(tx.ReadTx, r) {
			tx.Revoke(s, record)
		}
	}
}

// HasRevokedVote reports whether a key that approved a request has been revoked since.
func HasRevokedVote(tx *ledger.ReadTx, r *request.Request) bool {
	return slices.ContainsFunc(r.Votes, func(v request.Vote) bool {
		if v.Method != policy.Passkey {
			return false
		}
		k := Keys.Get(tx, v.Verification)
		return k == nil || k.Enrolled.After(v.At)
	})
}

// RevokeOrphans ends the keys and links of approvers that a policy lacks, in the transaction that makes it active.
// Left in force, one would serve whoever is next given that name.
func RevokeOrphans(tx *ledger.Tx, pol *policy.Policy) {
	for _, k := range Keys.All(tx) {
		if pol.Approvers[k.Approver] == nil {
			Revoke(tx, k, audit.Record{Reason: "removed", By: "broker"})
		}
	}
	for _, i := range invitations.All(tx) {
		if pol.Approvers[i.Approver] == nil {
			invitations.Delete(tx, i.ID)
		}
	}
}

func logChange(tx *ledger.Tx, k *Key, record audit.Record) {
	record.Type, record.Verification = audit.Passkey, k.Name
	record.Detail = map[string]string{"approver": k.Approver, "key": base64.StdEncoding.EncodeToString(k.Public), "host": k.Host}
	tx.Append(record)
}
