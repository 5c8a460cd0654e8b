package request

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"hash"

	"countersign/pkg/action"
)

// FingerprintVersion is the way in which fingerprints are made. Version 1 is HMAC-SHA256, under
// the ledger's digest key, of this JSON list and a line feed:
//
//	["fingerprint", id, call, resolved, caller, policy, expires, terms]
//
// Requests outlive an upgrade, so a change to any of those encodings needs a new version beside this one.
const FingerprintVersion = 1

// Binding is the first half of a fingerprint. The call and what it resolved
// to may be megabytes, so they are hashed before the transaction that needs the whole.
type Binding struct{ mac hash.Cloner }

// Bind starts the fingerprint of a request that has its whole call, given its facts.
func Bind(key []byte, r *Request, resolved action.Resolved) Binding {
	list, _ := json.Marshal([]any{"fingerprint", r.ID, r.Body.Call, resolved}) // They hold only strings and numbers.
	mac := hmac.New(sha256.New, key).(hash.Cloner)
	mac.Write(list[:len(list)-1]) // The list stays open.
	return Binding{mac}
}

// Fingerprint completes it, for an approval on these terms.
func (b Binding) Fingerprint(r *Request, terms Terms) string {
	rest, err := json.Marshal([]any{r.Caller, r.Policy, r.Expires, terms})
	if err != nil {
		panic("request: " + err.Error())
	}
	mac, err := b.mac.Clone()
	if err != nil {
		panic("request: " + err.Error())
	}
	rest[0] = ','
	mac.Write(append(rest, '\n'))
	return hex.EncodeToString(mac.Sum(nil))
}

// Matches reports whether a request's stored fingerprint is the one that it would get now.
func (b Binding) Matches(r *Request) bool {
	version := max(r.FingerprintVersion, 1)
	return version == FingerprintVersion && r.Fingerprint == b.Fingerprint(r, r.Terms)
}
