// Package audit defines the log's format and checks it without the broker.
//
// An exported log is one entry a line, closed by a signed checkpoint:
//
//	{"hash":"HEX","record":{...},"rule":{"salt":"HEX","value":...},"args":{"salt":"HEX","value":...}}
//	{"checkpoint":"a signed note"}
//
// The hash is SHA-256 of a zero byte and the exact bytes of record, which makes
// it a leaf of an RFC 6962 tree. Each record holds its predecessor's hash, and
// the checkpoint signs the tree's size and root. "rule" and "args" are openings:
// the record holds only the SHA-256 of their exact bytes, so either can be
// withheld or erased and the rest still verifies. docs/formats/log.md specifies the bytes.
//
// All input is UTF-8 with no byte order mark.
package audit

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"golang.org/x/mod/sumdb/tlog"
)

// Version is the format of the records that this package writes.
const Version = 1

// Observed is the key, in a claim's Detail, of the reason that would have stopped the call had its subject not been observed.
const Observed = "observed"

// Record is one fact in the log. Which fields are set depends on its Type.
type Record struct {
	Version   int       `json:"v"`
	Seq       int64     `json:"seq"`  // from 1
	Prev      string    `json:"prev"` // empty in the first record
	Time      time.Time `json:"time"`
	Broker    string    `json:"broker"`
	Key       string    `json:"key"` // the id of the signing key in force
	Simulated bool      `json:"simulated,omitempty"`
	Type      Type      `json:"type"`
	Policy    int64     `json:"policy,omitempty"` // the version in force

	Request     string `json:"request,omitempty"`
	Subject     string `json:"subject,omitempty"`
	Purpose     string `json:"purpose,omitempty"`
	Run         string `json:"run,omitempty"`
	Action      string `json:"action,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`
	Amount      int64  `json:"amount,omitempty"` // minor units
	Currency    string `json:"currency,omitempty"`
	Status      string `json:"status,omitempty"` // the request's, after this record
	Reason      string `json:"reason,omitempty"` // a stable code
	Effect      string `json:"effect,omitempty"`
	Ref         string `json:"ref,omitempty"` // the provider's id for the effect

	By           string    `json:"by,omitempty"`
	UID          *uint32   `json:"uid,omitempty"`      // the account that caused this record
	Identity     string    `json:"identity,omitempty"` // or else the remote caller, as the broker verified it: "token ID" or "oidc ISSUER SUBJECT"
	Method       string    `json:"method,omitempty"`   // by which By approved; an approval without one was by code
	Verification string    `json:"verification,omitempty"`
	Quorum       int       `json:"quorum,omitempty"`
	Approval     string    `json:"approval,omitempty"` // the request whose approval a claim spends
	Uses         int       `json:"uses,omitempty"`
	Expires      time.Time `json:"expires,omitzero"`
	Through      int64     `json:"through,omitempty"`

	Text   *Text             `json:"text,omitempty"`
	Detail map[string]string `json:"detail,omitempty"` // never free text or personal data

	Countersignature *Countersignature `json:"countersignature,omitempty"` // if Method is passkey

	Rule string `json:"rule,omitempty"` // commitment to the id of the grant that decided
	Args string `json:"args,omitempty"` // commitment to the arguments
}

// Text stands for free text, which the log never quotes.
type Text struct {
	Length int    `json:"length"`
	Digest string `json:"digest"` // keyed
}

// Type is the kind of a record.
type Type string

