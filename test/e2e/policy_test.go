package e2e

import (
	"strings"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

func applyAsAdmin(b *testbed.Bed, more ...string) testbed.Result {
	return b.Run(testbed.Admin, "broker", append([]string{"policy", "apply", "--by", "admin"}, more...)...)
}

func TestExplainAgreesWithTheBrokerAndDoesNothing(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+"max_amount = \"200.00\"\nper_day = \"210.00\"\n")
	for _, c := range []struct {
		amount, says string
		exit         int
	}{{"25", "allowed", 0}, {"26", "needs_approval", 5}, {"201", "over_max_amount", 4}, {"190", "over_budget", 4}} {
		calls := b.Stripe.Calls("", "")
		b.Run(testbed.Admin, "broker", "policy", "explain", "--subject", "support", "stripe.refund", "--charge", "ch_1", "--amount", c.amount, "--currency", "USD").
			Want(0, "("+c.says+")", "decided by grant: refunds")
		if b.Stripe.Calls("", "") != calls {
			t.Fatal("explain called Stripe")
		}
		if r := b.Refund("ch_1", c.amount).Want(c.exit); c.exit != 0 && r.Reason != c.says {
			t.Fatalf("%s: the broker says %s", c.amount, r.Reason)
		}
	}
	wantRefunded(b, "", 2500)
}

func TestCheckAgainstLogListsOnlyWhatWouldDiffer(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+"per_day = \"100.00\"\n")
	check := func() testbed.Result { return b.Run(testbed.Admin, "broker", "policy", "check", "--against-log") }
	b.Refund("ch_1", "5").Want(0)
	allowed, held := b.Refund("ch_1", "20").Want(0).ID, b.Refund("ch_1", "60").Want(5).ID
	b.Refund("ch_2", "60").Want(5) // The budget is not yet spent on the one before.
	b.Approve(held).Want(0)
	b.Refund("ch_3", "60").Want(4, "over_budget")
	check().Want(0, "0 of 5 past requests")
	b.Edit(b.Policy, `"25.00"`, `"10.00"`)
	check().Want(0, "1 of 5 past requests", allowed, "was allow, now need approval")
	if n := len(b.Records(audit.Policy)); n != 1 {
		t.Fatalf("the log has %d policies", n)
	}
}

func TestCheckWarnsOfUnreachableGrants(t *testing.T) {
	t.Parallel()
	wide := testbed.MoneyGrant("stripe.refund", "USD", `approval = "never"`)
	b := testbed.New(t, testbed.People+wide+testbed.Refunds)
	b.Run(testbed.Admin, "broker", "policy", "check").Want(0, "grant refunds is unreachable")
	b.Edit(b.Policy, wide+testbed.Refunds, testbed.Refunds+wide)
	if r := b.Run(testbed.Admin, "broker", "policy", "check").Want(0); strings.Contains(r.Stdout, "unreachable") {
		t.Fatal(r.Stdout)
	}
}
