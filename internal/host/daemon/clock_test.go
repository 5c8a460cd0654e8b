package daemon_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/daemon"
	"countersign/internal/monitor"
	"countersign/internal/request/operator"
	"countersign/internal/worker"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/test/simulator"
)

const phone = "+15555550100"

// host is a broker in this process, with a wall clock that the test sets.
type host struct {
	*testing.T
	config *config.Config
	stripe *simulator.Stripe
	twilio *simulator.Twilio
	offset atomic.Int64
	keys   int
	stop   func()
}

func (h *host) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func newHost(t *testing.T) *host {
	h := &host{T: t}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	dir, err := os.MkdirTemp("/tmp", "cs-") // TMPDIR may be too long for a socket.
	h.must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	h.stripe, err = simulator.NewStripe("")
	h.must(err)
	t.Cleanup(h.stripe.Close)
	h.twilio, err = simulator.NewTwilio("")
	h.must(err)
	t.Cleanup(h.twilio.Close)
	h.stripe.AddCharge("ch_1", 100000, "usd")
	for name, content := range map[string]string{
		"stripe-key": simulator.StripeKey, "twilio-token": simulator.TwilioAuthToken,
		"broker.toml": fmt.Sprintf(`single_account = true
state_dir = "state"
public_dir = "run"
stripe = { key = "file:stripe-key", base_url = %q }
twilio = { auth_token = "file:twilio-token", account_sid = %q, verify_service = %q, from = %q, base_url = %q }
`, h.stripe.URL, simulator.TwilioAccountSID, simulator.TwilioVerifyService, simulator.TwilioFrom, h.twilio.URL),
		"policy.toml": fmt.Sprintf(`version = 1
subject.support = { account = %d, purpose = "remediation" }
approver.oncall = { account = %[1]d, phone = %q }
[[grant]]
id = "refunds"
subject = "support"
purpose = "remediation"
action = "stripe.refund"
resource = "ch_*"
currency = "USD"
approve_above = "25.00"
per_day = "100.00"
approvers = ["oncall"]
reusable_uses = 5
reusable_for = "1h"
`, os.Geteuid(), phone),
	} {
		h.must(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	h.config, err = config.Load(filepath.Join(dir, "broker.toml"))
	h.must(err)
	h.start()
	return h
}

func (h *host) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := daemon.Serve(ctx, h.config, &daemon.System{Now: func() time.Time { return time.Now().Add(time.Duration(h.offset.Load())) }, PeerOf: monitor.KernelPeer}); err != nil {
			h.Error(err)
		}
	})
	h.stop = func() { cancel(); serving.Wait() }
	h.Cleanup(h.stop)
	h.eventually(func() bool { _, err := client.New(h.config.PublicDir).List(ctx); return err == nil })
}

func (h *host) eventually(holds func() bool) {
	h.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) || h.Failed() {
			h.Fatal("gave up waiting")
		}
	}
}

func (h *host) refund(amount string, want client.Status) string {
	h.Helper()
	h.keys++
	call := action.Call{Action: "stripe.refund", Args: action.Args{"charge": {"ch_1"}, "amount": {amount}, "currency": {"USD"}}}
	a, err := client.New(h.config.PublicDir).Submit(h.Context(), call, fmt.Sprint(h.keys))
	if h.must(err); a.Status != want {
		h.Fatalf("a refund of %s: want %s, got %+v", amount, want, a)
	}
	return a.ID
}

func (h *host) operate(m operator.Message, reply any) error {
	return operator.Call(h.Context(), h.config.PublicDir, m, reply)
}

func (h *host) code(id string) string {
	h.Helper()
	h.eventually(func() bool {
		var item operator.Item
		h.must(h.operate(operator.Message{Op: "show", ID: id}, &item))
		return item.Approvers[0].State == "sent"
	})
	return h.twilio.Code(phone)
}

func (h *host) wantRefunded(cents int64) {
	h.Helper()
	if got := h.stripe.Refunded(""); got != cents {
		h.Fatalf("refunded %d, want %d", got, cents)
	}
}

// clockTest runs a test twice: once the broker runs on when the clock is set back, and once it restarts.
func clockTest(t *testing.T, test func(h *host, setBack func(to time.Duration))) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart=", restart), func(t *testing.T) {
			h := newHost(t)
			test(h, func(to time.Duration) {
				h.must(h.operate(operator.Message{Op: "queue"}, new(operator.Queue))) // The broker has seen the later time.
				if restart {
					h.stop()
					defer h.start()
				}
				h.offset.Store(int64(to))
			})
		})
	}
}

func TestClockSetBackRefillsNoBudget(t *testing.T) {
	clockTest(t, func(h *host, setBack func(time.Duration)) {
		h.refund("25.00", client.Done)
		h.refund("25.00", client.Done)
		setBack(-48 * time.Hour)
		h.refund("25.00", client.Done)
		h.refund("25.00", client.Done)
		h.refund("0.01", client.Denied)
		h.offset.Store(int64(23 * time.Hour)) // What was spent under the wrong clock is not days old now.
		h.refund("0.01", client.Denied)
		h.wantRefunded(10000)
		h.offset.Store(int64(25 * time.Hour))
		h.refund("0.01", client.Done)
	})
}

func TestClockSetBackRevivesNoPendingRequest(t *testing.T) {
	clockTest(t, func(h *host, setBack func(time.Duration)) {
		id := h.refund("30.00", client.Pending)
		code := h.code(id)
		h.offset.Store(int64(61 * time.Minute))
		setBack(0)
		var a client.Answer
		if err := h.operate(operator.Message{Op: "approve", ID: id, By: "oncall", Code: code}, &a); err == nil && a.Status != client.Denied {
			h.Fatalf("the code was taken: %+v", a)
		}
		h.wantRefunded(0)
		id = h.refund("30.00", client.Pending)
		h.must(h.operate(operator.Message{Op: "approve", ID: id, By: "oncall", Code: h.code(id)}, &a))
		h.wantRefunded(3000)
	})
}

func TestClockSetBackRevivesNoReusableApproval(t *testing.T) {
	clockTest(t, func(h *host, setBack func(time.Duration)) {
		id := h.refund("30.00", client.Pending)
		h.code(id)
		h.must(h.operate(operator.Message{Op: "send", ID: id, Uses: 5, For: time.Hour}, new(operator.Item)))
		h.must(h.operate(operator.Message{Op: "approve", ID: id, By: "oncall", Code: h.code(id)}, new(client.Answer)))
		h.refund("30.00", client.Done)
		h.offset.Store(int64(61 * time.Minute))
		setBack(0)
		h.refund("30.00", client.Pending)
		h.wantRefunded(6000)
	})
}

func TestMain(m *testing.M) {
	worker.Main()
	os.Exit(m.Run())
}
