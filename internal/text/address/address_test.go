package address

import (
	"strings"
	"testing"
)

func TestEachEmailReaderKeepsItsStrictness(t *testing.T) {
	long := "a@" + strings.Repeat("b", maxEmail) + ".example"
	for _, c := range []struct {
		text          string
		recipient     string
		mailbox, bare bool
	}{
		{"Ann@Shop.example", "ann@shop.example", true, true},
		{"Ann <ann@shop.example>", "ann@shop.example", true, false},
		{"a&b#c@shop.example", "a&b#c@shop.example", true, false},
		{`"ann"@shop.example`, "", true, false},
		{long, "", true, true},
		{"ann@localhost", "", false, true},
		{"-ann@shop.example", "", false, true},
		{"ann%evil.example@shop.example", "", false, false},
		{"evil!ann@shop.example", "", false, false},
		{"ann@[192.0.2.1]", "", false, false},
		{"a..b@shop.example", "", false, false},
		{"a@shop.example,b@shop.example", "", false, false},
		{"änn@shop.example", "", false, false},
		{"", "", false, false},
	} {
		if got, ok := ParseEmail(c.text); got != c.recipient || ok != (c.recipient != "") {
			t.Errorf("ParseEmail(%.40q) = %q, %v", c.text, got, ok)
		}
		if _, ok := ParseMailbox(c.text); ok != c.mailbox {
			t.Errorf("ParseMailbox(%.40q) gives %v", c.text, ok)
		}
		if ok := IsBareEmail(c.text); ok != c.bare {
			t.Errorf("IsBareEmail(%.40q) = %v", c.text, ok)
		}
	}
}

func TestEachPhoneReaderKeepsItsStrictness(t *testing.T) {
	for _, c := range []struct {
		text, want string
		strict     bool
	}{
		{"+15555550100", "+15555550100", true},
		{"+1 (555) 555-01.00", "+15555550100", true},
		{"+1\u00a0555\u00a05550100", "+15555550100", true},
		{"+44 (0)20 7946 0958", "+442079460958", false},
		{"+1\u2009555\u20135550100", "+15555550100", false},
		{"15555550100", "", false},
		{"+05555550100", "", false},
		{"+123456", "", false},
		{"+1234567890123456", "", false},
		{"+1555x5550100", "", false},
		{"+15555550100\n", "", false},
		{"", "", false},
	} {
		if got, ok := ParsePhone(c.text); got != c.want || ok != (c.want != "") {
			t.Errorf("ParsePhone(%q) = %q, %v", c.text, got, ok)
		}
		if got, ok := ParseStrictPhone(c.text); ok != c.strict || ok && got != c.want {
			t.Errorf("ParseStrictPhone(%q) = %q, %v", c.text, got, ok)
		}
	}
}
