package e2e

import (
	"strconv"
	"strings"
	"sync"
	"testing"

	"countersign/test/testbed"
)

var othersRefunds = strings.NewReplacer(`"refunds"`, `"others"`, `"support"`, `"other"`).Replace(testbed.Refunds)

func TestLimitHoldsAcrossSubjectsInParallel(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+othersRefunds+"[[limit]]\ncurrency = \"USD\"\nper_day = \"50.00\"\n")
	held := b.Refund("ch_2", "30").Want(5).ID
	var all sync.WaitGroup
	for i := range 6 {
		all.Go(func() { b.Refund("ch_1", "10", "--key", strconv.Itoa(i)) })
		all.Go(func() { refundAs(b, testbed.Agent2, "ch_1", "10", "--key", strconv.Itoa(i)) })
	}
	all.Wait()
	b.Approve(held).Want(4, "over_budget")
	wantRefunded(b, "", 5000)
}

func TestLimitSpansActionsAndBindsOnlyWhomItSelects(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+othersRefunds+moneyGrant("stripe.transfer", "USD", `approval = "never"`)+
		"[[limit]]\nsubject = \"support\"\ncurrency = \"USD\"\nper_day = \"30.00\"\nmax_amount = \"20.00\"\n")
	b.Stripe.AddAccount("acct_1")
	transfer := func(amount string) testbed.Result {
		return b.Request("stripe.transfer", "--destination", "acct_1", "--amount", amount, "--currency", "USD")
	}
	b.Refund("ch_1", "20.01").Want(4, "over_max_amount")
	refundAs(b, testbed.Agent2, "ch_1", "25").Want(0)
	b.Refund("ch_1", "20").Want(0)
	transfer("10.01").Want(4, "over_budget")
	transfer("10").Want(0)
	wantRefunded(b, "", 4500)
	if transfers := b.Stripe.Transfers(); len(transfers) != 1 || transfers[0].Amount != 1000 {
		t.Fatalf("transfers: %+v", transfers)
	}
}
