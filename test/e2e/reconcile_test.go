package e2e

import (
	"fmt"
	"testing"

	"countersign/internal/monitor/reconcile"
	"countersign/pkg/audit"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func reconcileResult(b *testbed.Bed, exit int) (result reconcile.Result) {
	b.T.Helper()
	b.Run(testbed.Admin, "broker", "reconcile", "--json").Want(exit).Decode(&result)
	return result
}

func refundOutside(b *testbed.Bed, charge string, times int) {
	for range times {
		_, err := b.Stripe.OutsideRefund(charge, 1)
		b.Must(err)
	}
}

func TestReconcileCountsSalesAndLogsEachFindingOnce(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+testbed.MoneyGrant("stripe.charge", "USD", `approval = "never"`))
	const sales, refunds = 10_000, 120
	for i := len(b.Stripe.Charges()); i < sales; i++ {
		b.Stripe.AddCharge(fmt.Sprint("ch_sale", i), 1000, "usd")
	}
	refundOutside(b, "ch_2", refunds)
	b.Refund("ch_1", "10").Want(0)

	result := reconcileResult(b, 0)
	if result.Outside != sales+refunds || len(result.Findings) != 10_000 || result.Findings[0].Action != "stripe.refund" {
		t.Fatalf("%d outside payments, of which %d are listed", result.Outside, len(result.Findings))
	}
	refundOutside(b, "ch_3", 1)
	b.Must(b.Stripe.EditRefund(b.Stripe.Refunds()[refunds].ID, func(r *simulator.Refund) { r.Amount++ }))
	for range 2 {
		b.Run(testbed.Admin, "broker", "reconcile").Want(1, "made outside Countersign: 10121", "and 10101 more", "differ from the ledger: 1")
	}
	if n := len(b.Records(audit.Finding)); n != refunds+2 {
		t.Errorf("the log has %d findings", n)
	}
	reportedEffects(b).Want(1, "moved outside Countersign: 121", "counted them: 10000", "mismatches: 1")
}

func TestReconcileThatIsCutShortLosesNothing(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	refundOutside(b, "ch_1", 130)
	b.Stripe.Arm(simulator.Fault{Kind: simulator.FailBefore, Method: "GET", Path: "/v1/refunds", Skip: 1})
	b.Run(testbed.Admin, "broker", "reconcile").Want(1, "did not finish")
	reportedEffects(b).Want(0, "left out: 100 findings")
	reconcileResult(b, 0)
	if n := len(b.Records(audit.Finding)); n != 130 {
		t.Errorf("the log has %d findings", n)
	}
	reportedEffects(b).Want(0, "moved outside Countersign: 130")
}
