package e2e

import (
	"syscall"
	"testing"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// recoveryTexts lets support text crashBuyer, and ends with a grant for refunds to which keys can be appended.
const recoveryTexts = testbed.People + `[[egress]]
to = "` + crashBuyer + `"
[[grant]]
id = "texts"
subject = "support"
purpose = "remediation"
action = "message.send"
resource = "**"
approval = "never"
` + testbed.Refunds

func spoilRefund(b *testbed.Bed, kind simulator.Kind) *simulator.Armed {
	return b.Stripe.Arm(simulator.Fault{Kind: kind, Method: "POST", Path: "/v1/refunds"})
}

// refundInFlight asks for 10.00 of ch_1 under the key "k", and returns once Stripe holds the call.
func refundInFlight(b *testbed.Bed, kind simulator.Kind) (*simulator.Armed, <-chan testbed.Result) {
	b.T.Helper()
	held, result := spoilRefund(b, kind), make(chan testbed.Result, 1)
	go func() { result <- b.Refund("ch_1", "10.00", "--key", "k") }()
	b.AwaitFault(held)
	return held, result
}

func awaitOutcome(b *testbed.Bed, id string, want client.Status) {
	b.T.Helper()
	b.Eventually(id+" is "+string(want), func() bool { return b.Request("status", id).Status == want })
}

func wantRefundTraffic(b *testbed.Bed, posts int, cents int64) {
	b.T.Helper()
	if sent, moved := b.Stripe.Calls("POST", "/v1/refunds"), b.Stripe.Refunded(""); sent != posts || moved != cents {
		b.T.Fatalf("Stripe got %d refund calls and refunded %d; want %d and %d", sent, moved, posts, cents)
	}
}

// storedRequest reads what no command shows: how often the broker has looked at a request, and when it will next.
func storedRequest(b *testbed.Bed, id string) (r *request.Request) {
	b.T.Helper()
	l, err := ledger.Open(ledger.Options{StateDir: b.State, PublicDir: b.Public})
	b.Must(err)
	defer l.Close()
	b.Must(l.Read(func(tx *ledger.ReadTx) error { r = tx.Brief(id); return nil }))
	return r
}

func TestCrashAroundDispatchIsSettledOnStart(t *testing.T) {
	t.Parallel()
	for _, kind := range []simulator.Kind{simulator.HoldBefore, simulator.HoldAfter} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			b := testbed.Start(t, testbed.People+testbed.Refunds)
			held, result := refundInFlight(b, kind)
			b.Stop(syscall.SIGKILL)
			(<-result).Want(7)
			claims := b.Records(audit.Claim)
			if len(claims) != 1 {
				t.Fatalf("Stripe was called with %d claims on the disk", len(claims))
			}
			b.Start()
			if kind == simulator.HoldBefore { // The first call lands only after the broker has searched in vain.
				b.Eventually("it is sent again", func() bool { return b.Stripe.Calls("POST", "/v1/refunds") > 1 })
			}
			held.Release()
			awaitOutcome(b, claims[0].Request, client.Done)
			b.Refund("ch_1", "10.00", "--key", "k").Want(0, claims[0].Request)
			if got := b.Stripe.Refunded(""); got != 1000 {
				t.Fatalf("refunded %d", got)
			}
		})
	}
}

// loseRefund leaves a refund unknown that never reached Stripe, with the broker stopped before it could resend.
func loseRefund(b *testbed.Bed) string {
	b.T.Helper()
	b.Stripe.Arm(simulator.Fault{Kind: simulator.Refuse, Method: "GET", Path: "/v1/charges/*", Skip: 1, Times: -1})
	spoilRefund(b, simulator.DropRequest)
	id := b.Refund("ch_1", "10.00").Want(7).ID
	b.Stop(syscall.SIGTERM)
	b.Stripe.ClearFaults()
	wantRefundTraffic(b, 1, 0)
	return id
}

func TestMessageIsNeverSentTwice(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, recoveryTexts)
	var ids []string
	for _, kind := range []simulator.Kind{simulator.DropReply, simulator.DropRequest, simulator.FailAfter} {
		b.Twilio.Arm(simulator.Fault{Kind: kind, Method: "POST", Path: "/Messages.json"})
		id := b.Request("message.send", "--to", crashBuyer, "--body", string(kind)).Want(7).ID
		b.Stop(syscall.SIGKILL)
		b.Start()
		b.Request("message.send", "--to", crashBuyer, "--body", string(kind)).Want(7, id)
		ids = append(ids, id)
	}
	for _, id := range ids {
		b.Eventually("the broker leaves it to a person", func() bool { return storedRequest(b, id).Due.IsZero() })
	}
	b.Run(testbed.Operator, "approve", "list").Want(0, ids...)
	b.Run(testbed.Operator, "approve", "settle", ids[0], "--by", "oncall", "--outcome", "done").Want(0)
	b.Request("message.send", "--to", crashBuyer, "--body", string(simulator.DropReply)).Want(0, ids[0])
	if calls, texts := b.Twilio.Calls("POST", "/Messages.json"), b.Twilio.Messages(crashBuyer); calls != 3 || len(texts) != 2 {
		t.Fatalf("Twilio got %d calls, and sent %v", calls, texts)
	}
}

func TestSIGTERMLetsARunningEffectFinish(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	held, result := refundInFlight(b, simulator.HoldBefore)
	exit := make(chan int, 1)
	go func() { exit <- b.Stop(syscall.SIGTERM) }()
	b.Eventually("the broker takes nothing new", func() bool { return b.Request("list").Reason == "broker_down" })
	held.Release()
	if code := <-exit; code != 0 {
		t.Fatalf("the broker exited with %d", code)
	}
	(<-result).Want(0, `"effect":"confirmed"`)
	if outcomes := b.Records(audit.Outcome); len(outcomes) != 1 || outcomes[0].Status != "done" {
		t.Fatalf("the outcomes are %+v", outcomes)
	}
	wantRefundTraffic(b, 1, 1000)
}

// awaitSearch returns once the broker has searched for a lost refund, and has acted on what it found.
func awaitSearch(b *testbed.Bed, id string) {
	b.T.Helper()
	before := storedRequest(b, id).Looks
	b.Eventually("the broker has searched", func() bool {
		r := storedRequest(b, id)
		return r.Looks > before || r.Status == request.Done
	})
}
