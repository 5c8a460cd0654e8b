package e2e

import (
	"fmt"
	"strings"
	"testing"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestMoneyReachesStripeInTheUnitsOfEachCurrencyClass(t *testing.T) {
	t.Parallel()
	classes := []struct {
		currency, amount, tooFine string
		minor                     int64
	}{
		{"USD", "12.34", "12.345", 1234}, {"JPY", "1200", "1200.5", 1200}, {"KWD", "1.250", "1.251", 1250},
		{"ISK", "500", "500.50", 50000}, {"HUF", "500.25", "500.255", 50025},
	}
	policy := testbed.People
	for _, c := range classes {
		for _, name := range []string{"stripe.charge", "stripe.transfer", "stripe.refund"} {
			policy += testbed.MoneyGrant(name, c.currency, `approval = "never"`)
		}
	}
	b := testbed.Start(t, policy)
	b.Stripe.AddPaymentMethod("cus_1", "pm_1", simulator.CardSucceeds)
	b.Stripe.AddAccount("acct_1")
	for i, c := range classes {
		move := func(exit int, target ...string) {
			b.Request(append(target, "--amount", c.tooFine, "--currency", c.currency)...).Want(2)
			b.Request(append(target, "--amount", c.amount, "--currency", c.currency)...).Want(exit, `"effect":"confirmed"`)
		}
		move(0, "stripe.charge", "--customer", "cus_1")
		move(0, "stripe.transfer", "--destination", "acct_1")
		move(0, "stripe.refund", "--charge", b.Stripe.Intents()[i].ID)
		intent, transfer, refund := b.Stripe.Intents()[i], b.Stripe.Transfers()[i], b.Stripe.Refunds()[i]
		got := fmt.Sprint(intent.Amount, intent.Currency, transfer.Amount, transfer.Currency, refund.Amount, refund.Currency)
		if want := strings.Repeat(fmt.Sprint(c.minor, strings.ToLower(c.currency)), 3); got != want ||
			intent.Customer != "cus_1" || transfer.Destination != "acct_1" || refund.Charge != intent.LatestCharge {
			t.Errorf("want %s, got %+v %+v %+v", want, intent, transfer, refund)
		}
	}
	b.Request("stripe.transfer", "--destination", "acct_1", "--amount", "1", "--currency", "EUR").Want(4, "no_grant")
	if n := len(b.Stripe.Intents()) + len(b.Stripe.Transfers()) + len(b.Stripe.Refunds()); n != 3*len(classes) {
		t.Errorf("Stripe holds %d payments", n)
	}
	b.Run(testbed.Admin, "broker", "reconcile").Want(0, "differ from the ledger: 0")
}

func TestFailedChargeOrTransferGivesItsBudgetBack(t *testing.T) {
	t.Parallel()
	const keys = "approval = \"never\"\nper_day = \"10.00\""
	b := testbed.Start(t, testbed.People+testbed.MoneyGrant("stripe.charge", "USD", keys)+testbed.MoneyGrant("stripe.transfer", "USD", keys))
	b.Stripe.AddPaymentMethod("cus_1", "pm_good", simulator.CardSucceeds)
	b.Stripe.AddPaymentMethod("cus_1", "pm_bad", simulator.CardDeclines)
	b.Stripe.AddPaymentMethod("cus_1", "pm_3ds", simulator.CardNeedsAuthentication)
	b.Stripe.AddPaymentMethod("cus_2", "pm_theirs", simulator.CardSucceeds)
	b.Stripe.AddAccount("acct_1")
	charge := func(method, key string) testbed.Result {
		return b.Request("stripe.charge", "--customer", "cus_1", "--payment-method", method, "--amount", "10", "--currency", "USD", "--key", key)
	}
	charge("pm_bad", "a").Want(6)
	charge("pm_3ds", "b").Want(6)
	charge("pm_theirs", "c").Want(4, "not_found")
	charge("pm_good", "d").Want(0)
	charge("pm_good", "e").Want(4, "over_budget")
	var received int64
	for _, intent := range b.Stripe.Intents() {
		received += intent.AmountReceived
	}
	transfer := []string{"stripe.transfer", "--destination", "acct_1", "--amount", "10", "--currency", "USD"}
	b.Stripe.Configure(simulator.StripeOptions{BalanceExhausted: true})
	b.Request(transfer...).Want(6)
	b.Stripe.Configure(simulator.StripeOptions{})
	b.Request(transfer...).Want(0)
	if received != 1000 || len(b.Stripe.Transfers()) != 1 {
		t.Fatalf("received %d, transfers %v", received, b.Stripe.Transfers())
	}
}
