package e2e

import (
	"slices"
	"strings"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func peopleWithKey(after, key string) string {
	return strings.Replace(testbed.People, after, after+"\n"+key, 1)
}

func dropSenderNumber(b *testbed.Bed, instead string) {
	b.Edit(b.Config, `from = "`+simulator.TwilioFrom+`"`, instead)
}

func awaitCodeRecord(b *testbed.Bed, id, reason string) {
	b.T.Helper()
	b.Eventually("the log says "+reason, func() bool {
		return slices.ContainsFunc(b.Records(audit.Code), func(r audit.Record) bool { return r.Request == id && r.Reason == reason })
	})
}

func TestCodeComesByVoiceWhenThePolicyOrOperatorSaysSo(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, peopleWithKey("[approver.oncall]", `channel = "call"`)+twoApproverRefunds+"quorum = 2\n")
	channel := func(phone string) string { texts := b.Twilio.Texts(phone); return texts[len(texts)-1].Channel }
	id := b.Refund("ch_1", "100").Want(5).ID
	b.Approve(id).Want(5)
	b.CodeFor(id, "second")
	own := channel(testbed.Phone2)
	b.Run(testbed.Operator2, "approve", "send", id, "--channel", "call").Want(0)
	if got := channel(testbed.Phone) + " " + own + " " + channel(testbed.Phone2); got != "call sms call" {
		t.Fatalf("channels: %s", got)
	}
	enterCode(b, "second", id, b.CodeFor(id, "second")).Want(0)
	wantRefunded(b, "", 10000)
}

func TestPSD2CodeIsBoundToAmountAndPayee(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	b.Twilio.Configure(simulator.VerifyOptions{PSD2: true})
	dropSenderNumber(b, "psd2 = true")
	b.Start()
	first, second := b.Refund("ch_1", "100").Want(5).ID, b.Refund("ch_2", "200").Want(5).ID
	old := b.CodeFor(first, "oncall")
	if texts := b.Twilio.Texts(testbed.Phone); len(texts) != 1 || !strings.Contains(texts[0].Body, "100.00 USD") || !strings.Contains(texts[0].Body, "ch_1 "+first) {
		t.Fatalf("the phone has %+v", texts)
	}
	b.Run(testbed.Operator, "approve", "send", second).Want(0)
	enterCode(b, "oncall", second, old).Want(4, "wrong_code")
	wantRefunded(b, "", 0)
	b.Approve(second).Want(0)
	wantRefunded(b, "", 20000)
}

func TestPendingsPerSubjectAreCapped(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, peopleWithKey("[subject.support]", "max_pending = 2")+testbed.Refunds)
	first := b.Refund("ch_1", "31").Want(5).ID
	b.Refund("ch_1", "32").Want(5)
	b.Refund("ch_1", "33").Want(4, "too_many_pending")
	b.Refund("ch_1", "1").Want(0)
	b.Approve(first).Want(0)
	b.Refund("ch_1", "33").Want(5)
	wantRefunded(b, "", 3200)
}

func TestTextsPerHourAreCappedAcrossARestart(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, peopleWithKey("[approver.oncall]", "texts_per_hour = 2")+testbed.Refunds)
	id := b.Refund("ch_1", "31").Want(5).ID
	b.CodeFor(id, "oncall")
	b.Run(testbed.Operator, "approve", "send", id).Want(0)
	crashAndRestart(b)
	b.Run(testbed.Operator, "approve", "send", id, "--json").Want(4, "too_many_texts", "can be sent after")
	b.Approve(id).Want(0) // The code that is out still works.
	awaitCodeRecord(b, b.Refund("ch_1", "32").Want(5).ID, "too_many_texts")

	b.Edit(b.Policy, "approvers", "pending_for = \"5s\"\napprovers")
	applyAsAdmin(b).Want(0)
	b.Refund("ch_1", "33", "--wait", "1m").Want(4, `"reason":"undeliverable"`)
	if codes := b.Twilio.Codes(testbed.Phone); len(codes) != 2 {
		t.Fatalf("%d codes were sent", len(codes))
	}
}

