package message

import (
	"net/mail"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func FuzzDestinations(f *testing.F) {
	for _, seed := range []string{
		"a@x.example", "a@evil.example,b@x.example", `"a@x.example" <b@evil.example>`, "+1 (555) 555-0123", "a%b@x.example",
		"group: a@x.example;", "a@x.example\r\nBcc: b@evil.example", "=?utf-8?q?a?=@x.example", "a@[127.0.0.1]", "(c)a@x.example",
	} {
		f.Add(seed)
	}
	e164 := regexp.MustCompile(`\A\+[1-9][0-9]{6,14}\z`)
	f.Fuzz(func(t *testing.T, list string) {
		kind, to, err := parseDestinations([]string{list})
		if err != nil {
			return
		}
		if len(to) == 0 {
			t.Fatalf("%q has no destination, and no error", list)
		}
		for _, one := range to {
			parsed, err := mail.ParseAddress(one)
			email := err == nil && parsed.Address == one && strings.Count(one, "@") == 1 && !strings.ContainsAny(one, " \t\r\n,;<>\"%!")
			if kind == "sms" && !e164.MatchString(one) || kind != "sms" && !email {
				t.Fatalf("%q gave the %s destination %q", list, kind, one)
			}
		}
		// What the policy judged must be what is sent to.
		if _, again, err := parseDestinations(to); err != nil || !slices.Equal(again, to) {
			t.Fatalf("%q gave %q, which gives %q, %v", list, to, again, err)
		}
	})
}
