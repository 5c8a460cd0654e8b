package policy

import (
	"strings"
	"testing"

	"countersign/pkg/action"
)

func TestChangingThePolicyNeedsItsAdmins(t *testing.T) {
	p := parse(t, people+"[admin]\napprovers = ['oncall', 'finance']\nquorum = 2\n")
	d := p.Decide(Caller{}, "policy.modify", action.Resolved{}, today).Afford(0, spent(0, 0))
	if d.Verdict != NeedApproval || d.Quorum != 2 {
		t.Errorf("got %v, quorum %d", d.Verdict, d.Quorum)
	}
}

func TestPhonePatternAllowsNoEmailAddress(t *testing.T) {
	p := parse(t, people+messages+"[[egress]]\nto = '+1555*'\n")
	for to, want := range map[string]Verdict{"+15555550123": Allow, "+1555@evil.example": Deny} {
		if d := p.Decide(support, "message.send", action.Resolved{Destinations: []string{to}}, today); d.Verdict != want {
			t.Errorf("%s: got %v", to, d.Verdict)
		}
	}
}

func TestReachableGrantIsNotCalledUnreachable(t *testing.T) {
	p := parse(t, people+grant("a", "resource = '*/*'")+grant("b", "resource = '**'"))
	if got := strings.Join(p.Warnings(today), "\n"); got != "" {
		t.Error(got)
	}
}

func TestKeysThatWouldWeakenAGuardDoNotLoad(t *testing.T) {
	const head = "version = 1\n[workspace.w]\nroot = '/w'\n[subject.s]\naccount = 1\npurpose = 'p'\nworkspace = 'w'\n" +
		"[approver.a]\naccount = 2\nphone = '+15555550100'\n[[grant]]\nid = 'g'\nsubject = 's'\npurpose = 'p'\napprovers = 'a'\nresource = '/bin/true'\n"
	for keys, want := range map[string]string{
		"action = 'process.spawn'\nsandbox = 'full'":    "",
		"action = 'process.spawn'\nsandbox = 'none'":    "sandbox takes",
		"action = 'process.spawn'\ndigest = 'abc'":      "digest takes",
		"action = 'schedule.create'":                    "",
		"action = 'schedule.create'\nreusable_uses = 2": "an approval each time",
	} {
		if _, err := Parse("p.toml", head+keys, nil); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", keys, err)
		}
	}
}
