package e2e

import (
	"strings"
	"testing"

	"countersign/pkg/client"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// Stripe holds the slow call throughout, so whatever finishes here did not wait for it.
func TestSlowProviderCallDelaysNeitherOthersNorKill(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, recoveryTexts)
	held, slow := refundInFlight(b, simulator.HoldBefore)
	b.Refund("ch_1", "1.00").Want(0)
	b.Request("message.send", "--to", crashBuyer, "--body", "hello").Want(0)
	b.Approve(b.Refund("ch_2", "30.00").Want(5).ID).Want(0)
	select {
	case r := <-slow:
		t.Fatalf("the others finished only after the slow call: %s", r.Stdout)
	default:
	}
	if r := b.Run(testbed.Admin, "kill", "--by", "admin", "--json").Want(0); strings.Contains(r.Stdout, "latched") {
		t.Fatalf("kill could not get at the ledger: %s", r.Stdout)
	}
	b.Refund("ch_3", "1.00").Want(3)

	// Kill cancels the call. It may still land, and reading that back needs no resume.
	canceled := (<-slow).Want(7, `"status":"unknown"`)
	if !strings.Contains(b.BrokerLog(), "context canceled") {
		t.Fatal("the call ended, but not because it was canceled")
	}
	held.Release()
	awaitOutcome(b, canceled.ID, client.Done)
	wantRefundTraffic(b, 3, 4100)
}
