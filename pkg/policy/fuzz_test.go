package policy

import (
	"countersign/pkg/action"
	"regexp"
	"strings"
	"testing"
	"time"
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

// This reaches the readers of TOML tables, lines and services.
func FuzzPolicy(f *testing.F) {
	f.Add(office + everyKindOfLine)
	f.Add(office + `act.credit = { amount = "money", currency = "USD" }
[service.p]
url = "https://desk.example/api"
tool.credit = { request = "POST /customers/{customer}", args = { customer = "string", amount = "decimal" }, summary = "credit {amount}", read_back = { request = "GET /c/{result.id}", same = ["amount"] } }
`)
	f.Fuzz(func(t *testing.T, source string) {
		p, err := Parse("p.toml", source, accounts)
		if err != nil {
			return
		}
		if d := p.Decide(Caller{Subject: "no one", Purpose: "office"}, action.CallTool, toolCall("credit", nil), time.Now()); d.Verdict != Deny {
			t.Fatalf("a stranger gets %v", d.Verdict)
		}
	})
}
