//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"countersign/internal/worker"
	"countersign/pkg/client"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func killWorker(b *testbed.Bed, kind worker.Kind) {
	b.T.Helper()
	pid := b.Worker(kind)
	b.Must(syscall.Kill(pid, syscall.SIGKILL))
	awaitGone(b, pid)
}

func awaitGone(b *testbed.Bed, pid int) {
	b.T.Helper()
	b.Eventually("the process is gone", func() bool {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		return err != nil || strings.Contains(string(status), "\nState:\tZ")
	})
}

func inBackground(run func() testbed.Result) <-chan testbed.Result {
	result := make(chan testbed.Result, 1)
	go func() { result <- run() }()
	return result
}

func TestKillingTheStripeWorkerMidRefundPaysOnce(t *testing.T) {
	t.Parallel()
	for _, kind := range []simulator.Kind{simulator.HoldBefore, simulator.HoldAfter} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			b := testbed.Start(t, testbed.People+testbed.Refunds+`per_day = "15.00"`)
			held, result := refundInFlight(b, kind)
			killWorker(b, worker.Stripe)
			lost := (<-result).Want(7, `"status":"unknown"`)
			b.Refund("ch_2", "10.00").Want(4, "over_budget")
			held.Release()
			awaitOutcome(b, lost.ID, client.Done)
			b.Refund("ch_2", "5.00").Want(0)
			if first, second := b.Stripe.Refunded("ch_1"), b.Stripe.Refunded("ch_2"); first != 1000 || second != 500 {
				t.Fatalf("refunded %d and %d", first, second)
			}
		})
	}
}

func TestKillingTheSMSWorkerMidTextSendsNoSecond(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, recoveryTexts)
	send := func(body string) testbed.Result { return b.Request("message.send", "--to", crashBuyer, "--body", body) }
	held := b.Twilio.Arm(simulator.Fault{Kind: simulator.HoldAfter, Method: "POST", Path: "/Messages.json"})
	result := inBackground(func() testbed.Result { return send("one") })
	b.AwaitFault(held)
	killWorker(b, worker.SMS)
	lost := (<-result).Want(7)
	held.Release()
	b.Eventually("the broker has given it up", func() bool { return strings.Contains(b.Request("status", lost.ID).Message, "cannot find out") })
	send("one").Want(7, lost.ID)
	send("two").Want(0)
	if texts := b.Twilio.Messages(crashBuyer); len(texts) != 2 {
		t.Fatalf("the phone got %v", texts)
	}
}

func TestKillingTheCodesWorkerMidCheckApprovesNothing(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "30.00").Want(5).ID
	code := b.CodeFor(id, "oncall")
	held := b.Twilio.Arm(simulator.Fault{Kind: simulator.HoldAfter, Path: "/VerificationCheck"})
	result := inBackground(func() testbed.Result {
		return b.Run(testbed.Operator, "approve", code, "--approved-by", "oncall", "--id", id, "--json")
	})
	b.AwaitFault(held)
	killWorker(b, worker.Codes)
	if r := <-result; r.Exit == 0 {
		t.Fatalf("approve gave %s", r.Stdout)
	}
	held.Release()
	b.Request("status", id).Want(5)
	wantRefundTraffic(b, 0, 0)
	b.Run(testbed.Operator, "approve", "send", id).Want(0)
	b.Approve(id).Want(0)
	wantRefundTraffic(b, 1, 3000)
}

