package stripe

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"countersign/internal/worker/effect"
	"countersign/pkg/client"
	"countersign/test/simulator"
)

// held sends a payment of 5.00 USD that Stripe keeps for its reviewer.
func held(t *testing.T, s subject) effect.Job {
	t.Helper()
	s.sim.Configure(simulator.StripeOptions{Rule: simulator.RequireApproval})
	job := planned(t, s, ask("r1", "5.00 USD", s.arg, s.target))
	_, err := s.Perform(t.Context(), job)
	expect(t, err, "provider_approval")
	job.Deferred = true
	_, err = s.Observe(t.Context(), job)
	expect(t, err, "no_trace")
	return job
}

func TestAHeldPaymentIsFoundOnceStripeMakesIt(t *testing.T) {
	eachKind(t, "tagged", func(t *testing.T, s subject) {
		job := held(t, s)
		must(t, s.sim.Review(simulator.Approve))
		observed(t, s, job, client.Confirmed)

		job.Deferred, job.Resend = false, true // As if the first 403 had been lost.
		_, err := s.Perform(t.Context(), job)
		expect(t, err, "provider_approval")
		if len(s.moved()) != 1 || s.sim.Held() != 0 {
			t.Errorf("moved %v, and %d are held", s.moved(), s.sim.Held())
		}
	})
}

func TestAnUntaggedPaymentSettlesNothingUnlessItsGroupNamesTheRequest(t *testing.T) {
	eachKind(t, "untagged", func(t *testing.T, s subject) {
		job := held(t, s)
		must(t, s.sim.Review(simulator.ApproveUntagged))
		_, err := s.Observe(t.Context(), job)
		want := "no_trace"
		if s.arg == "destination" {
			want = "ok"
		}
		expect(t, err, want)
		job.ID = "r2"
		_, err = s.Observe(t.Context(), job)
		expect(t, err, "no_trace")
	})
}

func TestAHeldRefundIsFollowedUpFromWhenItWasMade(t *testing.T) {
	sim, c := start(t)
	s := subject{Effect: c.Refund(), sim: sim, arg: "charge", target: "ch_1"}
	job := held(t, s)
	must(t, sim.Review(simulator.Approve))
	job.Claimed = time.Now().Add(-31 * day)
	if observed(t, s, job, client.Confirmed).Again == 0 {
		t.Error("a refund made just now is not looked at again")
	}
}

func TestASecondRefundBehindAHeldOneFailsOnlyIfItCannotBeTheHeldOne(t *testing.T) {
	sim, c := start(t)
	job := held(t, subject{Effect: c.Refund(), sim: sim, arg: "charge", target: "ch_1"})
	job.ID, job.Deferred = "r2", false
	_, err := c.Refund().Perform(t.Context(), job)
	expect(t, err, "provider_refused")
	if !strings.Contains(err.Error(), "waits for its reviewer") {
		t.Error(err)
	}
	job.Resend = true
	_, err = c.Refund().Perform(t.Context(), job)
	expect(t, err, "provider_unclear")
}

func TestOnlyAKnown403IsARefusal(t *testing.T) {
	for code, want := range map[string]string{
		"": "provider_refused", "action_blocked": "provider_refused", "secret_key_required": "provider_refused",
		"approval_required": "provider_approval", "some_new_hold": "provider_unclear",
	} {
		eachKind(t, code, func(t *testing.T, s subject) {
			job := planned(t, s, ask("r1", "5.00 USD", s.arg, s.target))
			s.sim.Arm(simulator.Fault{Kind: simulator.Refuse, Method: "POST", Status: 403, Code: code})
			_, err := s.Perform(t.Context(), job)
			expect(t, err, want)
		})
	}
	eachKind(t, "blocked, then replayed", func(t *testing.T, s subject) {
		s.sim.Configure(simulator.StripeOptions{Rule: simulator.Block})
		job := planned(t, s, ask("r1", "5.00 USD", s.arg, s.target))
		for _, job.Resend = range []bool{false, true} {
			_, err := s.Perform(t.Context(), job)
			expect(t, err, "provider_refused")
		}
	})
}

func TestAPaymentIntentThatCanStillBePaidHasNotFailed(t *testing.T) {
	for status, want := range map[string]string{"requires_action": "ok", "processing": "ok", "requires_payment_method": "declined"} {
		c := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusPaymentRequired)
			_, _ = io.WriteString(w, `{"error":{"type":"card_error","payment_intent":{"id":"pi_1","status":"`+status+
				`","metadata":{"countersign_ledger":"ours","countersign_request":"r1"}}}}`)
		})
		job := storedRefund()
		job.Plan.Resource = "cus_1"
		_, err := c.Charge().Perform(t.Context(), job)
		expect(t, err, want)
	}
	sim, c := start(t)
	sim.AddPaymentMethod("cus_1", "pm_1", simulator.CardAwaitsCustomer)
	job := performed(t, c.Charge(), ask("r1", "5 USD", "customer", "cus_1"))
	if seen := observed(t, c.Charge(), job, client.Unconfirmed); seen.Again == 0 || !strings.Contains(seen.Message, "still can") {
		t.Errorf("%+v", seen)
	}
}
