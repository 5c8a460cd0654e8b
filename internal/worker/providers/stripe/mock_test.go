package stripe

import (
	"bufio"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"testing"
	"time"

	sdk "github.com/stripe/stripe-go/v76"

	"countersign/internal/worker/effect"
)

func startMock(t *testing.T) *url.URL {
	t.Helper()
	binary := os.Getenv("STRIPE_MOCK")
	if binary == "" {
		t.Skip("set STRIPE_MOCK to the path of Stripe's stripe-mock")
	}
	// Unless both addresses are given, it listens on every interface.
	cmd := exec.CommandContext(t.Context(), binary, "-http-addr", "127.0.0.1:0", "-https-addr", "127.0.0.1:0")
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	listening := regexp.MustCompile(`HTTP at address: (127\.0\.0\.1:\d+)`)
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if m := listening.FindStringSubmatch(lines.Text()); m != nil {
			return &url.URL{Scheme: "http", Host: m[1]}
		}
	}
	t.Fatal("stripe-mock ended without listening")
	return nil
}

// stripe-mock checks requests against Stripe's OpenAPI description, but answers
// with fixtures. So this judges its HTTP statuses, not what we make of its replies.
func TestStripeMockAcceptsEveryRequestShape(t *testing.T) {
	var mu sync.Mutex
	statuses := map[string]int{}
	proxy := httputil.NewSingleHostReverseProxy(startMock(t))
	proxy.ModifyResponse = func(r *http.Response) error {
		mu.Lock()
		defer mu.Unlock()
		call := r.Request.Method + " " + r.Request.URL.Path
		statuses[call] = max(statuses[call], r.StatusCode)
		return nil
	}
	front := httptest.NewServer(proxy)
	defer front.Close()
	c, ctx := connect(t, front.URL), t.Context()

	must(t, c.Ping(ctx))
	_, _ = resolve(ctx, c.Refund(), ask("r1", "1 USD", "charge", "pi_2"))
	for _, r := range []struct {
		effect.Effect
		arg, target, ref string
	}{{c.Refund(), "charge", "ch_1", "re_1"}, {c.Charge(), "customer", "cus_1", "pi_1"}, {c.Transfer(), "destination", "acct_1", "tr_1"}} {
		job := ask("r1", "1.00 USD", r.arg, r.target, "payment-method", "pm_1")
		job.Plan, _ = resolve(ctx, r.Effect, job)
		job.Plan.Facts = map[string]string{methodFact: "pm_1"}
		_, _ = r.Perform(ctx, job)
		_, _ = r.Observe(ctx, job)
		job.Ref = r.ref
		_, err := r.Observe(ctx, job)
		must(t, err)
		must(t, r.Effect.(effect.Lister).List(ctx, "ours", time.Now(), func(effect.Entry) error { return nil }))
		_ = r.Effect.(paymentEffect).page(sdk.ListParams{Context: ctx, StartingAfter: &r.ref}, query{})
	}
	_, err := refundKind{c}.released(ctx, &sdk.Charge{Amount: 100}, payment{id: "re_2", amount: money(100, "usd")})
	must(t, err)
	_, _ = resolve(ctx, c.Refund(), ask("r1", "1 USD", "charge", "py_1"))
	_, _ = chargeKind{c}.methodOf(ctx, &sdk.Customer{ID: "cus_1"}, "card_1")
	unknown := &sdk.ChargeParams{}
	unknown.AddExtra("no_such_parameter", "1")
	_, _ = c.charges.New(unknown)

	mu.Lock()
	defer mu.Unlock()
	if got := statuses["POST /v1/charges"]; got != http.StatusBadRequest {
		t.Errorf("an unknown parameter got HTTP %d, so the mock proves nothing", got)
	}
	for _, call := range []string{
		"POST /v1/refunds", "GET /v1/refunds", "GET /v1/refunds/re_1", "GET /v1/charges/ch_1", "GET /v1/payment_intents/pi_2",
		"POST /v1/payment_intents", "GET /v1/payment_intents", "GET /v1/payment_intents/pi_1", "GET /v1/customers/cus_1", "GET /v1/payment_methods/pm_1",
		"POST /v1/transfers", "GET /v1/transfers", "GET /v1/transfers/tr_1", "GET /v1/accounts/acct_1",
		"GET /v1/refunds/re_2", "GET /v1/charges/py_1", "GET /v1/payment_methods/card_1",
	} {
		if statuses[call] != http.StatusOK {
			t.Errorf("%s: HTTP %d", call, statuses[call])
		}
	}
}
