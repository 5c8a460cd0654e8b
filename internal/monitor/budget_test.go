package monitor_test

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/testbed"
)

func TestHundredParallelRequestsMoveExactlyTheBudget(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds+`per_day = "10.00"`)
	replies := brokertest.AtOnce(100, func(i int) brokertest.Reply {
		return b.As(brokertest.Support).WithKey(strconv.Itoa(i)).Refund("ch_1", "2")
	})
	b.WantRefunded(1000)
	claims, denials := len(b.Records(audit.Claim)), len(b.Records(audit.Deny))
	if replies["done"] != 5 || replies["over_budget"] != 95 || claims != 5 || denials != 95 {
		t.Fatalf("replies %v, %d claims and %d denials logged", replies, claims, denials)
	}
}

func TestPastUnattendedPerDaySmallRefundsNeedAPerson(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds+`unattended_per_day = 25.5`)
	b.As(brokertest.Oncall).Approve(b.Refund("ch_1", "100").Want(client.Pending).ID).Want(client.Done)
	b.Refund("ch_1", "25").Want(client.Done)
	b.Refund("ch_1", "0.50").Want(client.Done)
	held := b.Refund("ch_1", "0.01").Want(client.Pending).ID
	b.WantRefunded(12550)
	b.As(brokertest.Oncall).Approve(held).Want(client.Done)
	b.WantRefunded(12551)
}

func TestNoApprovalLiftsMaxAmountOrPerDay(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds+"max_amount = 200\nper_day = 300")
	b.Refund("ch_1", "200.01").WantRefused("over_max_amount")
	first, second := b.Refund("ch_1", "200").Want(client.Pending).ID, b.Refund("ch_2", "100.01").Want(client.Pending).ID
	b.As(brokertest.Oncall).Approve(first).Want(client.Done)
	b.As(brokertest.Oncall).Approve(second).WantRefused("over_budget")
	b.WantRefunded(20000)
	b.As(brokertest.Oncall).Approve(b.Refund("ch_2", "100").Want(client.Pending).ID).Want(client.Done)
	b.WantRefunded(30000)
}

func TestBudgetRollsOverADayAndRenamingRefillsNothing(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds+`per_day = 10`)
	b.Refund("ch_1", "6").Want(client.Done)
	b.Advance(23 * time.Hour)
	b.Restart()
	b.Refund("ch_1", "4").Want(client.Done)
	applied := b.ChangePolicy(`id = "refunds"`, `id = "renamed"`)
	if applied.Version != 2 {
		t.Fatalf("applied: %+v", applied)
	}
	b.Refund("ch_2", "0.01").WantRefused("over_budget")
	b.Advance(2 * time.Hour)
	b.Refund("ch_2", "6.01").WantRefused("over_budget")
	b.Refund("ch_2", "6").Want(client.Done)
	b.WantRefunded(1600)
}

func TestLimitHoldsAcrossSubjectsInParallel(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds+testbed.OthersRefunds+"[[limit]]\ncurrency = \"USD\"\nper_day = \"50.00\"\n")
	held := b.Refund("ch_2", "30").Want(client.Pending).ID
	var all sync.WaitGroup
	for i := range 6 {
		all.Go(func() { b.As(brokertest.Support).WithKey(strconv.Itoa(i)).Refund("ch_1", "10") })
		all.Go(func() { b.As(brokertest.Other).WithKey(strconv.Itoa(i)).Refund("ch_1", "10") })
	}
	all.Wait()
	b.As(brokertest.Oncall).Approve(held).WantRefused("over_budget")
	b.WantRefunded(5000)
}

func TestLimitSpansActionsAndBindsOnlyWhomItSelects(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds+testbed.OthersRefunds+testbed.MoneyGrant("stripe.transfer", "USD", `approval = "never"`)+
		"[[limit]]\nsubject = \"support\"\ncurrency = \"USD\"\nper_day = \"30.00\"\nmax_amount = \"20.00\"\n")
	b.Stripe.AddAccount("acct_1")
	b.Refund("ch_1", "20.01").WantRefused("over_max_amount")
	b.As(brokertest.Other).Refund("ch_1", "25").Want(client.Done)
	b.Refund("ch_1", "20").Want(client.Done)
	b.As(brokertest.Support).Transfer("acct_1", "10.01").WantRefused("over_budget")
	b.As(brokertest.Support).Transfer("acct_1", "10").Want(client.Done)
	b.WantRefunded(4500)
	if transfers := b.Stripe.Transfers(); len(transfers) != 1 || transfers[0].Amount != 1000 {
		t.Fatalf("transfers: %+v", transfers)
	}
}

func TestPendingsPerSubjectAreCapped(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.PeopleWithKey("[subject.support]", "max_pending = 2")+testbed.Refunds)
	first := b.Refund("ch_1", "31").Want(client.Pending).ID
	b.Refund("ch_1", "32").Want(client.Pending)
	b.Refund("ch_1", "33").WantRefused("too_many_pending")
	b.Refund("ch_1", "1").Want(client.Done)
	b.As(brokertest.Oncall).Approve(first).Want(client.Done)
	b.Refund("ch_1", "33").Want(client.Pending)
	b.WantRefunded(3200)
}
