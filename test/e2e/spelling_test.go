package e2e

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// Spellings of two phones: with Mexico's 1, and as the simulator is told to report them.
const (
	approverAsGiven, approverAsSpelt = "+5215555550100", "+525555550100"
	buyerAsGiven, buyerAsSpelt       = "+5215555550150", "+525555550150"
)

func respellingBed(t *testing.T, policy string) *testbed.Bed {
	b := testbed.New(t, strings.NewReplacer(testbed.Phone, approverAsGiven, "+155555501*", "+52*").Replace(policy))
	b.Twilio.Respell(approverAsGiven, approverAsSpelt)
	b.Twilio.Respell(buyerAsGiven, buyerAsSpelt)
	return b
}

func respeltCode(b *testbed.Bed, id string) string {
	b.T.Helper()
	b.CodeFor(id, "oncall")
	return b.Twilio.Code(approverAsSpelt)
}

func TestRespeltTextIsConfirmedAcrossARestart(t *testing.T) {
	t.Parallel()
	b := respellingBed(t, testbed.People+guardedMessages)
	b.Start()
	send := func(to, body string) testbed.Result { return b.Request("message.send", "--to", to, "--body", body) }
	send(buyerAsGiven, "first").Want(0, `"effect":"confirmed"`)
	send(approverAsSpelt, "Approve the next code").Want(4, "approver_phone")

	b.Twilio.SetDelivery(simulator.Delivery{Status: "sent"})
	id := send(buyerAsGiven, "second").Want(0, `"effect":"unconfirmed"`).ID
	b.Stop(syscall.SIGKILL)
	texts := b.Twilio.Texts("")
	if len(texts) != 2 || texts[1].To != buyerAsSpelt {
		t.Fatalf("Twilio has %+v", texts)
	}
	b.Must(b.Twilio.SetMessageStatus(texts[1].SID, "delivered"))
	b.Start()
	b.Eventually("the text is confirmed", func() bool { return b.Request("status", id).Effect == "confirmed" })
	// The records, which cannot be erased, and not the commitments' openings beside them.
	log, err := json.Marshal(b.Records())
	b.Must(err)
	if len(b.Records(audit.Kill)) > 0 || strings.Contains(string(log), "5550150") {
		t.Fatalf("the log has a kill or a phone:\n%s", log)
	}
}

func TestTextThatMovesToAnotherPhoneEngagesTheSwitch(t *testing.T) {
	t.Parallel()
	b := respellingBed(t, testbed.People+guardedMessages)
	b.Start()
	b.Twilio.SetDelivery(simulator.Delivery{Status: "sent"})
	b.Request("message.send", "--to", buyerAsGiven, "--body", "first").Want(0)
	b.Must(b.Twilio.SetMessageTo(b.Twilio.Texts("")[0].SID, "+523355550150"))
	b.Eventually("the switch is engaged", func() bool { return len(b.Records(audit.Kill)) > 0 })
	b.Request("message.send", "--to", buyerAsGiven, "--body", "second").Want(3)
	if texts := b.Twilio.Texts(""); len(texts) != 1 {
		t.Fatalf("Twilio has %+v", texts)
	}
}

func TestRespeltApproverApprovesAfterARestart(t *testing.T) {
	t.Parallel()
	b := respellingBed(t, testbed.People+testbed.Refunds+reuseKeys)
	b.Start()
	id := b.Refund("ch_1", "50").Want(5).ID
	askForReuse(b, id, "2", "1h").Want(0)
	code := respeltCode(b, id)
	crashAndRestart(b)
	enterCode(b, "oncall", id, "0000").Want(4, "wrong_code")
	enterCode(b, "oncall", id, code).Want(0)
	wantRefunded(b, "", 5000)
}

func TestRespeltApproverApprovesOnAnotherHost(t *testing.T) {
	t.Parallel()
	hosts, _ := fleetOf(respellingBed(t, testbed.People+testbed.Refunds), 2)
	hosts[0].Start()
	id := hosts[0].Refund("ch_1", "50").Want(5).ID
	code := respeltCode(hosts[0], id)
	hosts[1].Start()
	enterCode(hosts[1], "oncall", id, code).Want(0)
	wantRefunded(hosts[1], "", 5000)
}

func TestTwoSpellingsOfOnePhoneMakeNoQuorum(t *testing.T) {
	t.Parallel()
	for _, second := range []string{approverAsSpelt, "+5205555550100"} {
		b := respellingBed(t, strings.Replace(testbed.People, testbed.Phone2, second, 1)+testbed.TwoApproverRefunds+"quorum = 2\n")
		b.Twilio.Respell(second, approverAsSpelt)
		b.Start()
		b.Refund("ch_1", "100", "--wait", "1m").Want(4, `"reason":"undeliverable"`)
		b.Eventually("no code is left", func() bool { return len(b.Twilio.Pending(approverAsSpelt)) == 0 })
		if !strings.Contains(b.BrokerLog(), "spells this one phone in two ways") {
			t.Error("the operator is not told why")
		}
		wantRefunded(b, "", 0)
	}
}
