package monitor_test

import (
	"strings"
	"testing"
	"time"

	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/testbed"
)

func TestRepeatReturnsTheEarlierRequestForTenMinutes(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	if got := brokertest.AtOnce(10, func(int) brokertest.Reply { return b.Refund("ch_1", "5") }); got["done"] != 10 {
		t.Fatalf("replies: %v", got)
	}
	reworded := action.Args{"charge": {"ch_1"}, "amount": {"5.00"}, "currency": {"USD"}, "reason": {"other words"}}
	b.As(brokertest.Support).Submit("stripe.refund", reworded).Want(client.Done).Says(`"repeat":true`)
	held := b.Refund("ch_2", "100").Want(client.Pending).ID
	b.Advance(8 * time.Minute)
	b.Restart()
	b.Refund("ch_1", "5").Want(client.Done).Says(`"repeat":true`)
	b.WantRefunded(500)
	b.Advance(3 * time.Minute)
	b.Refund("ch_2", "100").Want(client.Pending).Says(held)
	b.Refund("ch_1", "5").Want(client.Done)
	b.WantRefunded(1000)
}

func TestKeyNamesOneRequestOfOneSubject(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds+testbed.OthersRefundsBySecond)
	id := b.As(brokertest.Support).WithKey("a").Refund("ch_1", "5").Want(client.Done).ID
	b.Advance(time.Hour)
	b.Restart()
	b.As(brokertest.Support).WithKey("a").Refund("ch_1", "5").Want(client.Done).Says(id)
	b.As(brokertest.Support).WithKey("a").Refund("ch_1", "6").WantRefused("key_reused")
	b.WantRefunded(500)
	b.As(brokertest.Support).WithKey("b").Refund("ch_1", "5").Want(client.Done)
	b.As(brokertest.Other).WithKey("a").Refund("ch_1", "5").Want(client.Done)
	b.WantRefunded(1500)
}

func TestChargeAndItsPaymentIntentAreTheSameMoney(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+strings.Replace(testbed.Refunds, "ch_*", "ch_1", 1))
	first := b.Refund("ch_1", "10").Want(client.Done)
	b.Refund("pi_1", "10.00").Want(client.Done).Says(first.ID, `"repeat":true`)
	held := b.Refund("pi_1", "30").Want(client.Pending)
	b.Refund("ch_1", "30").Want(client.Pending).Says(held.ID)
	b.Refund("pi_2", "10").WantRefused("no_grant")
	b.WantRefunded(1000)
	b.As(brokertest.Oncall).Approve(held.ID).Want(client.Done)
	b.Refund("ch_1", "30").Want(client.Done).Says(held.ID)
	b.WantRefunded(4000)
}
