package stripe

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"countersign/internal/worker/effect"
	"countersign/pkg/client"
	"countersign/test/simulator"
)

// subject is one of the three effects, with what the simulator holds of it.
type subject struct {
	effect.Effect
	sim         *simulator.Stripe
	arg, target string
	moved       func() []int64
}

func amounts[T any](all func() []T, amount func(T) int64) func() []int64 {
	return func() (out []int64) {
		for _, o := range all() {
			out = append(out, amount(o))
		}
		return out
	}
}

func eachKind(t *testing.T, name string, test func(*testing.T, subject)) {
	for _, kind := range []string{"refund", "charge", "transfer"} {
		t.Run(name+"/"+kind, func(t *testing.T) {
			sim, c := start(t)
			test(t, map[string]subject{
				"refund":   {c.Refund(), sim, "charge", "ch_1", amounts(sim.Refunds, func(r simulator.Refund) int64 { return r.Amount })},
				"charge":   {c.Charge(), sim, "customer", "cus_1", amounts(sim.Intents, func(i simulator.Intent) int64 { return i.Amount })},
				"transfer": {c.Transfer(), sim, "destination", "acct_1", amounts(sim.Transfers, func(r simulator.Transfer) int64 { return r.Amount })},
			}[kind])
		})
	}
}

func observed(t *testing.T, e effect.Effect, job effect.Job, want client.Effect) effect.Observation {
	t.Helper()
	seen, err := e.Observe(t.Context(), job)
	if err != nil || seen.Effect != want {
		t.Fatalf("got %+v, %v; want %s", seen, err, want)
	}
	return seen
}