func TestKillingTheEgressWorkerMidPostSendsNoSecond(t *testing.T) {
	t.Parallel()
	var posts atomic.Int64
	site := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if posts.Add(1) == 1 {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(site.Close)
	b := testbed.Start(t, testbed.People+fmt.Sprintf(`[[grant]]
id = "net"
subject = "support"
purpose = "remediation"
action = "net.connect"
resource = "%s/x"
methods = ["POST"]
approval = "never"
`, site.URL))
	post := func() testbed.Result { return b.Request("net.connect", "--url", site.URL+"/x", "--method", "POST") }
	result := inBackground(post)
	b.Eventually("the server has the request", func() bool { return posts.Load() == 1 })
	killWorker(b, worker.Egress)
	lost := (<-result).Want(7)
	b.Eventually("the broker has given it up", func() bool { return strings.Contains(b.Request("status", lost.ID).Message, "cannot find out") })
	post().Want(0)
	if posts.Load() != 2 {
		t.Fatalf("the server got %d requests", posts.Load())
	}
}

func TestKillingAWorkerEndsItsProgramOrPlugin(t *testing.T) {
	b := newGateBed(t)
	b.apply(gatePolicy + gateRules(nil, nil) +
		pluginGrant("sh", "support", "process.spawn", "/usr/bin/sh", "args = \"**\"\napproval = \"never\"") +
		pluginGrant("hang", "support", "tool.call", "p/hang", `approval = "never"`))
	b.Write("ws/job.sh", "echo ran >> ran.log; exec sleep 600", testbed.Broker, 0o644)
	for _, c := range []struct {
		kind              worker.Kind
		slow, mark, quick string
	}{
		{worker.Workspace, "process.spawn -- sh job.sh", "ran.log", "process.spawn -- $DIR/bin/true"},
		{worker.Plugin, "tool.call --resource p/hang --args {}", "calls.log", "tool.call --resource p/echo --args {}"},
	} {
		times := func() int {
			log, _ := os.ReadFile(filepath.Join(b.Dir, "ws", c.mark))
			return strings.Count(string(log), "\n")
		}
		result := inBackground(func() testbed.Result { return b.ask(c.slow) })
		b.Eventually("it has begun", func() bool { return times() == 1 })
		killWorker(b.Bed, c.kind)
		lost := (<-result).Want(7)
		b.Eventually("its sandbox is gone", func() bool {
			return !slices.ContainsFunc(b.Children(), func(child testbed.Child) bool { return child.Kind == "" })
		})
		b.Eventually("the broker has given it up", func() bool { return strings.Contains(b.Request("status", lost.ID).Message, "cannot find out") })
		if times() != 1 {
			t.Errorf("%s ran %d times", c.slow, times())
		}
		b.ask(c.quick).Want(0)
	}
}

func TestWorkersThatDieWhileIdleAreReplaced(t *testing.T) {
	b := newGateBed(t)
	useEveryWorker(b)
	for kind := range everyKind {
		killWorker(b.Bed, kind)
	}
	for _, command := range []string{
		"stripe.refund --charge ch_2" + gateDollar, "message.send --to buyer@customers.example --subject Again --body Again",
		"net.connect --url $SITE/open", "record.read --resource order/1", "fs.write --path write --content again", "tool.call --resource p/echo --args {}",
	} {
		b.ask(command).Want(0)
	}
	b.Worker(worker.Metrics)
	if !strings.Contains(b.BrokerLog(), "a worker has died") {
		t.Error("the broker's log does not say that workers died")
	}
}

func TestTheSwitchStopsAWorkerThatDoesNotListen(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Refund("ch_2", "1.00").Want(0)
	pid := b.Worker(worker.Stripe)
	held, result := refundInFlight(b, simulator.HoldBefore)
	defer held.Release()
	b.Must(syscall.Kill(pid, syscall.SIGSTOP))
	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	awaitGone(b, pid)
	(<-result).Want(7)
}

func TestWorkersEndWithTheBroker(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		b := testbed.Start(t, testbed.People+testbed.Refunds)
		b.Refund("ch_1", "1.00").Want(0)
		pid := b.Worker(worker.Stripe)
		b.Must(syscall.Kill(pid, syscall.SIGSTOP)) // So it cannot leave by itself.
		b.Stop(signal)
		awaitGone(b, pid)
	}
}
