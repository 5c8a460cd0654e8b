package simulator

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"testing"

	"github.com/stripe/stripe-go/v76"
	"github.com/stripe/stripe-go/v76/charge"
	"github.com/stripe/stripe-go/v76/paymentintent"
	"github.com/stripe/stripe-go/v76/refund"
	"github.com/stripe/stripe-go/v76/transfer"
)

type stripeRig struct {
	*Stripe
	backend stripe.Backend
	refunds refund.Client
}

func newStripeRig(t *testing.T) stripeRig {
	s := must(NewStripe(""))
	t.Cleanup(s.Close)
	s.AddCharge("ch_1", 1000, "USD")
	b := stripe.GetBackendWithConfig(stripe.APIBackend, &stripe.BackendConfig{
		URL: &s.URL, MaxNetworkRetries: new(int64(0)), LeveledLogger: &stripe.LeveledLogger{},
		HTTPClient: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}},
	})
	return stripeRig{s, b, refund.Client{B: b, Key: StripeKey}}
}

// verdict is "ok", "lost", or an error's status and its code or else its type.
func verdict[T any](_ T, err error) string {
	e, ok := errors.AsType[*stripe.Error](err)
	switch {
	case err == nil:
		return "ok"
	case !ok:
		return "lost"
	case e.Code == "":
		return fmt.Sprintf("%d %s", e.HTTPStatusCode, e.Type)
	}
	return fmt.Sprintf("%d %s", e.HTTPStatusCode, e.Code)
}

func (r stripeRig) pay(key string, amount int64) string {
	return verdict(r.refunds.New(&stripe.RefundParams{Params: stripe.Params{IdempotencyKey: &key},
		Charge: new("ch_1"), Amount: &amount, Metadata: map[string]string{"request": key}}))
}

func TestKeyReplaysUntilItExpires(t *testing.T) {
	r := newStripeRig(t)
	equal(t, r.pay("k", 0), "400 parameter_invalid_integer")
	equal(t, r.pay("k", 100), "ok")
	equal(t, r.pay("k", 100), "ok")
	equal(t, r.pay("k", 101), "400 idempotency_error")
	equal(t, r.Refunded("ch_1"), 100)
	r.Advance(keyLifetime)
	equal(t, r.pay("k", 100), "ok")
	equal(t, r.Refunded("ch_1"), 200)
}

func TestFaultsActAndReplayAsDocumented(t *testing.T) {
	for kind, want := range map[Kind]string{
		Refuse: "429 rate_limit 0 ok 100", DropRequest: "lost 0 ok 100", DropReply: "lost 100 ok 100",
		FailBefore: "500 api_error 0 500 api_error 0", FailAfter: "500 api_error 100 500 api_error 100",
	} {
		r := newStripeRig(t)
		r.Arm(Fault{Kind: kind, Method: "POST", Path: "/v1/refunds"})
		equal(t, fmt.Sprintf("%s %d %s %d", r.pay("k", 100), r.Refunded(""), r.pay("k", 100), r.Refunded("")), want)
	}
}

func TestHeldCallKeepsItsKeyInUse(t *testing.T) {
	for kind, meanwhile := range map[Kind]int64{HoldBefore: 0, HoldAfter: 100} {
		r := newStripeRig(t)
		held, done := r.Arm(Fault{Kind: kind}), make(chan string)
		go func() { done <- r.pay("k", 100) }()
		reached(t, held)
		equal(t, r.pay("k", 100), "409 idempotency_key_in_use")
		equal(t, r.Refunded(""), meanwhile)
		held.Release()
		equal(t, <-done, "ok")
		equal(t, r.Refunded(""), 100)
	}
}

func TestChaosRepeatsWithItsSeed(t *testing.T) {
	var runs [2]string
	for i := range runs {
		r, seen := newStripeRig(t), map[string]bool{}
		r.Chaos(7, 60)
		for n := range 40 {
			v := r.pay(strconv.Itoa(n), 1)
			runs[i], seen[v] = runs[i]+v, true
		}
		equal(t, len(seen), 4)
	}
	equal(t, runs[0], runs[1])
}

