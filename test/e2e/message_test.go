package e2e

import (
	"slices"
	"strings"
	"testing"

	"countersign/test/testbed"
)

const guardedMessages = `[[grant]]
id = "messages"
subject = "support"
purpose = "remediation"
action = "message.send"
approval = "never"
max_recipients = 2
[[egress]]
to = ["*@customers.example", "+155555501*"]
`

func TestEmailGoesOnlyToAllowedRecipientsWithOurHeaders(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+guardedMessages)
	send := func(to, subject string) testbed.Result {
		return b.Request("message.send", "--to", to, "--subject", subject, "--body", "Hello\r\n.\r\nBcc: x@other.example")
	}
	send("a@other.example", "s").Want(4, "destination_denied")
	send("a@other.example,b@customers.example", "s").Want(4, "destination_denied")
	send("a@customers.example.other.example", "s").Want(4, "destination_denied")
	send("a@customers.example,b@customers.example,c@customers.example", "s").Want(4, "over_limit")
	send("a@customers.example", "s\r\nBcc: x@other.example").Want(4, "invalid_message")
	for _, to := range []string{"a@customers.example\r\nBcc: x@other.example", `"a@other.example"@customers.example`, "a%other.example@customers.example"} {
		if r := send(to, "s"); r.Exit != 2 && r.Exit != 4 {
			t.Errorf("%q: exit %d", to, r.Exit)
		}
	}
	first := send("a@customers.example, b@Customers.example", "Your refund").Want(0)
	send("a@customers.example, b@Customers.example", "Your refund").Want(0, first.ID)
	emails := b.SMTP.Emails()
	if len(emails) != 1 || !slices.Equal(emails[0].To, []string{"a@customers.example", "b@customers.example"}) {
		t.Fatalf("the server has %+v", emails)
	}
	if header, _, _ := strings.Cut(emails[0].Data, "\n\n"); strings.Contains(header, "other.example") || !strings.Contains(header, "Subject: Your refund") {
		t.Fatalf("the header is\n%s", header)
	}
}

func TestTextNeverReachesAnApproversPhone(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.PeopleWithKey("[approver.oncall]", `email = "on.call@customers.example"`)+guardedMessages)
	send := func(to string) testbed.Result {
		return b.Request("message.send", "--to", to, "--body", "It is on its way")
	}
	for _, to := range []string{testbed.Phone, "+1 (555) 555-0101", "+15555550150," + testbed.Phone, "5555550100@customers.example", "OnCall+x@customers.example"} {
		send(to).Want(4, "approver_phone")
	}
	send("+15555550250").Want(4, "destination_denied")
	send("+1 555 555 0150").Want(0)
	if texts := b.Twilio.Texts(""); len(texts) != 1 || texts[0].To != "+15555550150" || texts[0].Body != "It is on its way" || len(b.SMTP.Emails()) > 0 {
		t.Fatalf("Twilio has %+v", texts)
	}
}

func TestEmailIsNotSentToAServerThatIsNotTrusted(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+guardedMessages)
	b.Edit(b.Config, `ca_file = "smtp-ca.pem"`, "")
	b.Start()
	b.Request("message.send", "--to", "a@customers.example", "--subject", "s", "--body", "b").Want(6)
	if b.SMTP.Logins() > 0 || len(b.SMTP.Emails()) > 0 {
		t.Fatal("the password or the email went out")
	}
}
