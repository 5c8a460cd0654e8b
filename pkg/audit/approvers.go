package audit

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Approvers is what an auditor knows of the approvers from elsewhere than the log: each one's passkeys,
// and the other methods that each is allowed. Whoever holds the broker's key can log any enrollment, but cannot add to this.
type Approvers struct{ accepted map[proof]bool }

type proof struct{ by, method, key string }

// ParseApprovers reads lines of "NAME passkey KEY", with the key in base64, and of "NAME METHOD" for a method
// that leaves no countersignature. Blank lines are skipped, and so is all that follows a #.
func ParseApprovers(data []byte) (Approvers, error) {
	a := Approvers{map[proof]bool{}}
	for i, line := range strings.Split(string(data), "\n") {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		p, ok := parseProof(words)
		if !ok {
			return a, fmt.Errorf(`line %d is neither "NAME passkey KEY" nor "NAME METHOD"; use the output of 'countersign-broker approver export'`, i+1)
		}
		a.accepted[p] = true
	}
	if len(a.accepted) == 0 {
		return a, errors.New("it names no approver; use the output of 'countersign-broker approver export'")
	}
	return a, nil
}

func parseProof(words []string) (p proof, ok bool) {
	if len(words) < 2 {
		return p, false
	}
	p = proof{by: words[0], method: strings.ToLower(words[1])}
	if len(words) == 2 {
		return p, slices.Contains([]string{"code", "slack", "terminal"}, p.method)
	}
	key, badText := base64.StdEncoding.DecodeString(words[2])
	_, badKey := ParsePasskey(key)
	p.key = string(key)
	return p, len(words) == 3 && p.method == "passkey" && badText == nil && badKey == nil
}

// Check returns a fault if a record is an approval, or is countersigned, and these approvers do not account for it.
// The record must be from [Replay] or [VerifyReceipt], which check the countersignature itself.
func (a Approvers) Check(r Record) *Fault {
	p := proof{by: r.By, method: cmp.Or(r.Method, "code")}
	if r.Countersignature != nil {
		p.key = string(r.Countersignature.Key)
	}
	switch {
	// guard "verifier: an approval is one that the auditor can account for"
	case a.accepted[p] || r.Type != Approve && r.Countersignature == nil:
		return nil
	case r.Countersignature != nil:
		return &Fault{Seq: r.Seq, Reason: "unknown_passkey", Message: fmt.Sprintf(
			"request %s is countersigned with %s, which is not one of the keys given for %s: it is new, or someone with the broker's key enrolled their own", r.Request, r.Verification, r.By)}
	}
	return &Fault{Seq: r.Seq, Reason: "not_countersigned", Message: fmt.Sprintf(
		"request %s is approved in the name of %s by the method %s, which only the broker vouches for, and which is not given for them", r.Request, r.By, p.method)}
}
