//go:build linux

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"countersign/pkg/client"
	"countersign/test/testbed"
)

type gateExplained struct {
	Verdict, Reason string
	Killed          bool
}

func (b *gateBed) explain(command string, flags ...string) (e gateExplained) {
	b.T.Helper()
	args := slices.Concat([]string{"policy", "explain", "--json"}, flags, strings.Fields(b.expand(command)))
	b.Run(testbed.Admin, "broker", args...).Want(0).Decode(&e)
	return e
}

// randomCall returns a call that falls on either side of a rule of TestExplainTheDoorAndAgainstLogAgree.
func randomCall(dice *rand.Rand) string {
	pick := func(choices ...string) string { return choices[dice.IntN(len(choices))] }
	refund := "stripe.refund --currency USD --charge " + pick("ch_1", "ch_1", "ch_1", "ch_2", "ch_3") + " --amount " + pick("4", "10", "10.01", "20", "20.01")
	return pick(
		refund, refund, refund,
		"net.connect --url "+pick("$SITE/open?q=1", "$SITE/x/../open", "$SITE/old?q=1", "$SITE/closed")+pick("", " --method POST", " --secret web", " --header A:0123456789"),
		"fs.write --path "+pick("write", "./write", "read")+" --content "+pick("new", "much-too-long"),
		"message.send --subject Hello --body Hello --to "+pick("buyer@customers.example", "Buyer@Customers.Example", "stranger@elsewhere.example"),
		"record.read --resource "+pick("order/1", "order/2"),
		"host.use --input {} --tool "+pick("Search", "Other"),
		`schedule.create --name new --action fs.write --args {"path":"write"} --every 1h --lasts `+pick("1d", "3d"),
	)
}

func TestExplainTheDoorAndAgainstLogAgree(t *testing.T) {
	b := bareGateBed(t)
	const (
		never   = "approval = \"never\"\n"
		oncall  = "approvers = \"oncall\"\n"
		expired = "not_after = 2020-01-01\n"
		budgets = "per_day = \"35.00\"\nunattended_per_day = \"25.00\"\n"
	)
	policy := gatePolicy
	for i, g := range [][3]string{
		{"stripe.refund", "ch_1", gateUSD + oncall + budgets + "approve_above = \"10.00\"\nmax_amount = \"20.00\""},
		{"stripe.refund", "ch_2", gateUSD + never + expired},
		{"net.connect", "$SITE/open", never + "max_request = 10"},
		{"net.connect", "$SITE/old", never + expired},
		{"secret.use", "web", oncall},
		{"fs.write", "write", never + "max_bytes = 5"},
		{"message.send", "email", never},
		{"record.read", "order/1", ""},
		{"host.use", "Search", oncall},
		{"schedule.create", "fs.write", oncall + `max_lifetime = "2d"`},
	} {
		policy += pluginGrant(fmt.Sprint("g", i), "support", g[0], g[1], g[2])
	}
	b.write(policy)
	b.Start()
	// The next policy renews what has expired. It has no budgets, so that its verdicts do not depend on when they are asked for.
	next := strings.NewReplacer(expired, "", budgets, "", `approve_above = "10.00"`, `approve_above = "5.00"`).Replace(policy)
	nextFile := b.Write("etc/next.toml", b.expand(next), testbed.Admin, 0o644)

	const calls = 100
	verdicts := map[client.Status]string{client.Done: "allow", client.Pending: "need approval", client.Denied: "deny"}
	reasons, changed := map[string]int{}, map[string]string{}
	dice := rand.New(rand.NewPCG(11, 0))
	for range calls {
		command := randomCall(dice)
		said, then := b.explain(command), b.explain(command, "--policy", nextFile)
		got := b.ask(command)
		if said.Verdict != verdicts[got.Status] || got.Status != client.Done && said.Reason != got.Reason {
			t.Errorf("%s: explain says %+v, and the door %s", command, said, got.Stdout)
		}
		reasons[said.Reason]++
		if then.Verdict != said.Verdict {
			changed[got.ID] = then.Verdict + " " + then.Reason
		}
	}
	for reason := range strings.FieldsSeq("allowed needs_approval no_grant grant_expired over_max_amount over_budget over_limit destination_denied") {
		if reasons[reason] == 0 {
			t.Errorf("no call was %s, so the set proves too little: %v", reason, reasons)
		}
	}

	for file, want := range map[string]map[string]string{b.Policy: {}, nextFile: changed} {
		var check struct {
			Log struct {
				Requests  int
				Different []struct{ ID, Now, Reason string }
			} `json:"against_log"`
		}
		b.Run(testbed.Admin, "broker", "policy", "check", file, "--against-log", "--json").Want(0).Decode(&check)
		got := map[string]string{}
		for _, d := range check.Log.Different {
			got[d.ID] = d.Now + " " + d.Reason
		}
		if check.Log.Requests != calls || !maps.Equal(got, want) {
			t.Errorf("%s: of %d requests it would change\n%v, and explain says\n%v", file, check.Log.Requests, got, want)
		}
	}
}

