package e2e

import (
	"strings"
	"testing"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

var unregisteredSender = simulator.Delivery{Status: "undelivered", ErrorCode: 30034}

// approverSharesAccount makes the describing text essential for every request.
var approverSharesAccount = strings.Replace(testbed.People, "61003", "61002", 1)

func wantCodesInAll(b *testbed.Bed, n int) {
	b.T.Helper()
	if codes := b.Twilio.Codes(""); len(codes) != n {
		b.T.Fatalf("%d codes were sent, want %d", len(codes), n)
	}
}

func TestNoReusableCodeIsSentUnlessItsTermsArrive(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+reuseKeys)
	b.Twilio.SetDelivery(unregisteredSender)
	id := b.Refund("ch_1", "50").Want(5).ID
	askForReuse(b, id, "5", "1h").Want(4, "undeliverable", "30034", "10DLC")
	wantCodesInAll(b, 1) // For one use, which the terminal describes.
	enterCode(b, "oncall", id, b.Twilio.Code(testbed.Phone)).Want(4, "no_code")
	wantRefunded(b, "", 0)

	b.Twilio.SetDelivery(simulator.Delivery{})
	b.Run(testbed.Operator, "approve", "send", id, "--uses", "5", "--for", "1h").Want(0)
	b.Approve(id).Want(0)
	b.Refund("ch_1", "40").Want(0)
	wantRefunded(b, "", 9000)
}

func TestSharedAccountGetsNoCodeUntilTheTextIsDelivered(t *testing.T) {
	t.Parallel()
	for _, d := range []simulator.Delivery{unregisteredSender, {Status: "undelivered", ErrorCode: 30032}, {Status: "sent"}} {
		b := testbed.Start(t, approverSharesAccount+testbed.Refunds)
		b.Twilio.SetDelivery(d)
		b.Refund("ch_1", "100", "--wait", "2m").Want(4, `"reason":"undeliverable"`)
		wantCodesInAll(b, 0)

		b.Twilio.SetDelivery(simulator.Delivery{})
		id := b.Refund("ch_2", "100").Want(5).ID
		b.Run(testbed.Agent, "approve", b.CodeFor(id, "oncall"), "--approved-by", "oncall", "--id", id).Want(0)
		wantRefunded(b, "", 10000)
	}
}

func TestNoCodeIsSentForARequestKilledWhileItsTextTravels(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+reuseKeys)
	id := b.Refund("ch_1", "100").Want(5).ID
	b.CodeFor(id, "oncall")
	b.Twilio.SetDelivery(simulator.Delivery{Status: "sent"})
	sent := make(chan testbed.Result, 1)
	go func() { sent <- b.Run(testbed.Operator, "approve", "send", id, "--uses", "5", "--for", "1h", "--json") }()
	b.Eventually("the terms are texted", func() bool { return len(b.Twilio.Messages("")) == 2 })
	b.Run(testbed.Admin, "kill", "--by", "oncall").Want(0)
	b.Request("wait", id).Want(3)
	b.Must(b.Twilio.SetMessageStatus(b.Twilio.Messages("")[1].SID, "delivered"))
	(<-sent).Want(3, "killed")
	wantCodesInAll(b, 1)
}

func TestCrashWhileAwaitingADeliveryReportSendsNoBareCode(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, approverSharesAccount+testbed.Refunds)
	b.Twilio.SetDelivery(simulator.Delivery{Status: "sent"})
	id := b.Refund("ch_1", "100").Want(5).ID
	b.Eventually("the text is sent", func() bool { return len(b.Twilio.Messages("")) > 0 })
	b.Twilio.SetDelivery(unregisteredSender)
	crashAndRestart(b)
	b.Request("wait", id).Want(4, `"reason":"undeliverable"`)
	wantCodesInAll(b, 0)
}

func TestPSD2CodeCarriesItsTermsWithoutTheText(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds+reuseKeys)
	b.Twilio.Configure(simulator.VerifyOptions{PSD2: true})
	b.Twilio.SetDelivery(unregisteredSender)
	b.Edit(b.Config, "[twilio]\n", "[twilio]\npsd2 = true\n")
	b.Start()
	approveForReuse(b, "first", "5", "1h")
	texts := b.Twilio.Texts(testbed.Phone)
	if code := texts[len(texts)-1]; !strings.Contains(code.Body, "50.00 USD x5 for 1h") {
		t.Fatalf("the phone shows %q", code.Body)
	}
	wantRefunded(b, "", 5000)
}

func TestDoctorReportsUndeliveredTexts(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+guardedMessages)
	doctorSays := func(text string, failing ...string) {
		t.Helper()
		before := len(b.Twilio.Texts(""))
		_, r := examine(b, failing...)
		r.Want(len(failing), text)
		if len(b.Twilio.Texts("")) != before {
			t.Fatal("the doctor sent a text")
		}
	}
	describe := func(d simulator.Delivery, amount string) {
		b.Twilio.SetDelivery(d)
		b.Approve(b.Refund("ch_1", amount).Want(5).ID).Want(0)
	}
	doctorSays("delivery is untested")
	describe(unregisteredSender, "31")
	doctorSays("10DLC", "texts")
	describe(simulator.Delivery{Status: "undelivered"}, "32")
	doctorSays("the last text to approver oncall was undelivered", "texts")
	describe(simulator.Delivery{}, "33")
	doctorSays("recent texts were delivered")

	b.Twilio.SetDelivery(simulator.Delivery{Status: "undelivered", ErrorCode: 30006})
	b.Request("message.send", "--to", "+15555550150", "--body", "Hello")
	doctorSays("30006") // One customer's landline is no fault of the installation.
	b.Twilio.Arm(simulator.Fault{Kind: simulator.Refuse, Method: "GET", Path: "/Messages.json", Status: 403})
	doctorSays("could not be read")
}

func TestEmailGoesThroughAServerThatOffersOnlyAuthLogin(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+guardedMessages)
	b.SMTP.OfferAuth("LOGIN")
	b.Request("message.send", "--to", "a@customers.example", "--subject", "s", "--body", "b").Want(0, `"effect":"unconfirmed"`)
	if emails := b.SMTP.Emails(); len(emails) != 1 {
		t.Fatalf("the server has %+v", emails)
	}
}
