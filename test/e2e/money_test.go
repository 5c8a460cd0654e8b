package e2e

import (
	"fmt"
	"strings"
	"testing"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

// moneyGrant is a grant of support's with any resource.
func moneyGrant(action, currency, keys string) string {
	return fmt.Sprintf("[[grant]]\nid = \"%s-%s\"\nsubject = \"support\"\npurpose = \"remediation\"\naction = %[1]q\ncurrency = %[2]q\n%s\n", action, currency, keys)
}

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
			policy += moneyGrant(name, c.currency, `approval = "never"`)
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
	b := testbed.Start(t, testbed.People+moneyGrant("stripe.charge", "USD", keys)+moneyGrant("stripe.transfer", "USD", keys))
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

func TestChargeAndItsPaymentIntentAreTheSameMoney(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+strings.Replace(testbed.Refunds, "ch_*", "ch_1", 1))
	first := b.Refund("ch_1", "10").Want(0)
	b.Refund("pi_1", "10.00").Want(0, first.ID, `"repeat":true`)
	held := b.Refund("pi_1", "30").Want(5)
	b.Refund("ch_1", "30").Want(5, held.ID)
	b.Refund("pi_2", "10").Want(4, "no_grant")
	wantRefunded(b, "", 1000)
	b.Approve(held.ID).Want(0)
	b.Refund("ch_1", "30").Want(0, held.ID)
	wantRefunded(b, "", 4000)
}

func TestApprovalIsStaleOnceOthersChangeTheFacts(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	held := b.Refund("ch_1", "100").Want(5)
	_, err := b.Stripe.OutsideRefund("ch_1", 1)
	b.Must(err)
	b.Approve(held.ID).Want(4, `"reason":"stale"`)

	held = b.Refund("ch_2", "100").Want(5)
	b.Must(b.Stripe.Dispute("ch_2"))
	b.Approve(held.ID).Want(4, `"reason":"stale"`)

	held = b.Refund("ch_3", "100").Want(5)
	code := b.CodeFor(held.ID, "oncall")
	b.Edit(b.Policy, `"25.00"`, `"24.00"`)
	applyAsAdmin(b).Want(0)
	enterCode(b, "oncall", held.ID, code).Want(4, `"reason":"stale"`)
	if n := b.Stripe.Calls("POST", "/v1/refunds"); n != 0 {
		t.Fatalf("%d refunds were sent", n)
	}

	held = b.Refund("ch_1", "100").Want(5)
	b.Refund("ch_1", "5").Want(0)
	b.Approve(held.ID).Want(0) // Our own refund changes no fact.
	wantRefunded(b, "", 10501)
}
