package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"countersign/internal/host/config"
	"countersign/pkg/action"
	"countersign/pkg/policy"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func addDestinationCharge(b *testbed.Bed, id string) {
	b.Stripe.AddCharge(id, 10000, "usd")
	b.Must(b.Stripe.EditCharge(id, func(c *simulator.Charge) { c.TransferData = &simulator.TransferData{Destination: "acct_seller"} }))
}

func TestRefundThatThePlatformPaysNeedsAPersonWhoIsToldSo(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	addDestinationCharge(b, "ch_market")
	b.Refund("ch_1", "5").Want(0)
	held := b.Refund("pi_market", "5").Want(5)
	b.Run(testbed.Operator, "approve", "show", held.ID).Want(0, "Who pays", "nothing is taken back from connected account acct_seller")
	b.CodeFor(held.ID, "oncall")
	told := func(text simulator.Text) bool { return strings.Contains(text.Body, "paid by the platform") }
	if texts := b.Twilio.Texts(testbed.Phone); !slices.ContainsFunc(texts, told) {
		t.Errorf("the phone got %+v", texts)
	}
	wantRefunded(b, "ch_market", 0)
	b.Approve(held.ID).Want(0)
	wantRefunded(b, "ch_market", 500)
}

func TestGrantCanLetThePlatformPayUnattended(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.MoneyGrant("stripe.refund", "USD", `approval = "never"`))
	addDestinationCharge(b, "ch_market")
	b.Refund("ch_market", "5").Want(4, policy.NoApprover)
	wantRefunded(b, "", 0)
	b.Edit(b.Policy, `approval = "never"`, "approval = \"never\"\nplatform_pays = true")
	applyAsAdmin(b).Want(0)
	b.Refund("ch_market", "5").Want(0)
	wantRefunded(b, "", 500)
}

func TestChargeThatIsNotByCardIsRefunded(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile("../../policy.toml")
	if err != nil {
		t.Fatal(err)
	}
	b := testbed.Start(t, string(source))
	b.Stripe.AddCharge("py_1", 10000, "usd")
	b.Refund("py_1", "5").Want(0, `"effect":"confirmed"`)
	b.Refund("pi_py_1", "6").Want(0, `"effect":"confirmed"`)
	wantRefunded(b, "py_1", 1100)
}

func TestShippedPoliciesTreatEveryKindOfChargeAlike(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"policy.toml", "examples/support/policy.toml", "testdata/gate/policy.toml", "internal/host/setup/templates/policy.toml"} {
		source, err := os.ReadFile("../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		filled := strings.NewReplacer(`phone = ""`, `phone = "+15555550100"`, `account = ""`, `account = 61002`).Replace(string(source))
		filled, err = policy.Include(path, filled, config.FilesBeside("../../"+path))
		if err != nil {
			t.Fatal(err)
		}
		p, err := policy.Parse(path, filled, nil)
		if err != nil {
			t.Fatal(err)
		}
		grant := func(charge string) *policy.Grant {
			refund := action.Resolved{Resource: charge, Amount: action.Money{Minor: 100, Currency: "USD"}}
			return p.Match(policy.Caller{Subject: "support", Purpose: "remediation"}, "stripe.refund", refund)
		}
		if grant("py_1") == nil || grant("py_1") != grant("ch_1") {
			t.Errorf("%s does not refund py_1 as it does ch_1", path)
		}
	}
}

func TestOnlyWhatWasCapturedAndNotRefundedIsOffered(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	for charge, asRefund := range map[string]bool{"ch_older": true, "ch_newer": false} {
		b.Stripe.AddCharge(charge, 10000, "usd")
		b.Must(b.Stripe.CapturePart(charge, 6000, asRefund))
		b.Refund(charge, "20").Want(0)
		b.Refund(charge, "55").Want(4, "only 40.00 USD")
		b.Approve(b.Refund(charge, "40").Want(5).ID).Want(0)
		wantRefunded(b, charge, 6000)
	}
}

func TestCustomerWithOnlyADefaultSourceIsCharged(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.MoneyGrant("stripe.charge", "USD", `approval = "never"`))
	b.Stripe.AddPaymentMethod("cus_old", "card_1", simulator.CardSucceeds)
	b.Stripe.AddPaymentMethod("cus_other", "card_2", simulator.CardSucceeds)
	charge := []string{"stripe.charge", "--customer", "cus_old", "--amount", "10", "--currency", "USD"}
	b.Request(append(charge, "--payment-method", "card_2")...).Want(4, "not_found")
	b.Request(charge...).Want(0, `"effect":"confirmed"`)
	if intents := b.Stripe.Intents(); len(intents) != 1 || intents[0].PaymentMethod != "card_1" || intents[0].AmountReceived != 1000 {
		t.Fatalf("Stripe holds %+v", intents)
	}
}

func TestAdviceAfterABusyStripeWorks(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	spoilRefund(b, simulator.Refuse)
	b.Refund("ch_1", "5", "--key", "ticket-1").Want(6, "provider_busy", "with a new key")
	wantRefunded(b, "", 0)
	b.Refund("ch_1", "5", "--key", "ticket-1-2").Want(0)
	wantRefunded(b, "", 500)
}
