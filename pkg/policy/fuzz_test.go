package policy

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzPattern(f *testing.F) {
	for _, seed := range [][2]string{{"ch_*", "ch_1"}, {"a/**/b", "a/x/y/b"}, {"*@x.example", "a/b@x.example"}, {"***a*", "a"}, {"", ""}} {
		f.Add(seed[0], seed[1])
	}
	stars := regexp.MustCompile(`(\\\*)+`)
	f.Fuzz(func(t *testing.T, pattern, s string) {
		got := Pattern(pattern).Match(s)
		if !utf8.ValidString(pattern) || !utf8.ValidString(s) || len(pattern) > 200 || strings.Contains(pattern, `\`) {
			return
		}
		oracle := stars.ReplaceAllStringFunc(regexp.QuoteMeta(pattern), func(run string) string {
			if run == `\*` {
				return `[^/]*`
			}
			return `.*`
		})
		if want := regexp.MustCompile(`(?s)\A` + oracle + `\z`).MatchString(s); got != want {
			t.Fatalf("%q against %q: %v", pattern, s, got)
		}
	})
}
