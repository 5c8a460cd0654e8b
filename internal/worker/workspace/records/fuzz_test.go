package records

import (
	"fmt"
	"strings"
	"testing"
)

func FuzzSource(f *testing.F) {
	f.Add([]byte("Orders\n\nId;Note;Total\r\n1;\"a\n2;b\";5,00\n2;c;1\n2;d;\n"), false)
	f.Add([]byte(`{"id": 1, "a": {"b": [1]}}`+"\n"+`{"ID": "2"}`), true)
	f.Fuzz(func(t *testing.T, text []byte, isJSON bool) {
		x, err := build(Source{Path: map[bool]string{false: "a.csv", true: "a.jsonl"}[isJSON], Key: "id"}, text)
		if err != nil {
			return
		}
		for key, at := range x.spans {
			record, err := x.decode(x.text[at.start:at.end])
			if err == nil && x.faults[key] == nil && strings.TrimSpace(fmt.Sprint(record["id"])) != key {
				t.Fatalf("the key %q finds %q", key, record)
			}
		}
	})
}
