package action

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func refund(name string, values ...string) Call {
	c := Call{"stripe.refund", Args{"charge": {"ch_1"}, "amount": {"12.50"}, "currency": {"USD"}}}
	c.Args[name] = values
	return c
}

func TestCallsThatMeanTheSameAreEqual(t *testing.T) {
	want := refund("amount", "12.50")
	for _, c := range []Call{want, refund("amount", "12.5"), refund("amount", "0012.50"), refund("currency", "usd"), refund("reason")} {
		if got, err := c.Canonical(); err != nil || !reflect.DeepEqual(got, want) || got.Money() != (Money{1250, "USD"}) {
			t.Errorf("%v: got %v, %v", c, got, err)
		}
	}
}

func TestCanonicalSaysWhatIsWrong(t *testing.T) {
	message := func(n int) Call {
		return Call{"message.send", Args{"body": {"hello"}, "to": slices.Repeat([]string{"a@customers.example"}, n)}}
	}
	for _, r := range []struct {
		call Call
		want string // empty if the call is good
	}{
		{Call{Action: "stripe.payout\x1b"}, "there is no action"},
		{refund("approved-by\n", "oncall"), "takes no argument"},
		{refund("charge"), "needs --charge"},
		{refund("currency"), "needs --currency"},
		{refund("charge", ""), "is empty"},
		{refund("charge", "ch_1", "ch_2"), "more than once"},
		{refund("charge", "ch_1\n"), "control character"},
		{refund("charge", strings.Repeat("x", 256)), ""},
		{refund("charge", strings.Repeat("x", 257)), "the most is 256"},
		{refund("amount", "0.01"), ""},
		{refund("amount", "0.00"), "above zero"},
		{refund("amount", "1,000"), "--amount"},
		{refund("currency", "dollars"), "--currency"},
		{refund("currency", "JPY"), "more decimals"},
		{refund("reason", "two\nlines"), ""},
		{refund("reason", "\xff"), "not UTF-8"},
		{refund("reason", strings.Repeat("x", 2001)), "the most is 2000"},
		{message(maxValues), ""},
		{message(maxValues + 1), "more than 256 values"},
	} {
		got, err := r.call.Canonical()
		if r.want == "" && (err != nil || !reflect.DeepEqual(got, r.call)) ||
			r.want != "" && (err == nil || !strings.Contains(err.Error(), r.want) || strings.ContainsAny(err.Error(), "\n\x1b")) {
			t.Errorf("%.40q: got %v, want %q", r.call, err, r.want)
		}
	}
}

func TestArgumentsAreStringsInJSON(t *testing.T) {
	const text = `{"a":"1","b":["2","3"]}`
	var args Args
	if err := json.Unmarshal([]byte(text), &args); err != nil || !reflect.DeepEqual(args, Args{"a": {"1"}, "b": {"2", "3"}}) {
		t.Fatal(args, err)
	}
	if got, err := json.Marshal(args); err != nil || string(got) != text {
		t.Errorf("got %s, %v", got, err)
	}
	for _, value := range []string{`12.5`, `true`, `{}`, `[1]`, `[["a"]]`} {
		if json.Unmarshal([]byte(`{"amount":`+value+`}`), new(Args)) == nil {
			t.Errorf("%s was accepted", value)
		}
	}
}

// Stored fingerprints depend on these bytes.
func TestDigestKeepsItsFormat(t *testing.T) {
	mac := hmac.New(sha256.New, []byte("key"))
	mac.Write([]byte(`["label",{"resource":"ch_1","amount":{"minor":5,"currency":"USD"},"facts":{"a":"1","b":"2"}}]` + "\n"))
	terms := Resolved{Resource: "ch_1", Amount: Money{5, "USD"}, Facts: map[string]string{"b": "2", "a": "1"}}
	if got, want := Digest([]byte("key"), "label", terms), hex.EncodeToString(mac.Sum(nil)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDigestChangesWithEveryTerm(t *testing.T) {
	key := []byte("key")
	all := []string{
		Digest(key, "l", "ab", "c"), Digest([]byte("other"), "l", "ab", "c"), Digest(key, "m", "ab", "c"),
		Digest(key, "l", "a", "bc"), Digest(key, "l", "c", "ab"), Digest(key, "l", `ab","c`), Digest(key, "l", []string{"ab", "c"}),
		Digest(key, "l", refund("amount", "12.50")), Digest(key, "l", refund("amount", "12.51")),
	}
	for _, r := range []Resolved{
		{}, {Resource: "a"}, {Amount: Money{1, "USD"}}, {Amount: Money{2, "USD"}}, {Amount: Money{1, "EUR"}}, {Destinations: []string{"a"}},
		{Facts: map[string]string{"a": ""}}, {Measures: map[string]int64{"a": 0}}, {Attributes: map[string][]string{"a": nil}},
	} {
		all = append(all, Digest(key, "l", r))
	}
	for i, digest := range all {
		if first := slices.Index(all, digest); first != i {
			t.Errorf("digests %d and %d are equal", first, i)
		}
	}
}
