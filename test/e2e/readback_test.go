package e2e

import (
	"path/filepath"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func reportedEffects(b *testbed.Bed) testbed.Result {
	return b.Run(testbed.Stranger, "verify", "effects", b.Export(), "--key", filepath.Join(b.Public, "broker.pub"))
}

func TestMismatchOnReadBackEngagesThatSubjectsSwitch(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*simulator.Refund){
		"amount":   func(r *simulator.Refund) { r.Amount++ },
		"currency": func(r *simulator.Refund) { r.Currency = "eur" },
		"target":   func(r *simulator.Refund) { r.Charge = "ch_3" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := testbed.Start(t, testbed.People+testbed.Refunds+testbed.OthersRefunds)
			held := b.Stripe.Arm(simulator.Fault{Kind: simulator.HoldAfter, Method: "POST", Path: "/v1/refunds"})
			answer := make(chan testbed.Result, 1)
			go func() { answer <- b.Refund("ch_1", "10") }()
			b.Eventually("the refund is made", func() bool { return len(b.Stripe.Refunds()) == 1 })
			b.Must(b.Stripe.EditRefund(b.Stripe.Refunds()[0].ID, change))
			held.Release()
			(<-answer).Want(1, `"effect":"mismatch"`)
			b.Refund("ch_2", "1").Want(3)
			refundAs(b, testbed.Agent2, "ch_1", "2").Want(0)
			if kills := b.Records(audit.Kill); len(kills) != 1 || kills[0].Subject != "support" || len(b.Stripe.Refunds()) != 2 {
				t.Fatalf("kills %+v, refunds %+v", kills, b.Stripe.Refunds())
			}
			reportedEffects(b).Want(1, "mismatches: 1")
		})
	}
}

func TestPendingRefundIsFollowedUpToItsEnd(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Stripe.Configure(simulator.StripeOptions{RefundStatus: "pending"})
	good, bad := b.Refund("ch_1", "10").Want(0, `"effect":"unconfirmed"`), b.Refund("ch_2", "10").Want(0, `"effect":"unconfirmed"`)
	b.Must(b.Stripe.SetRefundStatus(b.Stripe.Refunds()[0].ID, "succeeded"))
	b.Must(b.Stripe.SetRefundStatus(b.Stripe.Refunds()[1].ID, "failed"))
	b.Eventually("both are read again", func() bool {
		return b.Request("status", good.ID).Effect == "confirmed" && b.Request("status", bad.ID).Effect == "reversed"
	})
	reportedEffects(b).Want(0, "1 confirmed, 0 unconfirmed, 1 reversed")
	if n := b.Stripe.Calls("POST", "/v1/refunds"); n != 2 {
		t.Fatalf("%d refunds were sent", n)
	}
}

func TestReconcileLogsARefundThatFailedAfterSucceeding(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	done := b.Refund("ch_1", "10").Want(0, `"effect":"confirmed"`)
	b.Must(b.Stripe.SetRefundStatus(b.Stripe.Refunds()[0].ID, "failed"))
	for range 2 {
		b.Run(testbed.Admin, "broker", "reconcile").Want(0)
	}
	if records := b.Records(audit.ReadBack); len(records) != 1 || records[0].Request != done.ID {
		t.Fatalf("read-backs: %+v", records)
	}
	reportedEffects(b).Want(0, "0 confirmed, 0 unconfirmed, 1 reversed")
}

func TestReconcileListsOutsideRefundsApartFromMismatches(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Refund("ch_1", "10").Want(0)
	gone := b.Refund("ch_2", "11").Want(0)
	outside, err := b.Stripe.OutsideRefund("ch_3", 700)
	b.Must(err)
	reportedEffects(b).Want(0, "no reconcile was ever logged")
	b.Run(testbed.Admin, "broker", "reconcile").Want(0, "made outside Countersign: 1", "differ from the ledger: 0")
	reportedEffects(b).Want(0, "outside Countersign: 1", outside.ID, "mismatches: 0")
	b.Refund("ch_1", "1").Want(0)

	refunds := b.Stripe.Refunds()
	b.Must(b.Stripe.EditRefund(refunds[0].ID, func(r *simulator.Refund) { r.Amount = 2000 }))
	b.Must(b.Stripe.EditRefund(refunds[1].ID, func(r *simulator.Refund) { r.Created = 1 })) // Out of the list.
	b.Run(testbed.Admin, "broker", "reconcile").Want(1, ": mismatch", gone.ID+": missing")
	reportedEffects(b).Want(1, "outside Countersign: 1", "mismatches: 2")
	b.Refund("ch_1", "2").Want(3)
	wantRefunded(b, "", 2000+1100+700+100)
}
