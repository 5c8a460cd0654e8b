package policy

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"countersign/pkg/action"
)

// TestMain seeds the properties; -rapid.seed on the command line still overrides it.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// people takes five lines, so the first grant after it starts on line 6, and its own keys on line 13.
const people = `version = 1
subject.support = {account = 1001, purpose = "help", workspace = "main"}
workspace.main.root = "/srv/main"
approver.oncall = {account = "operator", phone = "+1 (555) 555-0100"}
approver.finance = {account = "1003", phone = "+15555550101"}
`

const messages = "[[grant]]\nid = 'm'\nsubject = 'support'\npurpose = 'help'\naction = 'message.send'\napproval = 'never'\n"

var (
	support = Caller{Subject: "support", Purpose: "help", Workspace: "main"}
	today   = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
)

func grant(id string, lines ...string) string {
	return "[[grant]]\nid = '" + id + "'\nsubject = 'support'\npurpose = 'help'\naction = 'stripe.refund'\ncurrency = 'USD'\napprovers = ['oncall', 'finance']\n" +
		strings.Join(lines, "\n") + "\n"
}

func accounts(name string) (uint32, error) {
	if name == "operator" {
		return 1002, nil
	}
	return 0, errors.New("no such account")
}

func parse(t interface{ Fatal(...any) }, source string) *Policy {
	p, err := Parse("p.toml", source, accounts)
	if err != nil {
		t.Fatal(err, "\n", source)
	}
	return p
}

func refund(resource string, cents int64) action.Resolved {
	return action.Resolved{Resource: resource, Amount: action.Money{Minor: cents, Currency: "USD"}}
}

func spent(total, unattended int64) func(Scope) Spent {
	return func(Scope) Spent { return Spent{Total: total, Unattended: unattended} }
}

func refused(t *testing.T, source, want string) {
	t.Helper()
	for _, source := range []string{source, "\ufeff" + strings.ReplaceAll(source, "\n", "\r\n")} {
		if p, err := Parse("p.toml", source, accounts); p != nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v\nwant %s", err, want)
		}
	}
}

