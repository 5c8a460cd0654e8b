package handles

import (
	"strings"
	"testing"

	"countersign/pkg/policy"
)

func TestTrustedPathCoversOnlyWhatItNames(t *testing.T) {
	for _, c := range []struct {
		field, path string
		value, key  bool
	}{
		{".", "", true, false}, {".", "name", false, false}, {"*", "", false, false}, {"*", "Inn", true, true}, {"*", "Inn/review", true, false},
		{"*.address", "St. Inn/Address", true, false}, {"*.address", "Inn", false, false}, {"*.address", "Inn/review/address", false, false},
		{"shared.*", "shared/a@x.example", true, true}, {"shared.*", "shared", false, false}, {"shared", "shared/a", true, false},
		{"owner.email", "owner/email", true, false}, {"owner.email", "owner.email", false, false},
		{"links in body", "body", false, false}, {"links in body", "links in body", false, false}, {"links in a.*", "links in a/b", false, false},
	} {
		var path []string
		for key := range strings.FieldsFuncSeq(c.path, func(r rune) bool { return r == '/' }) {
			path = append(path, step(key))
		}
		if s := (redaction{Fields: policy.Fields{Trusted: []string{c.field}}}); s.trusted(path) != c.value || s.trustsKey(path) != c.key {
			t.Errorf("%+v: the value is %t, and the key %t", c, s.trusted(path), s.trustsKey(path))
		}
	}
}
