package monitor_test

import (
	"testing"
	"time"

	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestExpiredGrantAllowsNothingEvenWithACode(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds+"not_after = "+time.Now().UTC().Add(5*time.Minute).Format(time.RFC3339))
	b.Refund("ch_1", "1").Want(client.Done)
	id := b.Refund("ch_1", "30").Want(client.Pending).ID
	code := b.As(brokertest.Oncall).Code(id)
	b.Advance(6 * time.Minute)
	b.As(brokertest.Oncall).Enter(id, code).WantRefused("expired", "grant_expired") // The sweep may come first.
	b.Refund("ch_1", "2").WantRefused("grant_expired")
	b.WantRefunded(100)
}

func TestApprovalIsStaleOnceOthersChangeTheFacts(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	held := b.Refund("ch_1", "100").Want(client.Pending)
	_, err := b.Stripe.OutsideRefund("ch_1", 1)
	b.Must(err)
	b.As(brokertest.Oncall).Approve(held.ID).WantRefused("stale")

	held = b.Refund("ch_2", "100").Want(client.Pending)
	b.Must(b.Stripe.Dispute("ch_2"))
	b.As(brokertest.Oncall).Approve(held.ID).WantRefused("stale")

	held = b.Refund("ch_3", "100").Want(client.Pending)
	code := b.As(brokertest.Oncall).Code(held.ID)
	b.ChangePolicy(`"25.00"`, `"24.00"`)
	b.As(brokertest.Oncall).Enter(held.ID, code).WantRefused("stale")
	if n := b.Stripe.Calls("POST", "/v1/refunds"); n != 0 {
		t.Fatalf("%d refunds were sent", n)
	}

	held = b.Refund("ch_1", "100").Want(client.Pending)
	b.Refund("ch_1", "5").Want(client.Done)
	b.As(brokertest.Oncall).Approve(held.ID).Want(client.Done) // Our own refund changes no fact.
	b.WantRefunded(10501)
}

func TestChargeIsFetchedBeforeTheAmountIsJudged(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	b.Stripe.AddCharge("ch_yen", 50000, "jpy")
	b.Stripe.AddCharge("ch_small", 3000, "usd")
	b.Refund("ch_yen", "10").WantRefused("currency_mismatch")
	b.As(brokertest.Support).Submit("stripe.refund", action.Args{"charge": {"ch_yen"}, "amount": {"10"}, "currency": {"JPY"}}).WantRefused("no_grant")
	b.Refund("ch_small", "30.01").WantRefused("exceeds_refundable")
	b.Refund("ch_absent", "30").WantRefused("not_found")
	b.Stripe.Arm(simulator.Fault{Kind: simulator.FailBefore, Method: "GET", Times: -1})
	b.Refund("ch_small", "10").Want(client.Failed).Says("provider_unavailable")
	b.Stripe.ClearFaults()
	if posts, texts := b.Stripe.Calls("POST", ""), b.Twilio.Texts(""); posts != 0 || len(texts) != 0 {
		t.Fatalf("%d posts to Stripe, and texts %v", posts, texts)
	}
	b.Refund("ch_small", "10").Want(client.Done)
	b.WantRefunded(1000)
}

func TestTenParallelApprovalsMakeOneRefund(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "30").Want(client.Pending).ID
	code := b.As(brokertest.Oncall).Code(id)
	replies := brokertest.AtOnce(10, func(int) brokertest.Reply { return b.As(brokertest.Oncall).Enter(id, code) })
	posts := b.Stripe.Calls("POST", "/v1/refunds")
	if replies["done"] != 1 || replies["not_pending"] != 9 || posts != 1 {
		t.Fatalf("replies %v, and %d refunds sent", replies, posts)
	}
	b.WantRefunded(3000)
}
