package e2e

import (
	"fmt"
	"strings"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

const adminBySecond = "[admin]\napprovers = [\"second\"]\n"

func requestedPolicy(b *testbed.Bed) string {
	b.T.Helper()
	var applied struct{ Request struct{ ID string } }
	applyAsAdmin(b, "--json").Want(5).Decode(&applied)
	return applied.Request.ID
}

func TestWiderPolicyNeedsAnAdminsCodeAndARestartIsNoWayRound(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+adminBySecond+testbed.Refunds)
	applyAsAdmin(b).Want(0, "version 1 is active (unchanged)")
	b.Edit(b.Policy, `"25.00"`, `"20.00"`)
	applyAsAdmin(b).Want(0, `narrows:   grant refunds: approve_above changes from "25.00" to "20.00"`, "version 2 is active")
	b.Refund("ch_1", "21").Want(5)

	b.Edit(b.Policy, `"20.00"`, `"90.00"`)
	applyAsAdmin(b).Want(5, "may widen: grant refunds", "version 2 stays active")
	id := requestedPolicy(b)
	code := b.CodeFor(id, "second")
	b.Edit(b.Policy, `"90.00"`, `"400.00"`) // Only what was shown may become active.
	crashAndRestart(b)
	b.Refund("ch_1", "80").Want(5)
	enterCode(b, "oncall", id, code).Want(4, "not_an_approver")
	wantRefunded(b, "", 0)
	b.Run(testbed.Operator2, "approve", "show", id).Want(0, `from "20.00" to "90.00"`)
	enterCode(b, "second", id, code).Want(0)
	b.Refund("ch_1", "90").Want(0)
	b.Refund("ch_1", "91").Want(5)

	applyAsAdmin(b, "--force").Want(0, "version 4 is active (forced)")
	b.Refund("ch_1", "91").Want(0)
	wantRefunded(b, "", 18100)
	b.Run(testbed.Admin, "broker", "policy", "history").Want(0, "approved, from admin (uid 0), approved by second", "forced, from admin")
	var versions []string
	for _, r := range b.Records(audit.Policy) {
		versions = append(versions, fmt.Sprint(r.Policy, " ", r.Reason, " ", r.By))
	}
	if got := strings.Join(versions, ", "); got != "1 adopted broker, 2 narrowed admin, 3 approved admin, 4 forced admin" {
		t.Fatalf("the log has %s", got)
	}
}

func TestOnlySureNarrowingsSkipTheAdmins(t *testing.T) {
	t.Parallel()
	behind := testbed.MoneyGrant("stripe.refund", "USD", `approval = "never"`)
	const limit = "[[limit]]\ncurrency = \"USD\"\nper_day = \"400.00\"\n"
	source := testbed.People + adminBySecond + testbed.Refunds + behind + limit
	b := testbed.Start(t, source)
	change := func(from, to string) {
		b.Write("etc/policy.toml", strings.Replace(source, from, to, 1), testbed.Admin, 0o644)
	}
	for _, c := range [][2]string{
		{testbed.Refunds, ""}, {`"ch_*"`, `"ch_2"`}, {testbed.Refunds + behind, behind + testbed.Refunds},
		{adminBySecond, ""}, {testbed.Phone2, "+15555550102"}, {limit, ""},
	} {
		change(c[0], c[1])
		applyAsAdmin(b).Want(5, "version 1 stays active")
	}
	b.Refund("ch_1", "100").Want(5)
	b.Run(testbed.Agent, "broker", "policy", "apply", "--by", "admin", "--force").Want(1)
	b.Run(testbed.Operator, "broker", "policy", "apply", "--by", "admin", "--force").Want(1)
	change(behind, "")
	applyAsAdmin(b).Want(0, "version 2 is active (narrowed)")
	b.Request("list").Want(0, `"reason":"stale"`)
	wantRefunded(b, "", 0)
}
