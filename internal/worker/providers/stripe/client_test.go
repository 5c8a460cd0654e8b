package stripe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"countersign/internal/request"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
	"countersign/test/simulator"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, url string) *Client {
	t.Helper()
	c, err := New(Settings{Key: simulator.StripeKey, BaseURL: url})
	must(t, err)
	return c
}

// start returns a simulator that holds ch_1 of 200.00 USD, cus_1 with the card pm_1, and acct_1.
func start(t *testing.T) (*simulator.Stripe, *Client) {
	t.Helper()
	sim, err := simulator.NewStripe("")
	must(t, err)
	t.Cleanup(sim.Close)
	sim.AddCharge("ch_1", 20000, "usd")
	sim.AddPaymentMethod("cus_1", "pm_1", simulator.CardSucceeds)
	sim.AddAccount("acct_1")
	return sim, connect(t, sim.URL)
}

func serve(t *testing.T, h http.HandlerFunc) *Client {
	t.Helper()
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return connect(t, s.URL)
}

// ask returns a job for an amount such as "12.50 USD", with further arguments as names and values.
func ask(id, amount string, args ...string) effect.Job {
	decimal, currency, _ := strings.Cut(amount, " ")
	all := action.Args{"amount": {decimal}, "currency": {currency}}
	for i := 0; i < len(args); i += 2 {
		all[args[i]] = action.Values{args[i+1]}
	}
	return effect.Job{ID: id, Ledger: "ours", Call: action.Call{Args: all}, Claimed: time.Now(), Gate: gateFor{}}
}

// gateFor admits every resource but the one that it names.
type gateFor struct {
	effect.Gate
	denied string
}

func (g gateFor) Admit(r action.Resolved) (policy.Options, error) {
	if r.Resource == g.denied {
		return policy.Options{}, &effect.Denial{Resolved: r}
	}
	return policy.Options{}, nil
}

func resolve(ctx context.Context, e effect.Effect, job effect.Job) (request.Plan, error) {
	plan, err := e.Name(job)
	if err != nil {
		return plan, err
	}
	return e.Inspect(ctx, job, plan)
}

func planned(t *testing.T, e effect.Effect, job effect.Job) effect.Job {
	t.Helper()
	var err error
	job.Plan, err = resolve(t.Context(), e, job)
	must(t, err)
	return job
}

func performed(t *testing.T, e effect.Effect, job effect.Job) effect.Job {
	t.Helper()
	job = planned(t, e, job)
	out, err := e.Perform(t.Context(), job)
	must(t, err)
	job.Ref = out.Ref
	return job
}

// verdict names what an error tells the broker: ok, unknown, no_trace, or the reason of a refusal or a deferral.
func verdict(err error) string {
	if r, ok := errors.AsType[*effect.Refusal](err); ok {
		return string(r.Reason)
	}
	if d, ok := errors.AsType[*effect.Deferred](err); ok {
		return string(d.Reason)
	}
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, effect.ErrNoTrace):
		return "no_trace"
	}
	return "unknown"
}

func expect(t *testing.T, err error, want string) {
	t.Helper()
	if got := verdict(err); got != want {
		t.Fatalf("got %s (%v), want %s", got, err, want)
	}
}

func storedRefund() effect.Job {
	job := ask("r1", "1.00 USD")
	job.Plan.Resource, job.Plan.Amount = "ch_1", job.Call.Money()
	return job
}

func TestSettingsAreCheckedWithoutQuotingTheKey(t *testing.T) {
	for s, ok := range map[Settings]bool{
		{"sk_test_hidden", ""}:                         true,
		{"rk_live_hidden", ""}:                         true,
		{"rk_test_hidden", "http://127.0.0.1:7002/"}:   true,
		{"sk_test_hidden", "http://[::1]:7002"}:        true,
		{"", ""}:                                       false,
		{"pk_test_hidden", ""}:                         false,
		{"sk_test_hidden\n", ""}:                       false,
		{"sk_live_hidden", "http://127.0.0.1:7002"}:    false,
		{"rk_live_hidden", "http://127.0.0.1:7002"}:    false,
		{"sk_test_hidden", "https://stripe.invalid"}:   false,
		{"sk_test_hidden", "127.0.0.1:7002"}:           false,
		{"sk_test_hidden", "http://127.0.0.1:7002/v2"}: false,
	} {
		if _, err := New(s); (err == nil) != ok || strings.Contains(fmt.Sprint(err), "hidden") {
			t.Errorf("%q: %v", s, err)
		}
	}
}