func TestEveryCurrencyClassMovesTheExactAmount(t *testing.T) {
	for amount, minor := range map[string]int64{"12.50 USD": 1250, "500 JPY": 500, "1.250 KWD": 1250, "7.00 ISK": 700} {
		eachKind(t, amount, func(t *testing.T, s subject) {
			decimal, currency, _ := strings.Cut(amount, " ")
			s.sim.AddCharge("ch_1", 20000, currency)
			job := performed(t, s, ask("r1", amount, s.arg, s.target))
			if got := s.moved(); len(got) != 1 || got[0] != minor {
				t.Fatalf("moved %v", got)
			}
			got, err := json.Marshal(observed(t, s, job, client.Confirmed).Result)
			must(t, err)
			if want := fmt.Sprintf(`{"id":%q,"amount":%q,"currency":%q,"target":%q,"status":"succeeded"}`, job.Ref, decimal, currency, s.target); string(got) != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestALostOutcomeIsUnknownAndNeverPaysTwice(t *testing.T) {
	for _, r := range []struct {
		safeError   simulator.Kind
		first       int // payments made by the first attempt
		resend      string
		afterResend int
	}{
		{simulator.DropRequest, 0, "ok", 1},
		{simulator.DropReply, 1, "ok", 1},
		{simulator.FailBefore, 0, "unknown", 0},
		{simulator.FailAfter, 1, "unknown", 1},
	} {
		eachKind(t, string(r.safeError), func(t *testing.T, s subject) {
			// Resolving leaves a connection open, on which Go would resend by itself.
			job := planned(t, s, ask("r1", "5.00 USD", s.arg, s.target))
			s.sim.Arm(simulator.Fault{Kind: r.safeError, Method: "POST"})
			_, err := s.Perform(t.Context(), job)
			expect(t, err, "unknown")
			if n := s.sim.Calls("POST", ""); n != 1 || len(s.moved()) != r.first {
				t.Fatalf("%d posts moved %v", n, s.moved())
			}
			_, err = s.Observe(t.Context(), job)
			expect(t, err, []string{"no_trace", "ok"}[r.first])
			job.Resend = true
			_, err = s.Perform(t.Context(), job)
			expect(t, err, r.resend)
			if len(s.moved()) != r.afterResend {
				t.Fatalf("moved %v", s.moved())
			}
		})
	}
}

func TestAResendIsRefusedOnlyOnProof(t *testing.T) {
	sim, c := start(t)
	job := storedRefund()
	for status, first := range map[int]string{
		400: "provider_refused", 401: "provider_refused", 403: "provider_refused", 404: "provider_refused",
		429: "provider_busy", 408: "unknown", 409: "unknown", 500: "unknown", 503: "unknown",
	} {
		for resend, want := range map[bool]string{false: first, true: "unknown"} {
			if resend && status == 400 { // Stripe answers so while a refund of the charge is held.
				want = "provider_unclear"
			}
			sim.Arm(simulator.Fault{Kind: simulator.Refuse, Status: status})
			job.Resend = resend
			if _, err := c.Refund().Perform(t.Context(), job); verdict(err) != want {
				t.Errorf("HTTP %d, resend %t: got %v, want %s", status, resend, err, want)
			}
		}
	}
	must(t, sim.Dispute("ch_1"))
	job.Resend = true
	for _, want := range []string{"unknown", "disputed"} { // the second answer is the key's stored result
		_, err := c.Refund().Perform(t.Context(), job)
		expect(t, err, want)
	}
	if n := len(sim.Refunds()); n != 0 {
		t.Errorf("%d refunds", n)
	}
}

func TestAnExpiringKeyOrIncompletePlanIsNotSent(t *testing.T) {
	sim, c := start(t)
	for _, spoil := range []func(*effect.Job){
		func(j *effect.Job) { j.Resend, j.Claimed = true, time.Now().Add(-resendWindow-time.Minute) },
		func(j *effect.Job) { j.Plan.Amount.Minor = 0 },
		func(j *effect.Job) { j.Plan.Resource = "" },
		func(j *effect.Job) { j.ID = "" },
		func(j *effect.Job) { j.Deferred = true },
		func(j *effect.Job) { j.Ledger = "" },
	} {
		job := storedRefund()
		spoil(&job)
		_, err := c.Refund().Perform(t.Context(), job)
		expect(t, err, "unknown")
	}
	job := storedRefund()
	job.Resend, job.Claimed = true, time.Now().Add(-22*time.Hour)
	_, err := c.Refund().Perform(t.Context(), job)
	if n := sim.Calls("", ""); err != nil || n != 1 {
		t.Fatalf("%d calls, %v", n, err)
	}
}

func TestStripesOwnRefusalsHaveStableReasons(t *testing.T) {
	sim, c := start(t)
	refuse := func(e effect.Effect, job effect.Job, want string) {
		t.Helper()
		_, err := e.Perform(t.Context(), job)
		expect(t, err, want)
	}
	for _, card := range []simulator.Card{simulator.CardDeclines, simulator.CardNeedsAuthentication} {
		sim.AddPaymentMethod("cus_1", "pm_1", card)
		job := planned(t, c.Charge(), ask(string(card), "5 USD", "customer", "cus_1"))
		refuse(c.Charge(), job, "declined")
		_, err := c.Charge().Observe(t.Context(), job)
		expect(t, err, "declined")
	}
	refuse(c.Charge(), planned(t, c.Charge(), ask("r1", "0.10 USD", "customer", "cus_1")), "amount_refused")

	sim.Configure(simulator.StripeOptions{BalanceExhausted: true, RefundStatus: "failed"})
	refuse(c.Transfer(), planned(t, c.Transfer(), ask("r2", "5 USD", "destination", "acct_1")), "insufficient_balance")
	job := planned(t, c.Refund(), ask("r3", "150 USD", "charge", "ch_1"))
	refuse(c.Refund(), job, "provider_failed")
	for _, want := range []string{"amount_refused", "exceeds_refundable"} {
		_, err := sim.OutsideRefund("ch_1", 10000)
		must(t, err)
		job.ID = want
		refuse(c.Refund(), job, want)
	}
}

func TestReadBackCatchesWhatWasNotAuthorized(t *testing.T) {
	for want, change := range map[string]func(*simulator.Refund){
		"amount is 5.01 USD": func(r *simulator.Refund) { r.Amount++ },
		"amount is 5.00 EUR": func(r *simulator.Refund) { r.Currency = "eur" },
		"target is ch_2":     func(r *simulator.Refund) { r.Charge = "ch_2" },
	} {
		sim, c := start(t)
		job := performed(t, c.Refund(), ask("r1", "5.00 USD", "charge", "ch_1"))
		observed(t, c.Refund(), job, client.Confirmed)
		must(t, sim.EditRefund(job.Ref, change))
		if seen := observed(t, c.Refund(), job, client.Mismatch); !strings.Contains(seen.Detail, want) {
			t.Errorf("got %q, want %q", seen.Detail, want)
		}
	}
	sim, c := start(t)
	job := performed(t, c.Charge(), ask("r1", "5.00 USD", "customer", "cus_1"))
	must(t, sim.EditIntent(job.Ref, func(i *simulator.Intent) { i.PaymentMethod = "pm_2" }))
	observed(t, c.Charge(), job, client.Mismatch)

	eachKind(t, "twice", func(t *testing.T, s subject) {
		job := ask("r1", "5.00 USD", s.arg, s.target)
		performed(t, s, job)
		s.sim.Advance(25 * time.Hour)
		job = performed(t, s, job)
		job.Ref = ""
		observed(t, s, job, client.Mismatch)
	})
}

func TestRefundsAreFollowedUpForThirtyDays(t *testing.T) {
	sim, c := start(t)
	sim.Configure(simulator.StripeOptions{RefundStatus: "pending"})
	e := c.Refund()
	job := performed(t, e, ask("r1", "5.00 USD", "charge", "ch_1"))
	job.Claimed = time.Now()
	if again := observed(t, e, job, client.Unconfirmed).Again; again <= 0 || again > time.Minute {
		t.Errorf("a pending refund is looked at again in %s", again)
	}
	must(t, sim.SetRefundStatus(job.Ref, "succeeded"))
	for looks := 1; ; looks++ {
		again := observed(t, e, job, client.Confirmed).Again
		if again == 0 {
			break
		}
		if job.Claimed = job.Claimed.Add(-again); looks > 15 {
			t.Fatal("the gaps do not grow")
		}
	}
	if age := time.Since(job.Claimed); age < 30*day || age > 31*day {
		t.Errorf("the last look came after %s", age)
	}
	for _, status := range []string{"failed", "canceled"} {
		must(t, sim.SetRefundStatus(job.Ref, status))
		if seen := observed(t, e, job, client.Reversed); seen.Again != 0 || !strings.Contains(seen.Detail, status) {
			t.Errorf("%+v", seen)
		}
	}
}

func TestChargesAndTransfersThatComeBackAreReversed(t *testing.T) {
	sim, c := start(t)
	sim.AddPaymentMethod("cus_1", "pm_1", simulator.CardProcessing)
	job := performed(t, c.Charge(), ask("r1", "5 USD", "customer", "cus_1"))
	observed(t, c.Charge(), job, client.Unconfirmed)
	must(t, sim.EditIntent(job.Ref, func(i *simulator.Intent) { i.Status, i.PaymentMethod = "requires_payment_method", "" }))
	observed(t, c.Charge(), job, client.Reversed)

	job = performed(t, c.Transfer(), ask("r2", "5 USD", "destination", "acct_1"))
	must(t, sim.EditTransfer(job.Ref, func(r *simulator.Transfer) { r.Reversed = true }))
	observed(t, c.Transfer(), job, client.Reversed)
}

func TestAFailedPageIsNeverTakenForTheWholeList(t *testing.T) {
	sim, c := start(t)
	e := c.Refund()
	job := performed(t, e, ask("r1", "5.00 USD", "charge", "ch_1"))
	for range 150 {
		_, err := sim.OutsideRefund("ch_1", 1)
		must(t, err)
	}
	ref := job.Ref
	job.Ref, job.Claimed = "", time.Now().Add(time.Hour) // our clock is ahead
	if seen := observed(t, e, job, client.Confirmed); seen.Ref != ref {
		t.Errorf("found %s, want %s", seen.Ref, ref)
	}
	n := 0
	count := func(effect.Entry) error { n++; return nil }
	if err := e.(effect.Lister).List(t.Context(), "ours", time.Time{}, count); err != nil || n != 151 {
		t.Fatalf("listed %d, %v", n, err)
	}
	secondPage := simulator.Fault{Kind: simulator.FailBefore, Path: "/v1/refunds", Skip: 1}
	sim.Arm(secondPage)
	_, err := e.Observe(t.Context(), job)
	expect(t, err, "unknown")
	sim.Arm(secondPage)
	expect(t, e.(effect.Lister).List(t.Context(), "ours", time.Time{}, count), "unknown")
}

func TestListNamesOnlyThisLedgersRequests(t *testing.T) {
	eachKind(t, "list", func(t *testing.T, s subject) {
		performed(t, s, ask("old", "1.00 USD", s.arg, s.target))
		s.sim.Advance(2 * time.Hour)
		other := ask("r1", "2.00 USD", s.arg, s.target)
		other.Ledger = "theirs"
		performed(t, s, other)
		_, err := s.Observe(t.Context(), planned(t, s, ask("r1", "2.00 USD", s.arg, s.target)))
		expect(t, err, "no_trace")
		performed(t, s, ask("r1", "3.00 USD", s.arg, s.target))

		var got string
		lister, since := s.Effect.(effect.Lister), time.Now().Add(time.Hour)
		must(t, lister.List(t.Context(), "ours", since, func(e effect.Entry) error {
			got += fmt.Sprintf("%q %s %s %t; ", e.Request, e.Resource, e.Amount, e.Void)
			return nil
		}))
		if want := fmt.Sprintf(`"r1" %s 3.00 USD false; "" %[1]s 2.00 USD false; `, s.target); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		stop := errors.New("stop")
		if err := lister.List(t.Context(), "ours", since, func(effect.Entry) error { return stop }); !errors.Is(err, stop) {
			t.Errorf("got %v", err)
		}
	})
}
