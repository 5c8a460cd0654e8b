package stripe

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"countersign/internal/worker/effect"
	"countersign/test/simulator"
)

func TestRefundIsJudgedByTheFetchedCharge(t *testing.T) {
	sim, c := start(t)
	for id, change := range map[string]func(*simulator.Charge){
		"ch_disputed": func(c *simulator.Charge) { c.Disputed = true },
		"ch_held":     func(c *simulator.Charge) { c.Captured, c.AmountCaptured = false, 0 },
		"ch_pending":  func(c *simulator.Charge) { c.Status = "pending" },
		"ch_part":     func(c *simulator.Charge) { c.AmountCaptured, c.AmountRefunded = 600, 400 },
		"ch_spent":    func(c *simulator.Charge) { c.AmountRefunded = 1000 },
	} {
		sim.AddCharge(id, 1000, "usd")
		must(t, sim.EditCharge(id, change))
	}
	must(t, sim.EditIntent("pi_held", func(i *simulator.Intent) { i.LatestCharge = "" }))
	for _, r := range []struct{ id, amount, want, resource string }{
		{"ch_1", "200.00 USD", "ok", "ch_1"},
		{"pi_1", "200.00 USD", "ok", "ch_1"},
		{"pi_1", "200.01 USD", "exceeds_refundable", "ch_1"},
		{"ch_1", "1.00 EUR", "currency_mismatch", "ch_1"},
		{"ch_2", "1.00 USD", "not_found", "ch_2"},
		{"pi_2", "1.00 USD", "not_found", "pi_2"},
		{"pi_disputed", "1.00 USD", "disputed", "ch_disputed"},
		{"ch_held", "1.00 USD", "not_refundable", "ch_held"},
		{"pi_held", "1.00 USD", "not_refundable", "pi_held"},
		{"ch_pending", "1.00 USD", "not_refundable", "ch_pending"},
		{"ch_part", "6.00 USD", "ok", "ch_part"},
		{"ch_part", "6.01 USD", "exceeds_refundable", "ch_part"},
		{"ch_spent", "0.01 USD", "exceeds_refundable", "ch_spent"},
	} {
		job := ask("r1", r.amount, "charge", r.id)
		plan, err := resolve(t.Context(), c.Refund(), job)
		if verdict(err) != r.want || plan.Resource != r.resource || plan.Amount != job.Call.Money() {
			t.Errorf("%v: got %s of %s, %v", r, plan.Amount, plan.Resource, err)
		}
	}
	if n := sim.Calls("POST", ""); n != 0 {
		t.Errorf("resolving made %d changes", n)
	}
	for _, status := range []int{401, 403, 429, 500} {
		sim.Arm(simulator.Fault{Kind: simulator.Refuse, Status: status})
		_, err := resolve(t.Context(), c.Refund(), ask("r1", "1.00 USD", "charge", "ch_1"))
		expect(t, err, "unknown")
	}
}

func TestMisshapenIDsNeverReachStripe(t *testing.T) {
	sim, c := start(t)
	for _, tail := range []string{"", "_", "_1/refunds", "_1?expand=x", "_1 ", "_1\n", "_../1", "_é"} {
		_, err := resolve(t.Context(), c.Refund(), ask("r1", "1 USD", "charge", "ch"+tail))
		expect(t, err, "not_found")
		_, err = resolve(t.Context(), c.Charge(), ask("r1", "1 USD", "customer", "cus"+tail))
		expect(t, err, "not_found")
		_, err = resolve(t.Context(), c.Transfer(), ask("r1", "1 USD", "destination", "acct"+tail))
		expect(t, err, "not_found")
		job := storedRefund()
		job.Ref = "re" + tail
		_, err = c.Refund().Observe(t.Context(), job)
		expect(t, err, "unknown")
	}
	if n := sim.Calls("", ""); n != 0 {
		t.Errorf("%d calls", n)
	}
}

