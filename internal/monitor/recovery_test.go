package monitor_test

import (
	"slices"
	"testing"

	"countersign/internal/request"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func spoilRefund(b *brokertest.Broker, kind simulator.Kind) *simulator.Armed {
	return b.Stripe.Arm(simulator.Fault{Kind: kind, Method: "POST", Path: "/v1/refunds"})
}

func awaitOutcome(b *brokertest.Broker, id string, want client.Status) {
	b.T.Helper()
	b.Eventually(id+" is "+string(want), func() bool { return b.As(brokertest.Support).Status(id).Status == want })
}

func wantRefundTraffic(b *brokertest.Broker, posts int, cents int64) {
	b.T.Helper()
	if sent, moved := b.Stripe.Calls("POST", "/v1/refunds"), b.Stripe.Refunded(""); sent != posts || moved != cents {
		b.T.Fatalf("Stripe got %d refund calls and refunded %d; want %d and %d", sent, moved, posts, cents)
	}
}

func wantListedAsUnknown(b *brokertest.Broker, id string) {
	b.T.Helper()
	if unknown := b.As(brokertest.Oncall).Queue().Unknown; len(unknown) != 1 || unknown[0].ID != id {
		b.T.Fatalf("want %s listed as unknown, got %+v", id, unknown)
	}
}

// awaitSearch returns once the broker has searched for a lost refund, and has acted on what it found.
func awaitSearch(b *brokertest.Broker, id string) {
	b.T.Helper()
	before := b.Stored(id).Looks
	b.Eventually("the broker has searched", func() bool {
		r := b.Stored(id)
		return r.Looks > before || r.Status == request.Done
	})
}

func TestRefundIsConfirmedOnlyOnceReadBack(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	b.Stripe.Arm(simulator.Fault{Kind: simulator.FailBefore, Method: "GET", Path: "/v1/refunds/*", Times: -1})
	id := b.Refund("ch_1", "10").Want(client.Done).Says(`"effect":"unconfirmed"`).ID
	b.Stripe.ClearFaults()
	b.Eventually("it is read back", func() bool { return b.As(brokertest.Support).Status(id).Effect == client.Confirmed })
	b.WantRefunded(1000)
}

func TestUnknownOutcomeIsSettledWithOneEffect(t *testing.T) {
	t.Parallel()
	for kind, posts := range map[simulator.Kind]int{simulator.DropReply: 1, simulator.FailAfter: 1, simulator.DropRequest: 2} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			b := brokertest.Start(t, testbed.People+testbed.Refunds)
			spoilRefund(b, kind)
			lost := b.Refund("ch_1", "10.00").Want(client.Unknown)
			awaitOutcome(b, lost.ID, client.Done)
			b.Refund("ch_1", "10.00").Want(client.Done).Says(lost.ID, `"effect":"confirmed"`)
			wantRefundTraffic(b, posts, 1000)
			if resends := len(b.Records(audit.Resend)); resends != posts-1 {
				t.Fatalf("the log has %d resends", resends)
			}
		})
	}
}

func TestUnknownKeepsItsBudgetUntilAnOperatorSettlesIt(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds+`per_day = "30.00"`)
	spoilRefund(b, simulator.FailBefore) // Stripe stores this 500, and replays it to each resend.
	lost := b.Refund("ch_1", "20.00").Want(client.Unknown)
	b.Eventually("a resend has failed too", func() bool { return len(b.Records(audit.Outcome)) > 1 })
	b.Refund("ch_2", "10.01").WantRefused("over_budget")
	b.Refund("ch_2", "10.00").Want(client.Done)

	b.Kill(brokertest.Everyone) // No resend competes with the operator.
	awaitOutcome(b, lost.ID, client.Unknown)
	wantListedAsUnknown(b, lost.ID)
	for _, as := range []brokertest.Role{brokertest.Support, brokertest.Second} {
		b.As(as).Named("oncall").Settle(lost.ID, client.Failed).WantRefused("not_an_approver")
	}
	b.As(brokertest.Support).Status(lost.ID).Want(client.Unknown)
	b.As(brokertest.Oncall).Settle(lost.ID, client.Failed).Want(client.Failed)
	b.As(brokertest.Support).Status(lost.ID).Want(client.Failed).Says("settled")
	if !slices.ContainsFunc(b.Records(audit.Outcome), func(r audit.Record) bool {
		return r.Request == lost.ID && r.Status == "failed" && r.By == "oncall" && *r.UID == uint32(testbed.Operator)
	}) {
		t.Fatal("the log does not say who settled it")
	}
	b.Resume(brokertest.Everyone)
	b.Refund("ch_3", "20.00").Want(client.Done)
	if got := b.Stripe.Refunded(""); got != 3000 {
		t.Fatalf("refunded %d", got)
	}
}

// loseRefund leaves a refund unknown that never reached Stripe, with the broker stopped before it could resend.
func loseRefund(b *brokertest.Broker) string {
	b.T.Helper()
	b.Stripe.Arm(simulator.Fault{Kind: simulator.Refuse, Method: "GET", Path: "/v1/charges/*", Skip: 1, Times: -1})
	spoilRefund(b, simulator.DropRequest)
	id := b.Refund("ch_1", "10.00").Want(client.Unknown).ID
	b.Stop()
	b.Stripe.ClearFaults()
	wantRefundTraffic(b, 1, 0)
	return id
}

func TestNothingIsResentUnderTheSwitch(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	id := loseRefund(b)
	b.Kill("support")
	b.Start()
	awaitSearch(b, id)
	wantRefundTraffic(b, 1, 0)
	if resends := b.Records(audit.Resend); resends != nil {
		t.Fatalf("it was claimed again under the switch: %+v", resends)
	}
	b.Resume("support")
	awaitOutcome(b, id, client.Done)
	wantRefundTraffic(b, 2, 1000)
}

func TestNothingIsResentUnderAnotherPolicy(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	id := loseRefund(b)
	b.ChangePolicy(`"25.00"`, `"24.00"`)
	b.Start()
	awaitSearch(b, id)
	wantRefundTraffic(b, 1, 0)
	wantListedAsUnknown(b, id)
}