func TestExplainAsksNobodyStartsNothingAndReadsOnlyWhatIsAdmitted(t *testing.T) {
	b := newGateBed(t)
	rows := slices.DeleteFunc(slices.Clone(gateRows), func(r gateRow) bool { return strings.Contains(r.command, "pi_") })
	explain := func(r gateRow) (e gateExplained, signs []gateSign) {
		signs = b.watch.during(func() { e = b.explain(r.command) })
		return e, signs
	}
	asked, implied := gateGroups()
	for _, group := range [][]gateRow{asked, implied} {
		b.enter(gateColumns[0], group)
		for _, r := range group {
			if strings.Contains(r.command, "pi_") {
				continue
			}
			if e, signs := explain(r); e.Reason != "grant_expired" || len(signs) > 0 {
				t.Errorf("%s, under an expired grant: %+v, %q", r.command, e, signs)
			}
		}
	}

	b.apply(gatePolicy + gateRules(nil, nil))
	live := map[string]string{}
	for _, r := range rows {
		e, signs := explain(r)
		live[r.command] = e.Verdict
		reads := slices.Contains(signs, signFile) || slices.Contains(signs, signExecutable)
		others := slices.DeleteFunc(signs, func(s gateSign) bool { return s == signFile || s == signFolder || s == signExecutable })
		if e.Verdict == "deny" || len(others) > 0 || !reads && (r.action == "fs.write" || r.action == "process.spawn") {
			t.Errorf("%s, with a live grant: %+v, read: %v, %q", r.command, e, reads, others)
		}
	}

	b.kill()
	for _, r := range rows {
		if e := b.explain(r.command); !e.Killed || e.Verdict != live[r.command] {
			t.Errorf("%s, with the switch engaged: %+v", r.command, e)
		}
	}
}

func TestExplainWorksBeforeThereIsALedger(t *testing.T) {
	b := bareGateBed(t)
	b.Mkdir("code", testbed.Admin, 0o755)
	b.write(gatePolicy + gateRules(nil, nil))
	for command, reason := range map[string]string{
		"record.read --resource order/1":                           "allowed",
		"secret.use --name web":                                    "allowed",
		"schedule.modify --name old --every 2d":                    "not_found",
		"tool.call --resource p/echo":                              "not_installed",
		"plugin.install --name new" + gateProgram:                  "needs_approval",
		"stripe.refund --charge ch_3 --amount 1.00 --currency USD": "no_grant",
	} {
		if e := b.explain(command); e.Reason != reason {
			t.Errorf("%s: %+v", command, e)
		}
	}
}

func TestAgainstLogLeavesOutWhatWasTooLargeToKeep(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+netGrant("old", "host.use", "Bash/echo", netUnattended+"commands = \"**\"\nnot_after = 2020-01-01"))
	for _, size := range []int{10, 8000} {
		b.Request("host.use", "--tool", "Bash", "--input", `{"command":"echo `+strings.Repeat("a", size)+`"}`).Want(4, "grant_expired")
	}
	b.Edit(b.Policy, "not_after = 2020-01-01", "")
	b.Run(testbed.Admin, "broker", "policy", "check", "--against-log").Want(0, "1 of 1 past requests", "1 more were left out", "too large to keep")
}
