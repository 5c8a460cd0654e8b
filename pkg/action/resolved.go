package action

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// Resolved is what a call really does, once the facts have been fetched. The
// policy judges it, and all of it enters the request's fingerprint.
type Resolved struct {
	Resource     string              `json:"resource,omitempty"` // the one true name of what is acted on
	Amount       Money               `json:"amount,omitzero"`
	Destinations []string            `json:"destinations,omitempty"` // parsed and normalised, one each
	Facts        map[string]string   `json:"facts,omitempty"`        // if one changes, an approval is stale
	Measures     map[string]int64    `json:"measures,omitempty"`     // compared with the ceiling of the same name
	Attributes   map[string][]string `json:"attributes,omitempty"`   // compared with the patterns of the same name
	Releases     []string            `json:"releases,omitempty"`     // sensitive fields whose values it would send
	Secrets      []string            `json:"secrets,omitempty"`      // each needs a grant of secret.use
	Plugin       string              `json:"plugin,omitempty"`
	Cautions     []string            `json:"cautions,omitempty"` // each needs a person, unless the grant sets the flag of that name

	// Also holds what else the call does, such as the other commands of a line. Each needs a grant, and the strictest verdict holds.
	Also []Resolved `json:"also,omitempty"`
}

// Assumed returns what a canonical call would resolve to if its arguments were taken at their word.
func (c Call) Assumed() Resolved {
	r := Resolved{Amount: c.Money()}
	spec, _ := Lookup(c.Action)
	for _, arg := range spec.Args {
		switch arg.Kind {
		case Resource:
			r.Resource = c.Args.Get(arg.Name)
		case Destination:
			r.Destinations = append(r.Destinations, c.Args[arg.Name]...)
		}
	}
	return r
}

// Digest returns the HMAC-SHA256, in hex, of a label and the JSON form of
// terms, which must have one. It is keyed so that nobody can confirm a guess at
// a request from its fingerprint.
func Digest(key []byte, label string, terms ...any) string {
	mac := hmac.New(sha256.New, key)
	if err := json.NewEncoder(mac).Encode(append([]any{label}, terms...)); err != nil {
		panic("action: " + err.Error())
	}
	return hex.EncodeToString(mac.Sum(nil))
}