func TestUndeliverableExpiredAndDeniedAreToldApart(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Twilio.Arm(simulator.Fault{Kind: simulator.Refuse, Path: "/Verifications", Status: 400, Code: "60205"})
	b.Refund("ch_1", "31", "--wait", "1m").Want(4, `"reason":"undeliverable"`)
	id := b.Refund("ch_1", "32").Want(5).ID
	b.Run(testbed.Operator, "approve", "deny", id, "--denied-by", "oncall").Want(0)
	b.Request("wait", id).Want(4, `"reason":"denied_by_approver"`)
	b.Edit(b.Policy, "approvers", "pending_for = \"3s\"\napprovers")
	applyAsAdmin(b).Want(0)
	id = b.Refund("ch_1", "33", "--wait", "1m").Want(4, `"reason":"expired"`).ID
	enterCode(b, "oncall", id, b.Twilio.Code(testbed.Phone)).Want(4, "expired")
	wantRefunded(b, "", 0)
}

func TestLockOutFailsClosedAndSaysWhenToTryAgain(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+twoApproverRefunds)
	id := b.Refund("ch_1", "100").Want(5).ID
	code := b.CodeFor(id, "oncall")
	for range 4 {
		enterCode(b, "oncall", id, "0000").Want(4, "wrong_code")
	}
	enterCode(b, "oncall", id, "0000").Want(4, "0 tries left", "can be sent after")
	enterCode(b, "oncall", id, code).Want(4, "locked_out", "retry_at")
	b.Run(testbed.Operator, "approve", "send", id, "--json").Want(4, "locked_out", "can be sent after")
	wantRefunded(b, "", 0)
	if b.Twilio.Checks() != 5 {
		t.Fatalf("%d checks reached Twilio", b.Twilio.Checks())
	}
	enterCode(b, "second", id, b.CodeFor(id, "second")).Want(0)
	wantRefunded(b, "", 10000)
}

func TestLostRepliesFromTwilioApproveNothing(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "100").Want(5).ID
	code := b.CodeFor(id, "oncall")
	b.Twilio.Arm(simulator.Fault{Kind: simulator.DropReply, Path: "/VerificationCheck"})
	enterCode(b, "oncall", id, code).Want(4, "provider_lost", "new code now")
	enterCode(b, "oncall", id, code).Want(4, "no_code")
	wantRefunded(b, "", 0)
	b.Run(testbed.Operator, "approve", "send", id).Want(0)
	b.Approve(id).Want(0)

	b.Twilio.Arm(simulator.Fault{Kind: simulator.DropReply, Path: "/Verifications"})
	id = b.Refund("ch_2", "100").Want(5).ID
	awaitCodeRecord(b, id, "provider_lost")
	enterCode(b, "oncall", id, b.Twilio.Code(testbed.Phone)).Want(4)
	wantRefunded(b, "", 10000)
}

func TestSharedAccountNeedsAPhoneThatShowsTheRequest(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, strings.Replace(testbed.People, "61003", "61002", 1)+testbed.Refunds)
	check := func() testbed.Result { return b.Run(testbed.Admin, "broker", "policy", "check") }
	dropSenderNumber(b, "psd2 = false")
	check().Want(1, "shares an account")
	b.Edit(b.Config, "psd2 = false", "psd2 = true")
	check().Want(0)
	b.Edit(b.Config, "psd2 = true", `from = "`+simulator.TwilioFrom+`"`)
	b.Start()
	id := b.Refund("ch_1", "100", "--reason", "only a cent").Want(5).ID
	code := b.CodeFor(id, "oncall")
	if text := b.Twilio.Messages(testbed.Phone)[0].Body; !strings.Contains(text, "refund 100.00 USD of charge ch_1") || strings.Contains(text, "a cent") {
		t.Fatalf("the phone shows %q", text)
	}
	b.Run(testbed.Agent, "approve", code, "--approved-by", "oncall", "--id", id).Want(0)
	b.Twilio.Arm(simulator.Fault{Kind: simulator.Refuse, Path: "/Messages.json", Status: 400, Code: "21610"})
	b.Refund("ch_2", "100", "--wait", "1m").Want(4, "undeliverable")
	if codes := b.Twilio.Codes(testbed.Phone); len(codes) != 1 {
		t.Fatal("a code went out without its description")
	}
	wantRefunded(b, "", 10000)
}
