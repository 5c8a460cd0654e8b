package ledger

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"hash"

	"countersign/internal/request"
	"countersign/pkg/action"
)

// A fingerprint is the keyed digest of all that an approval binds:
//
//	Digest("fingerprint", id, call, resolved, caller, policy, expires, terms)
//
// The call and what it resolved to may be megabytes, so it is taken in two
// steps: Bind reads those before a write, and Fingerprint adds the rest inside it.

// Binding is the first step.
type Binding struct{ mac hash.Cloner }

// Bind starts the fingerprint of a request that has its whole call, given its facts.
func (l *Ledger) Bind(r *request.Request, resolved action.Resolved) Binding {
	list, _ := json.Marshal([]any{"fingerprint", r.ID, r.Body.Call, resolved}) // They hold only strings and numbers.
	mac := hmac.New(sha256.New, l.digestKey).(hash.Cloner)
	mac.Write(list[:len(list)-1]) // The list stays open.
	return Binding{mac}
}

// Fingerprint completes it, for an approval on these terms.
func (b Binding) Fingerprint(r *request.Request, terms request.Terms) string {
	rest, err := json.Marshal([]any{r.Caller, r.Policy, r.Expires, terms})
	if err != nil {
		panic("ledger: " + err.Error())
	}
	mac, err := b.mac.Clone()
	if err != nil {
		panic("ledger: " + err.Error())
	}
	rest[0] = ','
	mac.Write(append(rest, '\n'))
	return hex.EncodeToString(mac.Sum(nil))
}