func TestFactsMoveOnlyWithOtherPeoplesRefunds(t *testing.T) {
	sim, c := start(t)
	e, job := c.Refund(), ask("r1", "150.00 USD", "charge", "ch_1")
	before := planned(t, e, job).Plan
	if n := sim.Calls("GET", "/v1/refunds"); n != 0 {
		t.Errorf("an untouched charge cost %d list calls", n)
	}
	performed(t, e, ask("r2", "10.00 USD", "charge", "ch_1"))
	if after := planned(t, e, job).Plan; !reflect.DeepEqual(before.Resolved, after.Resolved) {
		t.Errorf("our own refund changed %v to %v", before.Resolved, after.Resolved)
	}

	outside, err := sim.OutsideRefund("ch_1", 500)
	must(t, err)
	plan := planned(t, e, job).Plan
	const want = "refund 150.00 USD of charge ch_1 [{Refund 150.00 USD} {Charge ch_1} {Charge total 200.00 USD} " +
		"{Refunded when asked 15.00 USD (5.00 USD outside Countersign)} {Left afterwards 35.00 USD} {Customer none} {Stripe mode simulated}]"
	if got := fmt.Sprint(plan.Summary, " ", plan.Preview); got != want || maps.Equal(plan.Facts, before.Facts) {
		t.Errorf("got %s with %v", got, plan.Facts)
	}
	must(t, sim.SetRefundStatus(outside.ID, "failed"))
	if facts := planned(t, e, job).Plan.Facts; !maps.Equal(facts, before.Facts) {
		t.Errorf("a failed refund counts: %v", facts)
	}

	other := ask("r2", "1.00 USD", "charge", "ch_1")
	other.Ledger = "theirs"
	performed(t, e, other)
	if got := planned(t, e, job).Plan.Facts["refunded_elsewhere"]; got != "1.00 USD" {
		t.Errorf("another ledger's refund shows as %s", got)
	}
	sim.Arm(simulator.Fault{Kind: simulator.FailBefore, Path: "/v1/refunds"})
	_, err = resolve(t.Context(), e, job)
	expect(t, err, "unknown")
}

func TestChargeUsesOnlyTheCustomersOwnMethod(t *testing.T) {
	sim, c := start(t)
	sim.AddPaymentMethod("cus_1", "pm_second", simulator.CardSucceeds)
	sim.AddPaymentMethod("cus_2", "pm_theirs", simulator.CardSucceeds)
	for _, r := range []struct{ customer, method, want, fact string }{
		{"cus_1", "", "ok", "pm_1"},
		{"cus_1", "pm_second", "ok", "pm_second"},
		{"cus_1", "pm_theirs", "not_found", ""},
		{"cus_1", "pm_absent", "not_found", ""},
		{"cus_1", "pm_1/detach", "not_found", ""},
		{"cus_3", "", "not_found", ""},
	} {
		plan, err := resolve(t.Context(), c.Charge(), ask("r1", "5 USD", "customer", r.customer, "payment-method", r.method))
		if verdict(err) != r.want || plan.Facts[methodFact] != r.fact || plan.Resource != r.customer {
			t.Errorf("%v: got %v, %v", r, plan.Resolved, err)
		}
	}
}

func TestTransferNeedsAConnectedAccount(t *testing.T) {
	_, c := start(t)
	for id, want := range map[string]string{"acct_1": "ok", "acct_2": "not_found", "cus_1": "not_found"} {
		_, err := resolve(t.Context(), c.Transfer(), ask("r1", "5 USD", "destination", id))
		expect(t, err, want)
	}
}

func TestNamingAsksStripeNothing(t *testing.T) {
	eachKind(t, "name", func(t *testing.T, s subject) {
		plan, err := s.Name(ask("r1", "5 USD", s.arg, s.target))
		must(t, err)
		if n := s.sim.Calls("", ""); n != 0 || plan.Provisional || plan.Resource != s.target || plan.Amount.Minor != 500 {
			t.Errorf("%d calls gave %+v", n, plan)
		}
	})
}

func TestAPaymentIntentsChargeIsAdmittedBeforeItIsFetched(t *testing.T) {
	sim, c := start(t)
	job := ask("r1", "5 USD", "charge", "pi_1")
	job.Gate = gateFor{denied: "ch_1"}
	_, err := resolve(t.Context(), c.Refund(), job)
	if _, denied := errors.AsType[*effect.Denial](err); !denied || sim.Calls("", "") != 1 {
		t.Fatalf("%d calls, %v", sim.Calls("", ""), err)
	}
	job.Gate = gateFor{denied: "ch_2"}
	if plan := planned(t, c.Refund(), job).Plan; plan.Resource != "ch_1" || plan.Provisional {
		t.Errorf("got %+v", plan)
	}
}

