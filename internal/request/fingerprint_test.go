package request

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"reflect"
	"testing"
	"time"

	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// The vector of version 1. Its key is the bytes 0 to 31, and its digest was computed with Python's hmac.
const (
	vectorMessage = `["fingerprint","k7m2p9qx",{"action":"stripe.refund","args":{"amount":"30.00","charge":"ch_1","currency":"USD"}},{"resource":"ch_1","amount":{"minor":3000,"currency":"USD"},"destinations":["a@shop.example"],"facts":{"captured":"500.00 USD"},"measures":{"max_bytes":1},"attributes":{"methods":["GET"]},"releases":["email"],"secrets":["key"],"plugin":"desk","cautions":["platform_pays"]},{"subject":"support","purpose":"remediation","workspace":"main","run":"run_1","for":{"provider":"chat","id":"U1","channel":"C1"}},7,"2030-01-02T03:04:05Z",{"uses":3,"for":3600000000000}]` + "\n"
	vectorDigest  = "9f3369aa48aed958b8df713be279118096ac02ac4a2a8b4227d07a3b94128702"
	// partsDigest is for the same with a further part: ,"also":[{"resource":"ch_2"}] follows the cautions.
	partsDigest = "5aabe66813ffce703a71396aed53c79c73c7ebd903633b0e1aefce9d99f59e55"
)

var furtherParts = []action.Resolved{{Resource: "ch_2"}}

func vector() (key []byte, r *Request, resolved action.Resolved) {
	for i := range byte(32) {
		key = append(key, i)
	}
	r = &Request{
		ID: "k7m2p9qx", Policy: 7, Expires: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC), Terms: Terms{Uses: 3, For: time.Hour}, Fingerprint: vectorDigest,
		Caller: policy.Caller{
			Subject: "support", Purpose: "remediation", Workspace: "main", Run: "run_1", For: policy.Principal{Provider: "chat", ID: "U1", Channel: "C1"},
		},
		Body: &Body{Call: action.Call{Action: "stripe.refund", Args: action.Args{"amount": {"30.00"}, "charge": {"ch_1"}, "currency": {"USD"}}}},
	}
	return key, r, action.Resolved{
		Resource: "ch_1", Amount: action.Money{Minor: 3000, Currency: "USD"}, Destinations: []string{"a@shop.example"},
		Facts: map[string]string{"captured": "500.00 USD"}, Measures: map[string]int64{"max_bytes": 1}, Attributes: map[string][]string{"methods": {"GET"}},
		Releases: []string{"email"}, Secrets: []string{"key"}, Plugin: "desk", Cautions: []string{"platform_pays"},
	}
}

func TestFingerprintMatchesItsVector(t *testing.T) {
	key, r, resolved := vector()
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(vectorMessage))
	if got := hex.EncodeToString(mac.Sum(nil)); got != vectorDigest {
		t.Errorf("the vector's message gives %s", got)
	}
	if got := Bind(key, r, resolved).Fingerprint(r, r.Terms); got != vectorDigest {
		t.Errorf("the vector's request gives %s", got)
	}
	resolved.Also = furtherParts
	if got := Bind(key, r, resolved).Fingerprint(r, r.Terms); got != partsDigest {
		t.Errorf("with a further part it gives %s", got)
	}
}

// A field that the vector leaves out could change its encoding unnoticed.
func TestTheVectorSetsEveryFieldThatIsBound(t *testing.T) {
	_, r, resolved := vector()
	resolved.Also = furtherParts
	for _, part := range []any{r.Body.Call, resolved, resolved.Amount, r.Caller, r.For, r.Terms} {
		for field, value := range reflect.ValueOf(part).Fields() {
			if value.IsZero() {
				t.Errorf("%T.%s is not in the vector", part, field.Name)
			}
		}
	}
}

func TestOnlyAKnownVersionOfAFingerprintMatches(t *testing.T) {
	key, r, resolved := vector()
	for version, want := range map[int]bool{0: true, 1: true, 2: false} {
		r.FingerprintVersion = version
		if Bind(key, r, resolved).Matches(r) != want {
			t.Errorf("version %d: want %v", version, want)
		}
	}
}