func TestRefundsNeverExceedTheCharge(t *testing.T) {
	r := newStripeRig(t)
	must(r.OutsideRefund("ch_1", 400))
	equal(t, r.pay("a", 601), "400 invalid_request_error")
	r.Configure(StripeOptions{OverRefundCode: true, RefundStatus: "pending"})
	equal(t, r.pay("b", 601), "400 amount_too_large")
	rest := must(r.refunds.New(&stripe.RefundParams{PaymentIntent: new("pi_1")}))
	equal(t, fmt.Sprintf("%d %s %s", rest.Amount, rest.Status, rest.Charge.ID), "600 pending ch_1")
	equal(t, r.pay("c", 1), "400 charge_already_refunded")
	equal(t, r.SetRefundStatus(rest.ID, "failed"), nil)
	equal(t, must(r.refunds.Get(rest.ID, nil)).Status, "failed")
	equal(t, must(charge.Client{B: r.backend, Key: StripeKey}.Get("ch_1", nil)).AmountRefunded, 400)
	equal(t, verdict(charge.Client{B: r.backend, Key: "sk_test_wrong"}.Get("ch_1", nil)), "401 invalid_request_error")
	equal(t, r.Dispute("ch_1"), nil)
	equal(t, r.pay("d", 1), "400 charge_disputed")
}

func TestListsPageNewestFirstAndAPageCanFail(t *testing.T) {
	r := newStripeRig(t)
	r.AddCharge("ch_2", 1000, "usd")
	for n := range 5 {
		equal(t, r.pay(strconv.Itoa(n), 1), "ok")
		must(r.OutsideRefund("ch_2", 1))
	}
	list := func() (keys string) {
		it := r.refunds.List(&stripe.RefundListParams{ListParams: stripe.ListParams{Limit: new(int64(2))},
			Charge: new("ch_1"), CreatedRange: &stripe.RangeQueryParams{GreaterThanOrEqual: 1}})
		for it.Next() {
			keys += it.Refund().Metadata["request"]
		}
		return keys + " " + verdict(0, it.Err())
	}
	equal(t, list(), "43210 ok")
	r.Arm(Fault{Kind: Refuse, Status: 503, Skip: 1})
	equal(t, list(), "43 503 api_error")
}

func TestOffSessionChargeFollowsItsCard(t *testing.T) {
	r := newStripeRig(t)
	intents := paymentintent.Client{B: r.backend, Key: StripeKey}
	create := func(card Card) (*stripe.PaymentIntent, error) {
		r.AddPaymentMethod("cus_1", "pm_1", card)
		return intents.New(&stripe.PaymentIntentParams{Amount: new(int64(500)), Currency: new("usd"), Customer: new("cus_1"),
			PaymentMethod: new("pm_1"), Confirm: new(true), OffSession: new(true), Expand: []*string{new("latest_charge")}})
	}
	equal(t, verdict(create(CardDeclines)), "402 card_declined")
	equal(t, verdict(create(CardNeedsAuthentication)), "402 authentication_required")
	equal(t, len(r.Charges()), 1)
	equal(t, must(create(CardSucceeds)).LatestCharge.AmountCaptured, 500)
	equal(t, len(r.Intents()), 3)
}

func TestTransferNeedsAnAccountAndABalance(t *testing.T) {
	r := newStripeRig(t)
	transfers := transfer.Client{B: r.backend, Key: StripeKey}
	params := &stripe.TransferParams{Amount: new(int64(500)), Currency: new("usd"), Destination: new("acct_1")}
	equal(t, verdict(transfers.New(params)), "400 resource_missing")
	r.AddAccount("acct_1")
	equal(t, must(transfers.Get(must(transfers.New(params)).ID, nil)).Destination.ID, "acct_1")
	r.Configure(StripeOptions{BalanceExhausted: true})
	equal(t, verdict(transfers.New(params)), "400 balance_insufficient")
	equal(t, len(r.Transfers()), 1)
}
