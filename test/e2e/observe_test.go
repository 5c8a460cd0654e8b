package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestHealthReportsTheQueueAndABrokerThatIsDown(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Refund("ch_1", "100").Want(5)
	b.Run(testbed.Admin, "kill", "--by", "admin", "--subject", "other").Want(0)
	b.Run(testbed.Operator, "broker", "health").Want(0, "1 pending", "switch engaged for other", "simulated")
	b.Run(testbed.Admin, "broker", "health", "--json").Want(0, `"ok":true`)
	b.Run(testbed.Agent, "broker", "health").Want(4)
	b.Stop(syscall.SIGTERM)
	b.Run(testbed.Admin, "broker", "health").Want(1)
}

func TestMetricsAreServedOnTheAddressThatIsAskedFor(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	b.Must(err)
	b.Edit(b.Config, "", fmt.Sprintf("metrics = %q\n", free.Addr()))
	b.Must(free.Close())
	b.Start()
	b.Refund("ch_1", "1").Want(0)
	b.Refund("ch_1", "100").Want(5)
	reply, err := http.Get("http://" + free.Addr().String() + "/metrics")
	b.Must(err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	b.Must(err)
	for _, want := range []string{
		"countersign_requests_pending 1", "countersign_switches_engaged 0",
		`countersign_records_total{type="claim",action="stripe.refund",status="running",reason="allowed"} 1`,
	} {
		if !strings.Contains(string(body), "\n"+want+"\n") {
			t.Errorf("want %s in\n%s", want, body)
		}
	}
}

func TestBrokersLogIsJSONWithoutSecretsOrPersonalData(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+guardedMessages)
	b.Stripe.Arm(simulator.Fault{Kind: simulator.FailBefore, Times: -1})
	b.Refund("ch_1", "1").Want(6)
	b.Stripe.ClearFaults()
	id := b.Approve(b.Refund("ch_1", "100", "--reason", "private words").Want(5).ID).Want(0).ID
	b.Request("message.send", "--to", "buyer@customers.example", "--subject", "private words", "--body", "private words").Want(0)
	b.Stop(syscall.SIGTERM)
	var steps []string
	for line := range strings.Lines(b.BrokerLog()) {
		var entry struct{ Time, Level, Msg, Request string }
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Time == "" || entry.Level == "" {
			t.Fatalf("not a log entry: %s", line)
		}
		if entry.Request == id {
			steps = append(steps, entry.Msg)
		}
	}
	if got := strings.Join(steps, " "); got != "hold code approve claim outcome" {
		t.Errorf("the request's entries are %s", got)
	}
	for _, private := range []string{
		simulator.StripeKey, simulator.TwilioAuthToken, simulator.SMTPPassword, testbed.Phone, `"` + b.Twilio.Code(testbed.Phone), "private words", "buyer@",
	} {
		if strings.Contains(b.BrokerLog(), private) {
			t.Errorf("the log holds %s", private)
		}
	}
}
