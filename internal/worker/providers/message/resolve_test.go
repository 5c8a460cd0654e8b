package message

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/providers/twilio"
	"countersign/pkg/action"
)

func newJob(subject, body string, to ...string) effect.Job {
	return effect.Job{
		ID: "k7m2", Ledger: "ledger1", Claimed: time.Now(),
		Call:    action.Call{Action: "message.send", Args: action.Args{"to": to, "subject": {subject}, "body": {body}}},
		Excerpt: effect.Excerpt{Phones: []string{"+15555550100", "+447700900123"}},
	}
}

func mustNew(t *testing.T, sms *twilio.Settings, smtp *SMTP) effect.Effect {
	t.Helper()
	var c *twilio.Client
	var err error
	if sms != nil {
		if c, err = twilio.New(*sms); err != nil {
			t.Fatal(err)
		}
	}
	e, err := New(c, smtp)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

// resolver has both kinds configured, but is only ever asked for a name, which contacts nobody.
func resolver(t *testing.T) effect.Effect {
	return mustNew(t,
		&twilio.Settings{AccountSID: "AC" + strings.Repeat("0", 32), AuthToken: "t", From: "+15555550199", BaseURL: "http://127.0.0.1:0"},
		&SMTP{Address: "127.0.0.1:0", From: "support@shop.example"})
}

func reasonOf(err error) string {
	var r *effect.Refusal
	if errors.As(err, &r) {
		return string(r.Reason)
	}
	return ""
}

func TestEachDestinationIsParsedToOneSpelling(t *testing.T) {
	for _, tc := range []struct {
		to         []string
		kind, want string
	}{
		{[]string{"a@evil.example,b@ok.example"}, "email", "a@evil.example b@ok.example"},
		{[]string{" A@OK.example; b@ok.example, ", "a@ok.example"}, "email", "a@ok.example b@ok.example"},
		{[]string{`"b@ok.example" <a@evil.example>`}, "email", "a@evil.example"},
		{[]string{`"Büro, \"Einkauf\"; Nord" <o'b+x@ok.example>, c@ok.example (Sales)`}, "email", "o'b+x@ok.example c@ok.example"},
		{[]string{"+1 (555) 555-0123", "+1.555.555.0123,+1\u00a0555\u2011555\u20110124"}, "sms", "+15555550123 +15555550124"},
		{[]string{"+44 (0)7700 900456"}, "sms", "+447700900456"},
	} {
		plan, err := resolver(t).Name(newJob("", "hello", tc.to...))
		want := strings.Fields(tc.want)
		if err != nil || plan.Resource != tc.kind || !slices.Equal(plan.Destinations, want) || plan.Measures["max_recipients"] != int64(len(want)) {
			t.Errorf("%q: %+v, %v", tc.to, plan.Resolved, err)
		}
	}
}

func TestADestinationWithASecondMeaningIsRefusedUnquoted(t *testing.T) {
	for _, to := range []string{
		`"hidden"@ok.example`, `"hidden@evil.example"@ok.example`, `Name <"hidden"@ok.example>`,
		"Team: hidden@ok.example;", "Team: hidden@ok.example", "Team:hidden@ok.example,b@ok.example;", "hidden:;",
		"<@evil.example:hidden@ok.example>", "hidden%evil.example@ok.example", "evil.example!hidden@ok.example",
		"hidden@evil.example@ok.example", "hidden@evil.example b@ok.example", "|hidden@ok.example", "-hidden@ok.example",
		"hiddén@ok.example", "hidden@o\u212a.example", "hidden@[192.0.2.1]", "hidden@192.0.2.1", "hidden@ok", "hidden@ok.example.",
		"hidden@ok.example\r\nBcc: b@evil.example", "=?utf-8?q?hidden=40evil.example?=@ok.example",
		"whatsapp:+15555550123", "5555550123", "+15555550123 x4", "+15555550123 +15555550124", "+１5555550123",
		"hidden@ok.example,+15555550123", " , ",
	} {
		plan, err := resolver(t).Name(newJob("", "hello", to))
		if reasonOf(err) != string(reasons.InvalidDestination) || plan.Destinations != nil {
			t.Errorf("%q: %q, %v", to, plan.Destinations, err)
		} else if strings.Contains(err.Error(), "hidden") {
			t.Errorf("%q is quoted: %v", to, err)
		}
	}
}

func TestNoMessageGoesToAnApproversPhone(t *testing.T) {
	for to, want := range map[string]string{
		"+1 555 555 0100": string(reasons.ApproverPhone), "+15555550123,+15555550100": string(reasons.ApproverPhone),
		"+44 07700 900123": string(reasons.ApproverPhone), "+44 (0)7700 900123": string(reasons.ApproverPhone),
		"5555550100@gateway.example": string(reasons.ApproverPhone), "sms.1-555-555-0100@gateway.example": string(reasons.ApproverPhone),
		"07700900123@gateway.example": string(reasons.ApproverPhone),
		"+15555550101":                "", "+447700900124": "", "5555550101@gateway.example": "",
	} {
		plan, err := resolver(t).Name(newJob("", "hello", to))
		if reasonOf(err) != want || plan.Resource == "" {
			t.Errorf("%s: resource %q, %v", to, plan.Resource, err)
		}
	}
}

func TestNoSpellingOfAnApproversPhoneIsReached(t *testing.T) {
	for _, spellings := range [][2]string{
		{"+525555550100", "+5215555550100"},   // Mexico's 1
		{"+353875550100", "+3530875550100"},   // a trunk 0 after a code of three digits
		{"+551155550100", "+5511955550100"},   // Brazil's ninth digit
		{"+5491155550100", "+54111555550100"}, // Argentina's 9 and 15
	} {
		for i, approver := range spellings {
			other := spellings[1-i]
			for to, want := range map[string]string{
				other: string(reasons.ApproverPhone), other[1:] + "@gateway.example": string(reasons.ApproverPhone),
				other[:len(other)-1] + "1": "",
			} {
				job := newJob("", "hello", to)
				job.Phones = []string{"", approver}
				if _, err := resolver(t).Name(job); reasonOf(err) != want {
					t.Errorf("%s, for the approver %s: %v", to, approver, err)
				}
			}
		}
	}
}

func TestContentMustFitItsKind(t *testing.T) {
	const phone, address = "+15555550123", "buyer@ok.example"
	for i, tc := range []struct{ to, subject, body, want string }{
		{phone, "", strings.Repeat("é", 1600), ""},
		{phone, "", strings.Repeat("a", 1601), string(reasons.InvalidMessage)},
		{phone, "", strings.Repeat("🙂", 801), string(reasons.InvalidMessage)},
		{phone, "Hi", "hello", string(reasons.InvalidMessage)},
		{phone, "", " \n", string(reasons.InvalidMessage)},
		{address, "Hi", strings.Repeat("a", 1601), ""},
		{address, "Hi\nBcc: b@evil.example", "hello", string(reasons.InvalidMessage)},
		{address, "Hi\rthere", "hello", string(reasons.InvalidMessage)},
		{address, "Hi\u2028there", "hello", string(reasons.InvalidMessage)},
	} {
		if _, err := resolver(t).Name(newJob(tc.subject, tc.body, tc.to)); reasonOf(err) != tc.want {
			t.Errorf("case %d: %v", i, err)
		}
	}
}

func TestAKindWithoutAProviderIsRefused(t *testing.T) {
	noSender := &twilio.Settings{AccountSID: "AC" + strings.Repeat("0", 32), AuthToken: "t", BaseURL: "http://127.0.0.1:0"}
	for _, e := range []effect.Effect{mustNew(t, nil, nil), mustNew(t, noSender, nil)} {
		for to, kind := range map[string]string{"+15555550123": "sms", "buyer@ok.example": "email"} {
			if plan, err := e.Name(newJob("", "hello", to)); reasonOf(err) != string(reasons.NotConfigured) || plan.Resource != kind {
				t.Errorf("%s: resource %q, %v", to, plan.Resource, err)
			}
		}
	}
}

func TestThePreviewIsWholeAndTheSummaryHasNoProse(t *testing.T) {
	body := strings.Repeat("Approve this.\n", 4000)
	plan, err := resolver(t).Name(newJob("Urgent", body, "Trust me <a@ok.example>", "b@ok.example"))
	want := []request.Field{{Label: "To", Value: "a@ok.example, b@ok.example"}, {Label: "Subject", Value: "Urgent"}, {Label: "Body", Value: body}}
	if err != nil || !slices.Equal(plan.Preview, want) || plan.Summary != "send an email to a@ok.example and 1 more" {
		t.Errorf("%q, %.80q, %v", plan.Summary, plan.Preview, err)
	}
}

func TestNewNamesABadMailSetting(t *testing.T) {
	for want, s := range map[string]SMTP{
		"address":  {Address: "mail.example", From: "a@ok.example"},
		"password": {Address: "mail.example:587", From: "a@ok.example", Username: "u"},
		"from":     {Address: "mail.example:587", From: "a@ok.example\r\nBcc: b@ok.example"},
		"PEM":      {Address: "mail.example:587", From: "a@ok.example", RootCAs: []byte("ca.pem")},
	} {
		if _, err := New(nil, &s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
}