func TestAmountsAreExact(t *testing.T) {
	for text, want := range map[string]int64{`"25.00"`: 2500, `25`: 2500, `25.5`: 2550, `"25"`: 2500, `0.29`: 29, `19.99`: 1999, `1_000`: 100000, `1e2`: 10000, `0`: 0} {
		if got := parse(t, people+grant("a", "max_amount = "+text)).Grants[0].MaxAmount; got != want {
			t.Errorf("%s: got %d, want %d", text, got, want)
		}
	}
	for text, want := range map[string]string{
		`"1,000"`: "comma", `1,000`: "comma", `-5`: "negative", `"-5"`: "negative", `25.001`: "more decimals", `"25.001"`: "more decimals",
		`"$25"`: "plain decimal", `""`: "plain decimal", `inf`: "plain decimal", `nan`: "plain decimal", `1e30`: "too large", `true`: "must be an amount",
	} {
		refused(t, people+grant("a", "max_amount = "+text), "p.toml:13: ")
		refused(t, people+grant("a", "max_amount = "+text), want)
	}
	yen := people + strings.Replace(grant("a", "max_amount = 25"), "USD", "jpy", 1)
	if g := parse(t, yen).Grants[0]; g.Money(g.MaxAmount) != (action.Money{Minor: 25, Currency: "JPY"}) {
		t.Errorf("got %v", g.Money(g.MaxAmount))
	}
	refused(t, strings.Replace(yen, "= 25", "= 25.5", 1), "more decimals")
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	good := people + grant("a", "max_amount = 5")
	parse(t, good)
	with := func(old, now string) string { return strings.Replace(good, old, now, 1) }
	for _, c := range [][2]string{
		{with("max_amount", "max_amuont"), `p.toml:13: unknown key "max_amuont"; the nearest valid key is "max_amount"`},
		{good + "MAX_AMOUNT = 500\n", `p.toml:14: unknown key "MAX_AMOUNT"; the nearest valid key is "max_amount"`},
		{good + grant("b", "perday = 1") + grant("c"), `p.toml:21: unknown key "perday"; the nearest valid key is "per_day"`},
		{good + grant("b", "max_amount = -1"), "p.toml:21: max_amount"},
		{with("purpose", "purpos"), `p.toml:2: unknown key "purpos"; the nearest valid key is "purpose"`},
		{people + "limit = [\n{max_recipents = 1},\n{max_recipients = 1},\n]", `p.toml:7: unknown key "max_recipents"`},
		{with("[[grant]]", "[[grants]]"), `p.toml:6: unknown key "grants"; the nearest valid key is "grant"`},
		{with("version = 1", ""), "p.toml:1: version is missing"},
		{with("version = 1", "version = 2"), "upgrade"},
		{good + grant("a"), "p.toml:15: another grant"},
		{with("'support'", "'*'"), `p.toml:8: there is no subject "*"`},
		{with("'help'", "'*'"), "no wildcards"},
		{with("stripe.refund", "refund"), `p.toml:10: there is no action "refund"; the nearest is "stripe.refund"`},
		{with("stripe.refund", "stripe.refunds"), `p.toml:10: there is no action "stripe.refunds"; the nearest is "stripe.refund"`},
		{with("stripe.refund", "policy.modify"), "there is no action"},
		{with("currency = 'USD'", ""), "p.toml:6: currency is missing"},
		{with("'oncall'", "'oncal'"), `p.toml:12: there is no approver "oncal"; the nearest is "oncall"`},
		{with("'oncall', 'finance'", ""), "list its approvers"},
		{with("0101", "0100") + "quorum = 2", "distinct phones"},
		{good + "quorum = 3", "a quorum of 3"},
		{good + "quorum = 1\nquorum_above = 1", "no effect"},
		{good + "approval = 'never'\napprove_above = 1", "contradicts"},
		{good + "approval = 'always'\nunattended_per_day = 1", "contradicts"},
		{good + "reusable_for = '1h'", "needs reusable_uses"},
		{good + "not_after = '01/02/2030'", "must be a date"},
		{good + "resource = []", "resource is empty"},
		{with("operator", "nobody-here"), "p.toml:4: this host has no account"},
		{with("+1 (555)", "(555)"), "country code"},
		{with("/srv/main", "main"), "absolute"},
		{good + "[subject.twin]\naccount = 1001", "share an account"},
		{good + "[[limit]]\nsubject = 'support'", "no ceiling"},
		{good + "[[limit]]\nper_day = 1", "needs a currency"},
		{good + "[[egress]]\nto = 'a@x.example, b@x.example'", "as a list"},
		{good + "[admin]", "[admin] needs approvers"},
	} {
		refused(t, c[0], c[1])
	}
}

func TestAccountsAndPhonesAreResolved(t *testing.T) {
	p := parse(t, people)
	if a := p.Approvers["oncall"]; a.UID != 1002 || a.Phone != "+15555550100" || p.SubjectOf(1001) != p.Subjects["support"] || p.SubjectOf(1002) != nil {
		t.Errorf("got %+v", a)
	}
	p, err := Parse("p.toml", strings.Replace(people, "1001", "'remote'", 1), Elsewhere(accounts))
	if err != nil || p.SubjectOf(NoAccount) != nil || p.SubjectOf(0) != nil {
		t.Errorf("an account of another host: %v", err)
	}
}

func TestWarningsNameDoubtfulGrants(t *testing.T) {
	for _, c := range [][2]string{
		{grant("a", "resource = 'ch_1*'") + grant("b", "resource = 'ch_*'"), ""},
		{grant("a", "resource = 'ch_*'") + grant("b", "resource = 'ch_**'"), ""},
		{grant("a", "resource = 'ch_*'") + grant("b", "resource = 'ch_1*'"), "p.toml:14: grant b is unreachable: grant a comes first"},
		{strings.Replace(grant("a"), "help", "sell", 1), "the purpose of subject support is help"},
		{grant("a", "not_after = 2029-12-31"), "has expired"},
		{grant("a", "approve_above = 5"), "many small amounts"},
		{grant("a", "approve_above = 5", "per_day = 9"), ""},
		{grant("a", "approve_above = 5", "per_day = 9", "max_amount = 5"), "never asks a person"},
		{messages, "no [[egress]]"},
	} {
		got := strings.Join(parse(t, people+c[0]).Warnings(today), "\n")
		if !strings.Contains(got, c[1]) || c[1] == "" && got != "" {
			t.Errorf("got %q, want %q", got, c[1])
		}
	}
}