// A stored approval binds these bytes, so a change would make it stale.
func TestOrdinaryPaymentsResolveToFixedJSON(t *testing.T) {
	amount, err := json.Marshal(ask("", "5 USD").Call.Money())
	must(t, err)
	facts := map[string]string{
		"ch_1":   `,"facts":{"captured":"200.00 USD","disputed":"false","refunded_elsewhere":"0.00 USD"}`,
		"cus_1":  `,"facts":{"payment_method":"pm_1"}`,
		"acct_1": ``,
	}
	eachKind(t, "json", func(t *testing.T, s subject) {
		got, err := json.Marshal(planned(t, s, ask("r1", "5 USD", s.arg, s.target)).Plan.Resolved)
		must(t, err)
		if want := fmt.Sprintf(`{"resource":%q,"amount":%s%s}`, s.target, amount, facts[s.target]); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestWhatIsLeftOfAPartialCaptureIsTheSameUnderEitherAPIVersion(t *testing.T) {
	for _, asRefund := range []bool{true, false} {
		for _, refunded := range []int64{0, 2000, 4000, 5000, 6000} { // 40.00 looks just like the release.
			sim, c := start(t)
			sim.AddCharge("ch_1", 10000, "usd")
			must(t, sim.CapturePart("ch_1", 6000, asRefund))
			if refunded > 0 {
				_, err := sim.OutsideRefund("ch_1", refunded)
				must(t, err)
			}
			left := 6000 - refunded
			_, err := resolve(t.Context(), c.Refund(), ask("r1", money(left+1, "usd").String(), "charge", "ch_1"))
			expect(t, err, "exceeds_refundable")
			if left == 0 {
				continue
			}
			job := performed(t, c.Refund(), ask("r1", money(left, "usd").String(), "charge", "ch_1"))
			want := fmt.Sprintf("{Charge total 60.00 USD (captured, of 100.00 USD authorized)} {Refunded when asked %s", money(refunded, "usd"))
			if got := fmt.Sprint(job.Plan.Preview); !strings.Contains(got, want) || sim.Refunded("ch_1") != 6000 {
				t.Errorf("as a refund %t: refunded %d after the preview %s", asRefund, sim.Refunded("ch_1"), got)
			}
		}
	}
}

func TestAKeyThatCannotReadTheBalanceStillRefundsAPartialCapture(t *testing.T) {
	sim, c := start(t)
	must(t, sim.CapturePart("ch_1", 6000, true))
	job := ask("r1", "60.00 USD", "charge", "ch_1")
	for status, want := range map[int]string{403: "ok", 500: "unknown"} {
		sim.Arm(simulator.Fault{Kind: simulator.Refuse, Path: "/v1/refunds/*", Status: status})
		_, err := resolve(t.Context(), c.Refund(), job)
		expect(t, err, want)
	}
}

func TestEveryKindOfConnectChargeSaysWhoPays(t *testing.T) {
	for _, r := range []struct {
		change  func(*simulator.Charge)
		shown   string
		caution bool
	}{
		{func(c *simulator.Charge) { c.TransferData = &simulator.TransferData{Destination: "acct_1"} }, "taken back from connected account acct_1", true},
		{func(c *simulator.Charge) { c.OnBehalfOf = "acct_1" }, "taken back from connected account acct_1", true},
		{func(c *simulator.Charge) { c.Transfer, c.ApplicationFee = "tr_1", 300 }, "any connected account} {Application fee 3.00 USD", true},
		{func(c *simulator.Charge) { c.TransferGroup = "order-1" }, "Who pays the platform", true},
		{func(c *simulator.Charge) { c.ApplicationFee = 300 }, "Who pays this account", false},
		{func(c *simulator.Charge) { c.SourceTransfer = "tr_1" }, "by transfer tr_1", false},
	} {
		sim, c := start(t)
		must(t, sim.EditCharge("ch_1", r.change))
		plan := planned(t, c.Refund(), ask("r1", "5 USD", "charge", "ch_1")).Plan
		cautioned, summarized := slices.Contains(plan.Cautions, platformPays), strings.Contains(plan.Summary, "paid by the platform")
		if cautioned != r.caution || summarized != r.caution || !strings.Contains(fmt.Sprint(plan.Preview), r.shown) {
			t.Errorf("want %q, got %+v", r.shown, plan)
		}
	}
}

func TestADefaultSourceStandsInForADefaultPaymentMethod(t *testing.T) {
	sim, c := start(t)
	for source, want := range map[string]string{"card_1": "ok", "src_1": "ok", "ba_1": "ok", "aliacc_1": "no_payment_method"} {
		sim.AddPaymentMethod("cus_"+source, source, simulator.CardSucceeds)
		plan, err := resolve(t.Context(), c.Charge(), ask("r1", "5 USD", "customer", "cus_"+source))
		if verdict(err) != want || err == nil && plan.Facts[methodFact] != source {
			t.Errorf("%s: got %v, %v", source, plan.Facts, err)
		}
	}
}
