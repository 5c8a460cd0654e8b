package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"countersign/pkg/action"
)

func TestThresholdsAndBudgetsAreExactToTheCent(t *testing.T) {
	p := parse(t, people+grant("a", "approve_above = 25", "unattended_per_day = 100", "quorum_above = 150", "max_amount = 200", "per_day = 1000"))
	for _, c := range []struct {
		cents, total, unattended int64
		want                     string
	}{
		{2500, 0, 0, "allow allowed 1"},
		{2501, 0, 0, "need approval needs_approval 1"},
		{15000, 0, 0, "need approval needs_approval 1"},
		{15001, 0, 0, "need approval needs_approval 2"},
		{20000, 0, 0, "need approval needs_approval 2"},
		{20001, 0, 0, "deny over_max_amount 1"},
		{100, 50000, 9900, "allow allowed 1"},
		{101, 50000, 9900, "need approval needs_approval 1"},
		{100, 99900, 0, "allow allowed 1"},
		{101, 99900, 0, "deny over_budget 1"},
		{101, 99900, 9900, "deny over_budget 1"},
		{5000, 99900, 0, "deny over_budget 1"},
	} {
		d := p.Decide(support, "stripe.refund", refund("ch_1", c.cents), today).Afford(c.cents, spent(c.total, c.unattended))
		if got := fmt.Sprint(d.Verdict, " ", d.Reason, " ", d.Quorum); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestWhatIsNotGrantedIsDenied(t *testing.T) {
	p := parse(t, people+grant("a", "resource = 'ch_*'"))
	euros := refund("ch_1", 1)
	euros.Amount.Currency = "EUR"
	if d := p.Decide(support, "stripe.refund", refund("ch_1", 1), today); d.Verdict != NeedApproval {
		t.Errorf("a grant that says nothing of approval gave %v", d.Verdict)
	}
	for what, d := range map[string]Decision{
		"subject":  p.Decide(Caller{Subject: "sales", Purpose: "help"}, "stripe.refund", refund("ch_1", 1), today),
		"purpose":  p.Decide(Caller{Subject: "support", Purpose: "sell"}, "stripe.refund", refund("ch_1", 1), today),
		"action":   p.Decide(support, "stripe.charge", refund("ch_1", 1), today),
		"resource": p.Decide(support, "stripe.refund", refund("py_1", 1), today),
		"currency": p.Decide(support, "stripe.refund", euros, today),
		"admin":    parse(t, people+"admin.approvers = ['oncall']").Decide(support, "policy.modify", action.Resolved{}, today),
	} {
		if d = d.Afford(1, spent(0, 0)); d.Verdict != Deny || d.Reason != NoGrant {
			t.Errorf("another %s: got %v, %s", what, d.Verdict, d.Reason)
		}
	}
}

func TestFirstMatchDecidesEvenWhenItDenies(t *testing.T) {
	p := parse(t, people+grant("small", "resource = 'ch_a*'", "max_amount = 1")+grant("old", "resource = 'ch_b*'", "not_after = 2029-01-01")+grant("any", "approval = 'never'"))
	for resource, want := range map[string]string{"ch_a": OverMaxAmount, "ch_b": GrantExpired, "ch_c": Allowed} {
		if d := p.Decide(support, "stripe.refund", refund(resource, 500), today); d.Reason != want {
			t.Errorf("%s: got %s, want %s", resource, d.Reason, want)
		}
	}
}

func TestGrantLastsToTheEndOfItsDateInUTC(t *testing.T) {
	end := today.Add(12*time.Hour - time.Millisecond)
	for text, last := range map[string]time.Time{
		`2030-01-01`: end, `"2030-01-01"`: end, `2030-01-01T12:00:00`: today, `2030-01-01T13:00:00+01:00`: today, `"2030-01-01T12:00:00Z"`: today,
	} {
		if g := parse(t, people+grant("a", "not_after = "+text)).Grants[0]; g.Expired(last) || !g.Expired(last.Add(time.Millisecond)) {
			t.Errorf("%s: ends at %v", text, g.NotAfter)
		}
	}
}

func TestEveryMatchingLimitNarrows(t *testing.T) {
	for limit, want := range map[string]string{
		"currency = 'USD'\nmax_amount = 4.99":                           OverMaxAmount,
		"currency = 'USD'\nmax_amount = 5":                              Allowed,
		"currency = 'EUR'\nmax_amount = 1":                              Allowed,
		"currency = 'USD'\nmax_amount = 1\naction = 'stripe.charge'":    Allowed,
		"currency = 'USD'\nmax_amount = 1\npurpose = 'sell'":            Allowed,
		"currency = 'USD'\nmax_amount = 1\nsubject = 'support'":         OverMaxAmount,
		"currency = 'USD'\nper_day = 12\nworkspace = 'main'":            Allowed,
		"currency = 'USD'\nper_day = 11.99\nworkspace = 'main'":         OverBudget,
		"currency = 'USD'\nper_day = 11.99\naction = 'stripe.refund'\n": Allowed,
	} {
		p := parse(t, people+grant("a", "approval = 'never'")+"[[limit]]\ncurrency = 'USD'\nmax_amount = 99\n[[limit]]\n"+limit)
		d := p.Decide(support, "stripe.refund", refund("ch_1", 500), today).Afford(500, func(s Scope) Spent {
			return map[Scope]Spent{{Workspace: "main"}: {Total: 700}}[s]
		})
		if d.Reason != want {
			t.Errorf("%q: got %s, want %s", limit, d.Reason, want)
		}
	}
}

func TestEachRecipientMustBeAllowed(t *testing.T) {
	const egress = "[[egress]]\nto = ['*@Customers.example', '+1 555 555 0123']\n"
	for _, c := range [][3]string{
		{"", "a@customers.example", DestinationDenied},
		{egress, "a@customers.example", Allowed},
		{egress, "+15555550123", Allowed},
		{egress, "a@customers.example.evil.example", DestinationDenied},
		{egress, "a@customers.example b@customers.example", OverLimit},
		{"max_recipients = 2\n" + egress, "a@customers.example b@customers.example", Allowed},
		{"max_recipients = 2\n" + egress, "a@customers.example b@evil.example", DestinationDenied},
		{"max_recipients = 2\n[[limit]]\nmax_recipients = 1\n" + egress, "a@customers.example b@customers.example", OverLimit},
	} {
		to := strings.Fields(c[1])
		r := action.Resolved{Destinations: to, Measures: map[string]int64{"max_recipients": int64(len(to))}}
		if d := parse(t, people+messages+c[0]).Decide(support, "message.send", r, today); d.Reason != c[2] {
			t.Errorf("%q: got %s", c, d.Reason)
		}
	}
}

func word(letters string, most int) *rapid.Generator[string] {
	return rapid.StringOfN(rapid.RuneFrom([]rune(letters)), 0, most, -1)
}

func TestPatternsAgreeWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := word("a/**.é", 7).Draw(t, "pattern")
		oracle := regexp.MustCompile("^(?s:" + strings.NewReplacer(`\*\*`, ".*", `\*`, "[^/]*").Replace(regexp.QuoteMeta(pattern)) + ")$")
		for range 30 {
			near := regexp.MustCompile(`\*`).ReplaceAllStringFunc(pattern, func(string) string { return word("a/.\né", 2).Draw(t, "fill") })
			for _, s := range []string{near, word("a/.*é", 5).Draw(t, "s")} {
				if got := Pattern(pattern).Match(s); got != oracle.MatchString(s) {
					t.Fatalf("%q against %q: got %v", pattern, s, got)
				}
			}
		}
	})
}

func TestIndexAgreesWithAScan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source := people
		for i := range rapid.IntRange(1, 20).Draw(t, "grants") {
			g := grant(fmt.Sprint(i), fmt.Sprintf("resource = [%q, %q]", word("ab/*", 4).Draw(t, "one"), word("ab/*", 4).Draw(t, "two")))
			source += strings.Replace(g, "help", rapid.SampledFrom([]string{"help", "sell"}).Draw(t, "purpose"), 1)
		}
		p := parse(t, source)
		for _, resource := range rapid.SliceOfN(word("ab/", 4), 20, 20).Draw(t, "resources") {
			want := slices.IndexFunc(p.Grants, func(g *Grant) bool { return g.Purpose == "help" && MatchAny(g.Resources, resource) })
			got := slices.Index(p.Grants, p.Match(support, "stripe.refund", refund(resource, 1)))
			if got != want || p.Covers(support, "stripe.refund", resource) != (want >= 0) {
				t.Fatalf("%q: got grant %d, want %d", resource, got, want)
			}
		}
	})
}
