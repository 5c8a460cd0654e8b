package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// MaxBatch is the most requests that one assertion can cover.
const MaxBatch = 20

// Countersignature is a person's own signature on a decision, made with their passkey. Unlike
// the rest of a record, it cannot be made with the broker's key. docs/formats/countersignature.md specifies the bytes.
type Countersignature struct {
	Key    []byte   `json:"key"`    // public, as a DER SubjectPublicKeyInfo
	Origin string   `json:"origin"` // of the page
	Nonce  string   `json:"nonce"`
	First  string   `json:"first"` // the hash of the request's first record, in hex
	Shown  string   `json:"shown"` // a keyed digest of what the broker gave the page to show
	Batch  []string `json:"batch"` // the digest of each request's Terms, this one's among them
	Assertion
}

// Terms is all that a person signs about one request.
type Terms struct {
	Request, Subject, Purpose, Run, Action string
	Amount                                 int64
	Currency, Fingerprint                  string
	First, Shown                           string        // as in Countersignature
	Uses                                   int           // 1 unless it is reusable; 0 for an outcome
	For                                    time.Duration // how long a reusable approval lasts, in whole milliseconds
}

// Digest returns the SHA-256, in hex, of a label and the fields, each on a line.
func (t Terms) Digest() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "countersign terms 1\n%s\n%s\n%s\n%s\n%s\n%d\n%s\n%s\n%s\n%s\n%d\n%d\n",
		t.Request, t.Subject, t.Purpose, t.Run, t.Action, t.Amount, t.Currency, t.Fingerprint, t.First, t.Shown, t.Uses, t.For.Milliseconds()))
	return hex.EncodeToString(sum[:])
}

// Verdict is what a person signs for. Each has challenges of its own, so no assertion can pass for another's.
type Verdict string

// The verdicts.
const (
	Approves    Verdict = "approve"
	WasDone     Verdict = "done"   // settles an unknown outcome
	WasNotDone  Verdict = "failed" // likewise
	SignsIn     Verdict = "sign in"
	CreatesAKey Verdict = "enroll"
)

// Challenge returns what a passkey is asked to sign.
//
// WebAuthn wants an unpredictable challenge, which the fresh nonce gives. Hashing the terms in beside it
// is what lets someone who has only the log tell what the person signed for.
func Challenge(by string, verdict Verdict, nonce string, batch []string) []byte {
	lines := append([]string{"countersign challenge 1", by, string(verdict), nonce}, batch...)
	sum := sha256.Sum256([]byte(strings.Join(lines, "\n") + "\n"))
	return sum[:]
}

// KeyName returns the short name of a passkey, by which people compare and revoke it.
func KeyName(public []byte) string {
	sum := sha256.Sum256(public)
	return "pk_" + hex.EncodeToString(sum[:10])
}

func (r *Record) byPasskey() bool { return r.Countersignature != nil || r.Method == "passkey" }

// CheckCountersignature checks that the key in a record's countersignature signed that very record's
// person, verdict and terms. It does not check whose the key is, nor that First is the hash of the right record.
func (r *Record) CheckCountersignature() error {
	c := r.Countersignature
	if c == nil || r.Method != "passkey" {
		return errors.New("it must both name the method passkey and have a countersignature, or neither")
	}
	terms := Terms{
		Request: r.Request, Subject: r.Subject, Purpose: r.Purpose, Run: r.Run, Action: r.Action, Amount: r.Amount,
		Currency: r.Currency, Fingerprint: r.Fingerprint, First: c.First, Shown: c.Shown, Uses: r.Uses,
	}
	if r.Uses > 1 {
		terms.For = r.Expires.Sub(r.Time)
	}
	verdict := Approves
	switch {
	case r.Type == Outcome && (r.Status == string(WasDone) || r.Status == string(WasNotDone)):
		verdict = Verdict(r.Status)
	case r.Type != Approve:
		return errors.New("only an approval or a settled outcome is countersigned")
	}
	// With a line feed in a field, other fields could have the same digest.
	fields := slices.Concat([]string{r.By, c.Nonce, r.Request, r.Subject, r.Purpose, r.Run, r.Action, r.Currency, r.Fingerprint, c.First, c.Shown}, c.Batch)
	switch {
	case strings.Contains(strings.Join(fields, ""), "\n") || len(c.Batch) > MaxBatch:
		return errors.New("its countersignature is malformed")
	case r.Verification != KeyName(c.Key):
		return errors.New("its verification is not the name of the key that countersigned it")
	// guard "countersignature: it covers this record's terms"
	case !slices.Contains(c.Batch, terms.Digest()):
		return errors.New("its countersignature was made for other terms")
	}
	_, err := c.Verify(c.Key, c.Origin, Challenge(r.By, verdict, c.Nonce, c.Batch))
	return err
}
