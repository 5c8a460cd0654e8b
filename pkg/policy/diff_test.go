package policy

import (
	"slices"
	"strings"
	"testing"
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
		{a(), with("1001", "1001, operations_per_minute = 5, work_per_minute = '1s', max_unknown = 1, max_stored = '1MiB', bytes_per_day = '1GiB'")},
		{with("1001", "1001, requests_per_minute = 6000"), a()},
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

func grantOf(id, action string, lines ...string) string {
	return "[[grant]]\nid = '" + id + "'\nsubject = 'support'\npurpose = 'help'\naction = '" + action + "'\napproval = 'never'\n" + strings.Join(lines, "\n") + "\n"
}

func TestRemovalNarrowsUnlessItBringsSomethingElseIntoPlay(t *testing.T) {
	tool := func(id, resource string, lines ...string) string {
		return grantOf(id, "tool.call", append(lines, "resource = '"+resource+"'")...)
	}
	const priced = "amount = 'amount'\ncurrency = 'USD'\nmax_amount = 50"
	const releases = "[[egress]]\nto = 'https://api.example'\nrelease = 'email'\n"
	const launcher = "[launcher.portal]\ntoken = true\nsubjects = 'run'\npurposes = 'help'\n"
	send := tool("send", "bank/send", priced)
	connect := grantOf("web", "net.connect", "resource = 'https://api.example/**'")
	secret := grantOf("key", "secret.use", "resource = 'key'")
	for name, c := range map[string]struct {
		before, removed, after string
		narrows                bool
	}{
		"a capped tool above a wider grant":      {"", send, tool("all", "bank/*"), false},
		"a capped tool above another currency":   {"", send, tool("euros", "bank/send", "amount = 'amount'\ncurrency = 'EUR'"), false},
		"a wide grant above one of its tools":    {"", tool("all", "bank/*", priced), tool("one", "bank/send"), false},
		"a capped tool above other tools":        {"", send, tool("others", "bank/send_note") + tool("files", "files/*"), true},
		"a wide grant below a capped tool":       {send, tool("all", "bank/*"), "", true},
		"a later grant that names more":          {tool("all", "bank/*"), send, "", false},
		"a later grant that names the same":      {tool("small", "bank/send", priced), send, "", true},
		"a grant above another currency's":       {"", grant("a"), strings.Replace(grant("b"), "USD", "EUR", 1), true},
		"a program above another spelling of it": {"", grantOf("a", "process.spawn", "resource = '/bin/ls'"), grantOf("b", "process.spawn", "resource = '/usr/bin/ls'"), false},

		"a launcher":                     {"[subject.run]\ntoken = true\n", launcher, "", true},
		"a launcher that verifies users": {"[subject.run]\ntoken = true\n", launcher + "users = { provider = 'staff', issuer = 'https://login.example', audience = 'desk' }\n", "", false},

		"an egress that withholds handles":      {connect + releases, "[[egress]]\nto = 'https://api*'\n", "", false},
		"the same, where nothing is released":   {connect, "[[egress]]\nto = 'https://api*'\n", "", true},
		"the same, where nothing may connect":   {releases, "[[egress]]\nto = 'https://api*'\n", "", true},
		"an egress of origins, mail and phones": {connect + releases, "[[egress]]\nto = ['https://*.example', '*@x.example', '+1555*', '*']\n", "", true},

		"the approvers of a call that may use a secret": {secret + connect, "approvers = 'oncall'\n", "", false},
		"the approvers of a call that may not":          {connect, "approvers = 'oncall'\n", "", true},
		"a subject that has an approver's account":      {"", "[subject.other]\naccount = 1002\n", "", false},
		"a subject that has its own":                    {"", "[subject.other]\naccount = 1009\n", "", true},
	} {
		changes := parse(t, people+c.before+c.removed+c.after).Diff(parse(t, people+c.before+c.after))
		if len(changes) != 1 || changes[0].Narrows != c.narrows {
			t.Errorf("removing %s: got %+v", name, changes)
		}
	}
}

func TestLeavingACeilingOutRaisesItForStreams(t *testing.T) {
	with := func(keys string) *Policy {
		return parse(t, people+"[[grant]]\nid = 'a'\nsubject = 'support'\npurpose = 'remediation'\naction = 'net.connect'\nresource = '**'\napproval = 'never'\n"+keys)
	}
	if allNarrow(with("timeout = '2m'").Diff(with(""))) || !allNarrow(with("").Diff(with("timeout = '10s'"))) {
		t.Error("the ceiling of a stream is not counted")
	}
}
