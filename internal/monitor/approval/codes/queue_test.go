package codes_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// startWithLongCodes has codes of ten digits, which match nothing by chance.
func startWithLongCodes(t *testing.T, policy string, o simulator.VerifyOptions) *brokertest.Broker {
	t.Helper()
	b := brokertest.New(t, policy)
	o.CodeLength = 10
	b.Twilio.Configure(o)
	b.Start()
	return b
}

const noOnesCode = "0000000000"

// refundBecause asks for a refund, with the agent's own reason for it.
func refundBecause(b *brokertest.Broker, charge, amount, reason string) brokertest.Reply {
	return b.As(brokertest.Support).Submit("stripe.refund", action.Args{"charge": {charge}, "amount": {amount}, "currency": {"USD"}, "reason": {reason}})
}

func wantCodesSent(b *brokertest.Broker, n int) {
	b.T.Helper()
	if sent, live := len(b.Twilio.Codes(testbed.Phone)), len(b.Twilio.Pending(testbed.Phone)); sent != n || live > 1 {
		b.T.Fatalf("%d codes sent and %d live, want %d sent", sent, live, n)
	}
}

func TestCodesGoOutOldestFirstEachAfterItsDescription(t *testing.T) {
	t.Parallel()
	b := startWithLongCodes(t, testbed.People+testbed.Refunds, simulator.VerifyOptions{})
	var ids []string
	for i := range 3 {
		ids = append(ids, refundBecause(b, "ch_1", fmt.Sprint(30+i), "trust me").Want(client.Pending).ID)
	}
	for i, id := range ids {
		code := b.As(brokertest.Oncall).Code(id)
		wantCodesSent(b, i+1)
		text := b.Twilio.Texts(testbed.Phone)[2*i].Body
		if !strings.Contains(text, id) || !strings.Contains(text, fmt.Sprint(30+i, ".00")) || !strings.Contains(text, "ch_1") || strings.Contains(text, "trust me") {
			t.Fatalf("the text for %s: %s", id, text)
		}
		b.As(brokertest.Oncall).Enter(id, code).Want(client.Done)
		b.As(brokertest.Oncall).Enter(id, code).WantRefused("not_pending")
	}
	b.WantRefunded(9300)
}

func TestLapsedCodeGivesTheNextRequestItsTurn(t *testing.T) {
	t.Parallel()
	for name, lapse := range map[string]func(*brokertest.Broker){
		"by the broker's clock": func(b *brokertest.Broker) { b.Advance(11 * time.Minute) },
		"at the provider":       func(b *brokertest.Broker) { b.Twilio.Advance(11 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := startWithLongCodes(t, testbed.People+testbed.Refunds, simulator.VerifyOptions{})
			first, second := b.Refund("ch_1", "30").Want(client.Pending).ID, b.Refund("ch_2", "40").Want(client.Pending).ID
			old := b.As(brokertest.Oncall).Code(first)
			lapse(b)
			b.As(brokertest.Oncall).Enter(first, old).WantRefused("no_code", "code_expired")
			b.As(brokertest.Oncall).Approve(second).Want(client.Done)
			b.WantRefunded(4000)
			wantCodesSent(b, 2)
			b.As(brokertest.Oncall).SendCode(first).WantOK()
			b.As(brokertest.Oncall).Approve(first).Want(client.Done)
			b.WantRefunded(7000)
		})
	}
}

func TestSendJumpsTheQueueWithANewCode(t *testing.T) {
	t.Parallel()
	b := startWithLongCodes(t, testbed.People+testbed.Refunds, simulator.VerifyOptions{})
	first, second := b.Refund("ch_1", "30").Want(client.Pending).ID, b.Refund("ch_2", "40").Want(client.Pending).ID
	old := b.As(brokertest.Oncall).Code(first)
	b.As(brokertest.Oncall).SendCode(second).WantOK()
	wantCodesSent(b, 2)
	b.As(brokertest.Oncall).Enter(first, old).WantRefused("no_code")
	b.As(brokertest.Oncall).Enter(second, old).WantRefused("wrong_code")
	b.As(brokertest.Oncall).Approve(second).Want(client.Done)
	b.WantRefunded(4000)
	b.As(brokertest.Oncall).Approve(first).Want(client.Done)
	b.WantRefunded(7000)
}

func TestCodeForOneRequestNeverApprovesAnother(t *testing.T) {
	t.Parallel()
	brief := strings.NewReplacer(`"refunds"`, `"brief"`, "ch_*", "ch_1").Replace(testbed.Refunds) + `pending_for = "5m"` + "\n"
	for reason, end := range map[string]func(*brokertest.Broker, string){
		"canceled": func(b *brokertest.Broker, id string) { b.As(brokertest.Support).Cancel(id) },
		"expired":  func(b *brokertest.Broker, _ string) { b.Advance(6 * time.Minute) },
		"denied_by_approver": func(b *brokertest.Broker, id string) {
			b.As(brokertest.Oncall).Deny(id).WantOK()
		},
	} {
		for _, revives := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, provider revives the code %t", reason, revives), func(t *testing.T) {
				t.Parallel()
				b := startWithLongCodes(t, testbed.People+brief+testbed.Refunds, simulator.VerifyOptions{ReuseSIDAfterCancel: revives})
				first, second := b.Refund("ch_1", "30").Want(client.Pending).ID, b.Refund("ch_2", "40").Want(client.Pending).ID
				old := b.As(brokertest.Oncall).Code(first)
				b.As(brokertest.Oncall).Enter(second, old).WantRefused("no_code")
				end(b, first)
				b.As(brokertest.Support).Wait(first).WantRefused(reason)
				b.Eventually("the second has its turn", func() bool { return b.As(brokertest.Oncall).State(second) != "queued" })
				b.As(brokertest.Oncall).Enter(first, old).WantRefused(reason)
				b.As(brokertest.Oncall).Enter(second, old).WantRefused("wrong_code", "no_code", "locked_out")
				b.WantRefunded(0)
				if revives {
					b.Advance(11 * time.Minute)
				}
				b.As(brokertest.Oncall).Approve(second).Want(client.Done)
				b.WantRefunded(4000)
			})
		}
	}
}
