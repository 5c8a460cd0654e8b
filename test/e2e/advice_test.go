package e2e

import (
	"testing"

	"countersign/test/testbed"
)

func TestRepeatSaysThatNoNewMoneyMovedAndItsAdviceWorks(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+`per_day = "10.00"`)
	refund := func(more ...string) testbed.Result {
		return b.Run(testbed.Agent, "request", append([]string{"stripe.refund", "--charge", "ch_1", "--amount", "5", "--currency", "USD"}, more...)...)
	}
	refund("--reason", "ticket 1").Want(0)
	refund("--reason", "ticket 2").Want(0, "no new money moved", "a --key of its own")
	wantRefunded(b, "", 500)
	refund("--key", "ticket-2").Want(0, "was read back")
	wantRefunded(b, "", 1000)
	refund("--key", "ticket-2").Want(0, "no new money moved") // not over_budget
	wantRefunded(b, "", 1000)
}

func TestRepeatByPaymentIntentIsKnownOnceTheBudgetIsSpent(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+`per_day = "5.00"`)
	first := b.Refund("pi_1", "5").Want(0)
	if again := b.Refund("pi_1", "5").Want(0); again.ID != first.ID || !again.Repeat {
		t.Fatalf("%+v", again.Answer)
	}
	wantRefunded(b, "", 500)
}

func TestAdviceForAKeyedRequestThatWentStaleWorks(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "30", "--key", "ticket-1").Want(5).ID
	b.Edit(b.Policy, `"25.00"`, `"20.00"`)
	applyAsAdmin(b).Want(0)
	b.Request("status", id).Want(4, "stale", "another try needs a new one")
	b.Refund("ch_1", "30", "--key", "ticket-1").Want(4, "stale", "another try needs a new one")
	b.Approve(b.Refund("ch_1", "30", "--key", "ticket-1-again").Want(5).ID).Want(0)
	wantRefunded(b, "", 3000)
}
