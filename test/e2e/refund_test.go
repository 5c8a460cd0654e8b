package e2e

import (
	"testing"

	"countersign/internal/testbed"
)

func TestSmallRefundRunsAndLargeOneWaitsForACode(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Refund("ch_1", "25.00").Want(0, `"effect":"confirmed"`)
	held := b.Refund("ch_1", "25.01").Want(5, `"status":"pending"`)
	if got := b.Stripe.Refunded("ch_1"); got != 2500 {
		t.Fatalf("refunded %d before the approval", got)
	}
	b.Approve(held.ID).Want(0, `"effect":"confirmed"`)
	if got := b.Stripe.Refunded("ch_1"); got != 5001 {
		t.Fatalf("refunded %d after the approval", got)
	}
	b.Export()
}