func TestPingTellsWhetherStripeKnowsTheKey(t *testing.T) {
	sim, c := start(t)
	must(t, c.Ping(t.Context()))
	sim.Arm(simulator.Fault{Kind: simulator.Refuse, Status: 403})
	must(t, c.Ping(t.Context()))
	wrong, err := New(Settings{Key: "sk_test_wrong", BaseURL: sim.URL})
	must(t, err)
	if err := wrong.Ping(t.Context()); err == nil || !strings.Contains(err.Error(), "key was not accepted") {
		t.Fatal(err)
	}
}

func TestNothingOfTheHostOrTheAgentsWordsIsSent(t *testing.T) {
	sent := make(chan string, 2)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		sent <- fmt.Sprint(r.Header, string(body))
		w.Header().Set("Request-Id", "req_1")
		_, _ = io.WriteString(w, `{"id":"re_1","status":"succeeded"}`)
	})
	job := storedRefund()
	job.Call = ask("", "99.00 USD", "charge", "ch_other", "reason", "fraudulent").Call
	for _, job.Resend = range []bool{false, true} {
		_, err := c.Refund().Perform(t.Context(), job)
		must(t, err)
	}
	first, second := <-sent, <-sent
	if first != second || !strings.Contains(first, "amount=100&charge=ch_1") {
		t.Errorf("want the stored plan, twice alike:\n%s\n%s", first, second)
	}
	for _, unwanted := range []string{"X-Stripe-Client", "uname", "fraudulent", "ch_other"} {
		if strings.Contains(second, unwanted) {
			t.Errorf("%q was sent: %s", unwanted, second)
		}
	}
}

func TestRedirectsAndProxiesAreNotUsed(t *testing.T) {
	var calls atomic.Int32
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	})
	_, err := c.Refund().Perform(t.Context(), storedRefund())
	expect(t, err, "unknown")
	if calls.Load() != 1 {
		t.Errorf("%d calls", calls.Load())
	}
	// Go never proxies loopback, so only the setting can be checked.
	if tr := newHTTPClient().Transport.(transport); tr.reads.Proxy != nil || tr.writes.Proxy != nil {
		t.Error("a proxy is set")
	}
}

func TestOddRepliesNeverSucceedOrLeak(t *testing.T) {
	const secret = "pi_1_secret_hidden"
	for _, r := range []struct {
		status     int
		body, want string
	}{
		{200, `{}`, "unknown"},
		{200, `null`, "unknown"},
		{200, `{"id":"re_1/../x"}`, "unknown"},
		{200, `{"data":[],"has_more":true}`, "unknown"},
		{200, `{"data":[null]}`, "unknown"},
		{200, `{"data":[{"id":"re_1"}],"has_more":true}`, "unknown"},
		{200, `<p>` + secret, "unknown"},
		{200, `{"id":"re_1","status":"succeeded"}` + strings.Repeat(" ", maxReply), "unknown"},
		{400, `{"client_secret":"` + secret + `"}`, "unknown"},
		{400, `{"error":{"type":"idempotency_error","message":"` + secret + `"}}`, "unknown"},
		{500, `{"error":{"code":"a ` + secret + `"}}`, "unknown"},
		{402, `{"error":{"type":"card_error","payment_intent":{"id":"pi_1","client_secret":"` + secret + `"}}}`, "declined"},
	} {
		c := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(r.status)
			_, _ = io.WriteString(w, r.body)
		})
		_, sendErr := c.Refund().Perform(t.Context(), storedRefund())
		_, resolveErr := resolve(t.Context(), c.Refund(), ask("r1", "1.00 USD", "charge", "ch_1"))
		_, observeErr := c.Refund().Observe(t.Context(), storedRefund())
		if verdict(sendErr) != r.want || verdict(resolveErr) != "unknown" || observeErr == nil ||
			strings.Contains(fmt.Sprint(sendErr, resolveErr, observeErr), "hidden") {
			t.Errorf("%d %.60s: %v; %v; %v", r.status, r.body, sendErr, resolveErr, observeErr)
		}
	}
}

func TestCancelingEndsAHeldCallAsUnknown(t *testing.T) {
	sim, c := start(t)
	held := sim.Arm(simulator.Fault{Kind: simulator.HoldAfter})
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-held.Reached(); cancel() }()
	job := storedRefund()
	_, err := c.Refund().Perform(ctx, job)
	if verdict(err) != "unknown" || !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	job.Resend = true
	_, err = c.Refund().Perform(t.Context(), job)
	expect(t, err, "unknown") // the key is still in use
	if got := sim.Refunded("ch_1"); got != 100 {
		t.Errorf("refunded %d", got)
	}
}
