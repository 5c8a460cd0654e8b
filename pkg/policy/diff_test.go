package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func allNarrow(changes []Change) bool {
	return len(changes) > 0 && !slices.ContainsFunc(changes, func(c Change) bool { return !c.Narrows })
}

func TestOnlyTheClosedListNarrows(t *testing.T) {
	a := func(lines ...string) string { return people + grant("a", lines...) }
	with := func(old, now string) string { return strings.Replace(a(), old, now, 1) }
	check := func(from, to string, want bool) {
		t.Helper()
		if changes := parse(t, from).Diff(parse(t, to)); len(changes) == 0 || allNarrow(changes) != want {
			t.Errorf("got %+v, want narrowing: %v", changes, want)
		}
	}
	for _, c := range [][2]string{ // wider, narrower
		{a(), a("max_amount = 5")},
		{a("per_day = 6"), a("per_day = '5.99'")},
		{a("approve_above = 6"), a("approve_above = 5")},
		{a("approve_above = 6"), a("approve_above = 6", "unattended_per_day = 9")},
		{a("approval = 'never'"), a("approve_above = 5")},
		{a("approval = 'never'"), a("approval = 'always'")},
		{a("unattended_per_day = 5"), a()},
		{a(), a("quorum = 2")},
		{a("quorum_above = 6"), a("quorum_above = 5")},
		{a("quorum_above = 6"), a("quorum = 2")},
		{a("not_after = 2031-01-01"), a("not_after = 2030-01-01")},
		{a(), a("not_after = 2030-01-01")},
		{a(), a("pending_for = '5m'")},
		{a("reusable_uses = 2"), a()},
		{a("reusable_uses = 2"), a("reusable_uses = 2", "reusable_for = '5m'")},
		{a(), with("'oncall', ", "")},
		{a(), with("['oncall', 'finance']", "'oncall'")},
		{a(), with("1001", "1001, requests_per_minute = 5, max_pending = 1")},
		{a(), people},
		{a() + grant("b"), a()},
		{a() + "[subject.other]\naccount = 7\npurpose = 'x'", a()},
		{a() + "[[egress]]\nto = 'a@x.example'", a()},
		{a(), a() + "[[limit]]\ncurrency = 'USD'\nper_day = 1"},
		{people + messages + "max_recipients = 2", people + messages},
	} {
		check(c[0], c[1], true)
		check(c[1], c[0], false)
	}
	for _, c := range [][2]string{ // neither way is sure
		{a("max_amount = 1") + grant("b"), people + grant("b")},
		{a() + grant("b"), people + grant("b") + grant("a")},
		{a("resource = 'ch_*'"), a("resource = 'ch_1'")},
		{a("max_amount = 1", "per_day = 2"), a("max_amount = 2", "per_day = 1")},
		{a(), with("0101", "0102")},
		{a(), with("1001", "1009")},
		{a(), with("USD", "EUR")},
		{a(), with("/srv/main", "/srv")},
		{a(), a() + "[admin]\napprovers = ['oncall']"},
	} {
		check(c[0], c[1], false)
		check(c[1], c[0], false)
	}
}

func TestDiffSaysWhatChanged(t *testing.T) {
	p := parse(t, people+grant("a", "per_day = '9.00'"))
	want := []Change{{Text: `grant a: per_day changes from "9.00" to unset`}}
	if got := p.Diff(parse(t, people+grant("a"))); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
	if got := p.Diff(parse(t, people+grant("a", "# why", `per_day="9.00"`))); len(got) != 0 {
		t.Errorf("layout alone gave %+v", got)
	}
}

// choices holds, for each part of a policy, the ways that it can be written. All combinations are valid.
func choices() (parts [][]string) {
	for _, id := range []string{"a", "b"} {
		parts = append(parts,
			[]string{grant(id), grant(id), ""},
			[]string{"", "resource = 'x*'", "resource = 'xy'"},
			[]string{"", "approval = 'never'", "approval = 'always'", "approve_above = 1", "approve_above = 3", "unattended_per_day = 3", "approve_above = 3\nunattended_per_day = 1"},
			[]string{"", "quorum = 2", "quorum_above = 1", "quorum_above = 3", "quorum = 2\nquorum_above = 3"},
			[]string{"", "max_amount = 1", "max_amount = 3"},
			[]string{"", "per_day = 1", "per_day = 3"},
			[]string{"", "not_after = 2029-01-01", "not_after = 2030-06-01"},
		)
	}
	for range 2 {
		parts = append(parts,
			[]string{"[[limit]]\ncurrency = 'USD'", "[[limit]]\ncurrency = 'EUR'", ""},
			[]string{"", "purpose = 'help'", "purpose = 'support'", "subject = 'support'"},
			[]string{"per_day = 1", "per_day = 3", "max_amount = 1", "max_amount = 3\nper_day = 3"},
		)
	}
	return parts
}

func write(parts [][]string, picks []int) string {
	source, absent := people, false
	for i, ways := range parts {
		if strings.HasPrefix(ways[0], "[[") {
			absent = ways[picks[i]] == ""
		}
		if !absent {
			source += ways[picks[i]] + "\n"
		}
	}
	return source
}

func TestNarrowingNeverPermitsMore(t *testing.T) {
	parts, narrowings := choices(), 0
	rapid.Check(t, func(t *rapid.T) {
		pick := func(i int) int { return rapid.IntRange(0, len(parts[i])-1).Draw(t, "way") }
		picks := make([]int, len(parts))
		for i := range picks {
			picks[i] = pick(i)
		}
		old := parse(t, write(parts, picks))
		for i := range parts {
			edited := slices.Clone(picks)
			edited[i] = pick(i)
			if j := rapid.IntRange(0, 2*len(parts)).Draw(t, "also"); j < len(parts) {
				edited[j] = pick(j)
			}
			next := parse(t, write(parts, edited))
			if changes := old.Diff(next); allNarrow(changes) {
				narrowings++
				if call := permitsMore(old, next); call != "" {
					t.Fatalf("%+v permits more of %s", changes, call)
				}
			}
		}
	})
	if narrowings < 200 {
		t.Errorf("only %d narrowings were tried", narrowings)
	}
}

func permitsMore(old, next *Policy) string {
	for _, resource := range []string{"xy", "xz", "z"} {
		for _, cents := range []int64{50, 200, 400} {
			for _, used := range []Spent{{}, {Total: 200}, {Total: 200, Unattended: 200}} {
				for _, now := range []time.Time{today, today.AddDate(1, 0, 0)} {
					decide := func(p *Policy) Decision {
						return p.Decide(support, "stripe.refund", refund(resource, cents), now).Afford(cents, spent(used.Total, used.Unattended))
					}
					was, is := decide(old), decide(next)
					if is.Verdict > was.Verdict || is.Verdict != Deny && (is.Quorum < was.Quorum || is.Left > was.Left) {
						return fmt.Sprint(resource, cents, used, now)
					}
				}
			}
		}
	}
	return ""
}