// The types of record. A request's first record carries its Rule and Args.
const (
	Deny     Type = "deny"     // a request ended without a claim; Status is denied, or failed if it could not be resolved
	Hold     Type = "hold"     // a request waits for Quorum approvers until Expires
	Code     Type = "code"     // By's Verification for Request: Reason is sent, or why it was not, or why a check did not approve
	Notice   Type = "notice"   // By was told of Request through the service Detail["via"]: Reason is sent, or why not
	Approve  Type = "approve"  // By approved through Verification; Uses above 1 makes it reusable until Expires
	Revoke   Type = "revoke"   // the reusable approval given for Request ended early
	Claim    Type = "claim"    // the one permission to act; Approval is set if it spends one
	Resend   Type = "resend"   // an idempotent effect whose outcome is unknown goes out again
	Outcome  Type = "outcome"  // done, failed or unknown; By is set if a person settled it
	ReadBack Type = "readback" // Effect changed when the provider was read again
	Refuse   Type = "refuse"   // an operation other than a request was refused; Detail["op"] names it

	RunStart Type = "run.start" // By started Run, for Uses requests until Expires; Text is the task, and Args whom it is for
	RunEnd   Type = "run.end"

	Kill    Type = "kill"    // By engaged the switch for Subject, which is "*" for all
	Resume  Type = "resume"  // By cleared it
	Policy  Type = "policy"  // By made version Policy active: Reason is adopted, applied, narrowed, approved or forced
	Key     Type = "key"     // a broker signs with a new key from here on: Detail["public"]
	Restore Type = "restore" // the ledger was restored from a backup that ended at record Through
	Erase   Type = "erase"   // the args openings of records up to Through were erased
	Secret  Type = "secret"  // UID goes on to set or delete (Reason) the stored secret Detail["name"]

	// Passkey is a change to the passkeys of Detail["approver"], made by By. Reason is invited; enrolled, first or approved, each
	// of which adds the key Detail["key"]; or revoked or removed, each of which ends it.
	Passkey Type = "passkey"
	Token   Type = "token" // By changed the token Detail["token"] of Detail["holder"]: Reason is issued (until Expires), revoked, removed or restored
	Away    Type = "away"  // By is not to be asked until Expires, or until further notice; or Reason is back

	Plugin Type = "plugin" // Detail["plugin"]: Reason is trial (about to run, for Request), pinned (by Approval), imported (by By), disabled, or what drifted

	Finding   Type = "finding"   // reconciling found Ref, Request or both: Reason is outside, mismatch, missing, duplicate or unrecorded
	Reconcile Type = "reconcile" // closes the findings since the last one; Detail has since, compared and, if there are any, sales
)

// Entry is a record's exact bytes, with its hash and the openings of its commitments.
type Entry struct {
	Hash   tlog.Hash
	Record []byte
	Rule   []byte // nil if there is none, or it is withheld
	Args   []byte // nil if there are none, or they were erased
}

// Seal commits r to rule and args, either of which may be nil, and fixes its bytes.
func Seal(r Record, rule, args any) (e Entry, err error) {
	r.Version = Version
	e.Rule, r.Rule, err = commit(rule)
	if err != nil {
		return Entry{}, err
	}
	e.Args, r.Args, err = commit(args)
	if err != nil {
		return Entry{}, err
	}
	e.Record, err = json.Marshal(r)
	e.Hash = tlog.RecordHash(e.Record)
	return e, err
}

// revealed is an opening: what a commitment stands for.
type revealed struct {
	Salt  string `json:"salt"`
	Value any    `json:"value"`
}

func commit(value any) (opening []byte, commitment string, err error) {
	if value == nil {
		return nil, "", nil
	}
	var salt [16]byte
	_, _ = rand.Read(salt[:]) // It never fails.
	opening, err = json.Marshal(revealed{hex.EncodeToString(salt[:]), value})
	sum := sha256.Sum256(opening)
	return opening, hex.EncodeToString(sum[:]), err
}

// AppendLine appends the entry's line, with its line feed, to b.
func (e Entry) AppendLine(b []byte) []byte {
	b = hex.AppendEncode(append(b, `{"hash":"`...), e.Hash[:])
	b = append(append(b, `","record":`...), e.Record...)
	if e.Rule != nil {
		b = append(append(b, `,"rule":`...), e.Rule...)
	}
	if e.Args != nil {
		b = append(append(b, `,"args":`...), e.Args...)
	}
	return append(b, "}\n"...)
}
