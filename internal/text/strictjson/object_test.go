package strictjson

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
)

func TestMembersRefusesADuplicateKey(t *testing.T) {
	for _, c := range []struct {
		text      string
		normalize func(string) string
		read      string // the keys whose values were read
		duplicate int    // its position, or 0
		broken    bool
	}{
		{text: `{}`, normalize: Exact},
		{text: `{"a":1,"A":{"a":2}}`, normalize: Exact, read: "aA"},
		{text: `{"a":1,"A":2}`, normalize: strings.ToLower, read: "a", duplicate: 2},
		{text: `{"a":null,"b":2,"\u0061":3}`, normalize: Exact, read: "ab", duplicate: 3},
		{text: `{"":1,"":2}`, normalize: Exact, duplicate: 2},
		{text: `{"a":1`, normalize: Exact, read: "a", broken: true},
		{text: `{"a":}`, normalize: Exact, read: "a", broken: true},
		{text: `{1:2}`, normalize: Exact, broken: true},
	} {
		d := json.NewDecoder(strings.NewReader(c.text))
		if _, err := d.Token(); err != nil {
			t.Fatal(err)
		}
		read := ""
		err := Members(d, c.normalize, func(key string) error {
			read += key
			return d.Decode(new(any))
		})
		position := 0
		if duplicate, ok := errors.AsType[*DuplicateKeyError](err); ok {
			position = duplicate.Position
		}
		if read != c.read || position != c.duplicate || (err != nil) != (c.broken || c.duplicate > 0) {
			t.Errorf("%s: read %q, then %v", c.text, read, err)
		}
	}
}
