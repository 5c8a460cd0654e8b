package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"countersign/pkg/action"
)

// office takes eight lines, so the first tool's line after it is line 9.
const office = `version = 1
subject.assistant = {account = 1001}
approver.owner = {account = "operator", phone = "+15555550100"}
[[tools]]
subject = "assistant"
purpose = "office"
plugin = "p"
approvers = ["owner"]
`

var assistant = Caller{Subject: "assistant", Purpose: "office"}

func toolCall(tool string, args map[string][]string) action.Resolved {
	return action.Resolved{Resource: "p/" + tool, Plugin: "p", Attributes: args}
}

func TestAMistakeInALineIsNamedWithItsLine(t *testing.T) {
	for line, want := range map[string]string{
		`act.post = { channel = "list_chanels" }`:                           `the nearest tool or word is "list_channels"`,
		`act.post = { body = "txt" }`:                                       `the nearest tool or word is "text"`,
		`act.post = { channel = "quiet" }`:                                  "trusts no field",
		`read.find = { privat = true }`:                                     `the nearest key of a line is "private"`,
		`read.find = { query = "text" }`:                                    "put it under act",
		`read.find = { kind = "send" }`:                                     "always runs",
		`read.find = { named_by = "name", trusted = "id" }`:                 "one of the trusted fields",
		`read.find = { named_by = ["name", "id"], trusted = "id" }`:         "takes one field",
		`act.post = { kind = "mail" }`:                                      `kind must be "send" or`,
		`act.post = { kind = "any" }`:                                       "from.kind",
		`act.post = { body = ["text", "any"] }`:                             "contradicts",
		`act.post = { body = [] }`:                                          "is taken for an argument",
		`act.post = { "*" = "any" }`:                                        "names each argument exactly",
		`act.pay = { amount = "money" }`:                                    "a currency beside it",
		`act.pay = { currency = "USD", max_amount = "5" }`:                  `amount = "money"`,
		`act.pay = { amount = "money", tip = "money", currency = "USD" }`:   "one argument",
		`act.pay = { amount = "money", currency = "USD", per_day = "1,5" }`: "per_day",
		`act.post = true`:                                                   "even an empty one",
		`act."p/post" = {}`:                                                 "goes in plugin",
		`act.quiet = {}`:                                                    "both read and act",
	} {
		_, err := Parse("p.toml", office+line+"\nread.list_channels = { trusted = \".\" }\nread.quiet = {}\n", accounts)
		at := "p.toml:9:"
		if line == `act.quiet = {}` {
			at = "p.toml:11:"
		}
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), at) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: %v", line, err)
		}
	}
	for source, want := range map[string]string{
		office: "has no tool",
		office + "read.a = {}\n" + strings.SplitAfterN(office, "\n", 4)[3] + "read.b = {}\n": "put their lines in one",
		office + "write.a = {}\nread.b = {}":                                                 `unknown key "write"`,
	} {
		if _, err := Parse("p.toml", source, accounts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

const everyKindOfLine = `read."get_*" = { trusted = "id", limit = "any", private = true }
act.get_page = { url = "get_links" }
act."set_*" = { kind = "change", id = "get_*", from.kind = "any", options.color = "any", "a\"b" = "TEXT" }
act.get_paid = { amount = "money", currency = "usd", max_amount = 50, approve_above = "10.00", per_day = 100 }
[[limit]]
calls_per_day = 9
[[grant]]
id = "own"
subject = "assistant"
purpose = "office"
action = "tool.call"
resource = "p/get_secret"
approvers = "owner"
not_after = 2031-01-08
`

func TestExpandedPolicyIsTheSamePolicy(t *testing.T) {
	p := parse(t, office+everyKindOfLine)
	text, err := p.Expanded()
	if err != nil {
		t.Fatal(err)
	}
	expanded := parse(t, text)
	if changes := p.Diff(expanded); changes != nil || strings.Contains(text, "[[tools]]") || len(expanded.Grants) != 5 {
		t.Fatalf("%v\n%s", changes, text)
	}
	if got := expanded.Grants[0].NotAfter; !got.Equal(time.Date(2031, 1, 8, 23, 59, 59, 999e6, time.UTC)) {
		t.Errorf("not_after became %v", got)
	}
}

func TestAPatternTakesNoCallThatAToolsOwnLineRefuses(t *testing.T) {
	p := parse(t, office+everyKindOfLine)
	paid := func(currency string) action.Resolved {
		r := toolCall("get_paid", map[string][]string{"amount": {"5"}, "currency": {currency}})
		r.Amount = action.Money{Minor: 500, Currency: "USD"}
		return r
	}
	for _, c := range []struct {
		call action.Resolved
		want string
	}{
		{toolCall("get_files", nil), "allow read"},
		{toolCall("get_page", nil), "allow act"},
		{toolCall("get_secret", nil), "need approval "},
		{toolCall("get_paid", nil), "deny"},
		{paid("usd"), "allow act"},
		{paid("JPY"), "deny"},
	} {
		d := p.Decide(assistant, action.CallTool, c.call, today)
		got := d.Verdict.String()
		if d.Grant != nil {
			got += " " + string(d.Grant.Tool.Mode)
		}
		if got != c.want {
			t.Errorf("%v: %s", c.call, got)
		}
	}
}

func TestOutsideARunAToolThatActsNeedsAPerson(t *testing.T) {
	standing := strings.Replace(office, "account = 1001", `account = 1001, purpose = "office"`, 1)
	const lines = "read.list = { trusted = \".\", private = true }\nact.post = { kind = \"send\", channel = \"list\", body = \"text\" }\n"
	p := parse(t, standing+lines)
	for tool, want := range map[string]Verdict{"list": Allow, "post": NeedApproval} {
		if got := p.Decide(assistant, action.CallTool, toolCall(tool, nil), today).Verdict; got != want {
			t.Errorf("%s: %s", tool, got)
		}
	}
	for _, source := range []string{strings.Replace(standing, "approvers = [\"owner\"]\n", "", 1) + lines, standing + `act.post = { approval = "never" }`} {
		if _, err := Parse("p.toml", source, accounts); err == nil || !strings.Contains(err.Error(), "nothing traces") {
			t.Errorf("%v", err)
		}
	}
}

func TestChangesToLinesAndObservingNarrowOnlyIfTheySurelyDo(t *testing.T) {
	source := office + everyKindOfLine
	observed := strings.Replace(source, "account = 1001", "account = 1001, observe_until = 2031-01-08", 1)
	const reads = `read."get_*" = { trusted = "id", limit = "any", private = true }`
	alone := office + "act.post = {}\nact.pay = { amount = \"money\", currency = \"USD\" }\n"
	aloneObserved := strings.Replace(alone, "account = 1001", "account = 1001, observe_until = 2031-01-08", 1)
	for _, c := range []struct {
		source, from, to string
		narrows          bool
	}{
		{source, "max_amount = 50", "max_amount = 40", true},
		{source, "max_amount = 50", "max_amount = 60", false},
		{source, ", private = true", "", false},
		{source, `kind = "change", `, "", false},
		{source, "act.get_page = { url = \"get_links\" }\n", "", false},
		{source, reads, reads + "\nread.more = {}", false},
		{source, "account = 1001", "account = 1001, observe_until = 2031-01-08", false},
		{observed, "observe_until = 2031-01-08", "observe_until = 2031-01-09", false},
		{observed, "observe_until = 2031-01-08", "observe_until = 2031-01-07", true},
		{observed, ", observe_until = 2031-01-08", "", true},
		{alone, "act.pay = { amount = \"money\", currency = \"USD\" }\n", "", true},
		{aloneObserved, "act.pay = { amount = \"money\", currency = \"USD\" }\n", "", false},
	} {
		changes := parse(t, c.source).Diff(parse(t, strings.Replace(c.source, c.from, c.to, 1)))
		narrows := changes != nil
		for _, change := range changes {
			narrows = narrows && change.Narrows
		}
		if changes == nil || narrows != c.narrows {
			t.Errorf("%s to %s: %v", c.from, c.to, changes)
		}
	}
}

func TestTooManyPatternsAreRefused(t *testing.T) {
	var lines strings.Builder
	for i := range maxPatternLines {
		fmt.Fprintf(&lines, "read.\"t%d_*\" = {}\n", i)
	}
	parse(t, office+lines.String())
	if _, err := Parse("p.toml", office+lines.String()+`read."*" = {}`, accounts); err == nil || !strings.Contains(err.Error(), "more than 32 patterns") {
		t.Error(err)
	}
}

func TestASlipForAKeyIsNoArgumentEvenWhereEverySourceWouldDo(t *testing.T) {
	standing := strings.Replace(office, "1001}", `1001, purpose = "office"}`, 1)
	for _, head := range []string{office, standing} {
		head += "read.\"*\" = { trusted = \"id\" }\n"
		for _, keys := range []string{`approvl = "always"`, `knd = "delete"`, `for_id = "U1"`, `methods = "passkey"`, `sensitve = "passport"`} {
			if _, err := Parse("p.toml", head+"act.remove = { "+keys+" }", accounts); err == nil || !strings.Contains(err.Error(), "if you meant the key") {
				t.Errorf("%s: %v", keys, err)
			}
		}
		if _, err := Parse("p.toml", head+`act.remove = { id = "search", file = "search" }`, accounts); err != nil {
			t.Error(err)
		}
	}
}

func TestALineThatPaysIsNotObservedEvenWithAStandingPurpose(t *testing.T) {
	head := strings.Replace(office, "1001}", `1001, purpose = "office", observe_until = 2999-01-01}`, 1)
	p, err := Parse("p.toml", head+"act.transfer = { kind = \"pay\" }\nact.post = { kind = \"send\" }", accounts)
	if err != nil {
		t.Fatal(err)
	}
	for tool, want := range map[string]Verdict{"transfer": Deny, "post": Allow} {
		if got := p.Observe(assistant, action.CallTool, toolCall(tool, nil), time.Now()); got.Verdict != want {
			t.Errorf("%s: %v", tool, got.Verdict)
		}
	}
}
