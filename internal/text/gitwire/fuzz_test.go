package gitwire

import (
	"fmt"
	"strings"
	"testing"
)

func FuzzPush(f *testing.F) {
	line := func(text string) string { return fmt.Sprintf("%04x%s", len(text)+4, text) }
	ids := strings.Repeat("0", 40) + " " + strings.Repeat("a", 40)
	f.Add(line(ids+" refs/heads/a\x00 report-status push-options") + line(ids+" refs/tags/b") + "0000" + line("ci.skip") + "0000PACK")
	f.Add("0000")
	f.Fuzz(func(t *testing.T, body string) {
		push, err := ReadPush(strings.NewReader(body))
		if err != nil {
			return
		}
		push.Rejection("no")
		for _, u := range push.Updates {
			if !strings.HasPrefix(u.Ref, "refs/") || strings.ContainsAny(u.Ref, " \n\x00:") || !strings.Contains(body, u.Old+" "+u.New+" "+u.Ref) {
				t.Fatalf("%+v", u)
			}
		}
		if len(push.Names()) != len(push.Updates)+len(push.Options) {
			t.Fatalf("a grant would not see all of %+v", push)
		}
	})
}
