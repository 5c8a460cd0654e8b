package e2e

import (
	"slices"
	"syscall"
	"testing"

	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// reviewedBed has a Stripe account that holds every payment for its own reviewer, and a budget of 25.00 for each action.
func reviewedBed(t *testing.T) *testbed.Bed {
	policy := testbed.People
	for _, name := range []string{"stripe.refund", "stripe.charge", "stripe.transfer"} {
		policy += testbed.MoneyGrant(name, "USD", "approval = \"never\"\nper_day = \"25.00\"")
	}
	b := testbed.Start(t, policy)
	b.Stripe.AddPaymentMethod("cus_1", "pm_1", simulator.CardSucceeds)
	b.Stripe.AddAccount("acct_1")
	b.Stripe.Configure(simulator.StripeOptions{Rule: simulator.RequireApproval})
	return b
}

// awaitLooks returns once the broker has listed payments twice more, and so has acted on the first list.
func awaitLooks(b *testbed.Bed, path string) {
	b.T.Helper()
	before := b.Stripe.Calls("GET", path)
	b.Eventually("the broker looks again", func() bool { return b.Stripe.Calls("GET", path) >= before+2 })
}

func TestPaymentThatStripeHoldsKeepsItsBudgetAndIsNeverResent(t *testing.T) {
	t.Parallel()
	for path, call := range map[string][]string{
		"refunds":         {"stripe.refund", "--charge", "ch_1"},
		"payment_intents": {"stripe.charge", "--customer", "cus_1"},
		"transfers":       {"stripe.transfer", "--destination", "acct_1"},
	} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			b := reviewedBed(t)
			pay := func(key string) testbed.Result {
				return b.Request(slices.Concat(call, []string{"--amount", "20", "--currency", "USD", "--key", key})...)
			}
			held := pay("a").Want(7, "provider_approval", "reviewer")
			pay("b").Want(4, "over_budget")
			awaitLooks(b, path)
			crashAndRestart(b)
			pay("a").Want(7, held.ID, "provider_approval")

			b.Must(b.Stripe.Review(simulator.Approve))
			b.Run(testbed.Admin, "broker", "reconcile").Want(0, "differ from the ledger: 0")
			awaitOutcome(b, held.ID, client.Done)
			pay("a").Want(0, `"effect":"confirmed"`)
			pay("b").Want(4, "over_budget")
			made := len(b.Stripe.Refunds()) + len(b.Stripe.Intents()) + len(b.Stripe.Transfers())
			if sent := b.Stripe.Calls("POST", path); sent != 1 || made != 1 {
				t.Fatalf("%d calls made %d payments", sent, made)
			}
		})
	}
}

func TestHoldThatACrashHidIsLearnedFromItsReplay(t *testing.T) {
	t.Parallel()
	b := reviewedBed(t)
	fault, lost := refundInFlight(b, simulator.HoldAfter)
	b.Stop(syscall.SIGKILL)
	<-lost
	fault.Release()
	b.Start()
	again := func() testbed.Result { return b.Refund("ch_1", "10.00", "--key", "k") }
	b.Eventually("the resend meets the 403", func() bool { return again().Reason == "provider_approval" })
	if n := b.Stripe.Held(); n != 1 {
		t.Fatalf("Stripe holds %d calls", n)
	}
	b.Must(b.Stripe.Review(simulator.Approve))
	awaitOutcome(b, again().ID, client.Done)
	wantRefundTraffic(b, 2, 1000)
}

func TestRefundThatStripeTrulyRefusesFreesItsBudget(t *testing.T) {
	t.Parallel()
	b := reviewedBed(t)
	b.Refund("ch_1", "5").Want(7)
	b.Refund("ch_1", "20").Want(6, "waits for its reviewer")
	b.Stripe.Configure(simulator.StripeOptions{Rule: simulator.Block})
	b.Refund("ch_2", "20").Want(6, "a rule of the Stripe account blocks this")
	b.Stripe.Configure(simulator.StripeOptions{})
	b.Stripe.Arm(simulator.Fault{Kind: simulator.Refuse, Method: "POST", Status: 403, Code: "some_new_hold"})
	b.Refund("ch_2", "5").Want(7, "provider_unclear")
	b.Refund("ch_3", "15.01").Want(4, "over_budget")
	b.Refund("ch_3", "15").Want(0)
	b.Must(b.Stripe.Review(simulator.Approve))
	wantRefunded(b, "", 2000)
}

func TestUntaggedRefundIsShownToAPersonAndSettlesNothing(t *testing.T) {
	t.Parallel()
	b := reviewedBed(t)
	rejected := b.Refund("ch_1", "10", "--key", "a").Want(7)
	b.Must(b.Stripe.Review(simulator.Reject))
	paid := b.Refund("ch_1", "10", "--key", "b").Want(7)
	b.Must(b.Stripe.Review(simulator.ApproveUntagged))
	awaitLooks(b, "refunds")
	refund := b.Stripe.Refunds()[0].ID
	b.Run(testbed.Admin, "broker", "reconcile").Want(0, "outcome is unknown: 1", refund+" may be request "+paid.ID)
	b.Request("status", rejected.ID).Want(7)
	b.Request("status", paid.ID).Want(7)
	b.Refund("ch_2", "10").Want(4, "over_budget")

	settle := func(id string) {
		b.Run(testbed.Admin, "approve", "settle", id, "--by", "admin", "--outcome", "done").Want(0)
	}
	settle(paid.ID)
	reconcileResult(b, 0)
	settle(rejected.ID) // A mistake, which the one refund must not hide.
	b.Run(testbed.Admin, "broker", "reconcile").Want(1, "differ from the ledger: 1", rejected.ID+": missing")
	if findings := b.Records(audit.Finding); len(findings) != 1 {
		t.Errorf("findings: %+v", findings)
	}
	wantRefundTraffic(b, 2, 1000)
}

func TestPaymentThatWasSettledAsFailedIsDoneOnceReconcileFindsIt(t *testing.T) {
	t.Parallel()
	b := reviewedBed(t)
	held := b.Refund("ch_1", "20").Want(7)
	b.Run(testbed.Admin, "approve", "settle", held.ID, "--by", "admin", "--outcome", "failed").Want(0)
	b.Run(testbed.Admin, "broker", "reconcile").Want(0)
	b.Request("status", held.ID).Want(6)

	b.Must(b.Stripe.Review(simulator.Approve))
	b.Run(testbed.Admin, "broker", "reconcile").Want(1, "unrecorded")
	b.Request("status", held.ID).Want(0, `"reason":"unrecorded"`, `"effect":"unconfirmed"`, "made the payment")
	b.Run(testbed.Stranger, "verify", "report", b.Export(), "--key", b.Public+"/broker.pub").Want(1, "(unrecorded)")
	wantRefunded(b, "", 2000)
}
