package codes_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/request/operator"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func dropSenderNumber(b *brokertest.Broker, instead string) {
	b.Edit(b.Config, `from = "`+simulator.TwilioFrom+`"`, instead)
}

func awaitCodeRecord(b *brokertest.Broker, id, reason string) {
	b.T.Helper()
	b.Eventually("the log says "+reason, func() bool {
		return slices.ContainsFunc(b.Records(audit.Code), func(r audit.Record) bool { return r.Request == id && r.Reason == reason })
	})
}

func TestCodeComesByVoiceWhenThePolicyOrOperatorSaysSo(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.PeopleWithKey("[approver.oncall]", `channel = "call"`)+testbed.TwoApproverRefunds+"quorum = 2\n")
	channel := func(phone string) string { texts := b.Twilio.Texts(phone); return texts[len(texts)-1].Channel }
	id := b.Refund("ch_1", "100").Want(client.Pending).ID
	b.As(brokertest.Oncall).Approve(id).Want(client.Pending)
	b.As(brokertest.Second).Code(id)
	own := channel(testbed.Phone2)
	b.As(brokertest.Second).Operate(operator.Message{Op: "send", ID: id, Channel: "call"}).WantOK()
	if got := channel(testbed.Phone) + " " + own + " " + channel(testbed.Phone2); got != "call sms call" {
		t.Fatalf("channels: %s", got)
	}
	b.As(brokertest.Second).Enter(id, b.As(brokertest.Second).Code(id)).Want(client.Done)
	b.WantRefunded(10000)
}

func TestPSD2CodeIsBoundToAmountAndPayee(t *testing.T) {
	t.Parallel()
	b := brokertest.New(t, testbed.People+testbed.Refunds)
	b.Twilio.Configure(simulator.VerifyOptions{PSD2: true})
	dropSenderNumber(b, "psd2 = true")
	b.Start()
	first, second := b.Refund("ch_1", "100").Want(client.Pending).ID, b.Refund("ch_2", "200").Want(client.Pending).ID
	old := b.As(brokertest.Oncall).Code(first)
	if texts := b.Twilio.Texts(testbed.Phone); len(texts) != 1 || !strings.Contains(texts[0].Body, "100.00 USD") || !strings.Contains(texts[0].Body, "ch_1 "+first) {
		t.Fatalf("the phone has %+v", texts)
	}
	b.As(brokertest.Oncall).SendCode(second).WantOK()
	b.As(brokertest.Oncall).Enter(second, old).WantRefused("wrong_code")
	b.WantRefunded(0)
	b.As(brokertest.Oncall).Approve(second).Want(client.Done)
	b.WantRefunded(20000)
}

func TestTextsPerHourAreCappedAcrossARestart(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.PeopleWithKey("[approver.oncall]", "texts_per_hour = 2")+testbed.Refunds)
	id := b.Refund("ch_1", "31").Want(client.Pending).ID
	b.As(brokertest.Oncall).Code(id)
	b.As(brokertest.Oncall).SendCode(id).WantOK()
	b.Restart()
	b.As(brokertest.Oncall).SendCode(id).WantRefused("too_many_texts").Says("can be sent after")
	b.As(brokertest.Oncall).Approve(id).Want(client.Done) // The code that is out still works.
	awaitCodeRecord(b, b.Refund("ch_1", "32").Want(client.Pending).ID, "too_many_texts")

	b.ChangePolicy("approvers", "pending_for = \"5m\"\napprovers")
	id = b.Refund("ch_1", "33").Want(client.Pending).ID
	awaitCodeRecord(b, id, "too_many_texts")
	b.Advance(6 * time.Minute)
	b.As(brokertest.Support).Wait(id).WantRefused("undeliverable")
	if codes := b.Twilio.Codes(testbed.Phone); len(codes) != 2 {
		t.Fatalf("%d codes were sent", len(codes))
	}
}

func TestUndeliverableExpiredAndDeniedAreToldApart(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	b.Twilio.Arm(simulator.Fault{Kind: simulator.Refuse, Path: "/Verifications", Status: 400, Code: "60205"})
	b.As(brokertest.Support).Wait(b.Refund("ch_1", "31").ID).WantRefused("undeliverable")
	id := b.Refund("ch_1", "32").Want(client.Pending).ID
	b.As(brokertest.Oncall).Deny(id).WantOK()
	b.As(brokertest.Support).Wait(id).WantRefused("denied_by_approver")
	b.ChangePolicy("approvers", "pending_for = \"3m\"\napprovers")
	id = b.Refund("ch_1", "33").Want(client.Pending).ID
	code := b.As(brokertest.Oncall).Code(id)
	b.Advance(4 * time.Minute)
	b.As(brokertest.Support).Wait(id).WantRefused("expired")
	b.As(brokertest.Oncall).Enter(id, code).WantRefused("expired")
	b.WantRefunded(0)
}

func TestSharedAccountNeedsAPhoneThatShowsTheRequest(t *testing.T) {
	t.Parallel()
	b := brokertest.New(t, strings.Replace(testbed.People, "61003", "61002", 1)+testbed.Refunds)
	check := func() error {
		c, err := config.Load(b.Config)
		b.Must(err)
		_, _, err = c.LoadPolicy(b.Policy)
		return err
	}
	dropSenderNumber(b, "psd2 = false")
	if err := check(); err == nil || !strings.Contains(err.Error(), "shares an account") {
		t.Fatalf("with a phone that shows nothing: %v", err)
	}
	b.Edit(b.Config, "psd2 = false", "psd2 = true")
	b.Must(check())
	b.Edit(b.Config, "psd2 = true", `from = "`+simulator.TwilioFrom+`"`)
	b.Start()
	id := refundBecause(b, "ch_1", "100", "only a cent").Want(client.Pending).ID
	code := b.As(brokertest.Oncall).Code(id)
	if text := b.Twilio.Messages(testbed.Phone)[0].Body; !strings.Contains(text, "refund 100.00 USD of charge ch_1") || strings.Contains(text, "a cent") {
		t.Fatalf("the phone shows %q", text)
	}
	b.As(brokertest.Support).Named("oncall").Enter(id, code).Want(client.Done)
	b.Twilio.Arm(simulator.Fault{Kind: simulator.Refuse, Path: "/Messages.json", Status: 400, Code: "21610"})
	b.As(brokertest.Support).Wait(b.Refund("ch_2", "100").ID).WantRefused("undeliverable")
	if codes := b.Twilio.Codes(testbed.Phone); len(codes) != 1 {
		t.Fatal("a code went out without its description")
	}
	b.WantRefunded(10000)
}
