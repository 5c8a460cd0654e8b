package approval_test

import (
	"fmt"
	"io"
	"mime/quotedprintable"
	"net/http"
	"net/mail"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"countersign/internal/request/operator"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// team returns a policy whose refunds go to five approvers, a to e, each with a passkey and an ntfy topic of that name.
func team(keysOfA, grantKeys string) string {
	text := testbed.PeopleWithKey("[subject.support]", "max_pending = 100")
	for _, name := range strings.Split("abcde", "") {
		text += fmt.Sprintf("[approver.%s]\nmethods = [\"passkey\"]\nntfy = %[1]q\n%s\n", name, keysOfA)
		keysOfA = ""
	}
	everyone := strings.NewReplacer(`["oncall"]`, `["a", "b", "c", "d", "e"]`)
	return text + everyone.Replace(testbed.OthersRefunds+testbed.Refunds) + grantKeys
}

func startTeam(t *testing.T, policy string) (*brokertest.Broker, *simulator.Ntfy) {
	b := brokertest.NewWithPage(t, policy)
	ntfy := b.AddNtfy()
	b.Start()
	return b, ntfy
}

// wantTold waits until the notices about a request have gone to exactly these topics, in order.
func wantTold(b *brokertest.Broker, ntfy *simulator.Ntfy, id, want string) {
	b.T.Helper()
	var topics string
	b.Eventually(want+" are told of "+id, func() bool {
		topics = ""
		for _, m := range ntfy.Messages("") {
			if strings.Contains(m.Title, id) {
				topics += m.Topic
			}
		}
		return len(topics) >= len(want)
	})
	if topics != want {
		b.T.Fatalf("%q were told of %s, want %q", topics, id, want)
	}
}

func TestThirtyRequestsForATeamOfFiveSendThirtyNotices(t *testing.T) {
	t.Parallel()
	b, ntfy := startTeam(t, team("", ""))
	first := b.SignedIn("a")
	for i := range 30 {
		id := held(b, "ch_"+strconv.Itoa(1+i%3), fmt.Sprintf("26.%02d", i))
		wantTold(b, ntfy, id, "a")
		first.Approve(id).WantOK(`"status":"done"`)
	}
	b.Advance(30 * time.Minute)
	wantTold(b, ntfy, b.As(brokertest.Other).Refund("ch_1", "40").ID, "a")
	if n := len(ntfy.Messages("")); n != 31 {
		t.Errorf("%d notices were sent for 31 requests", n)
	}
}

func TestFivePhonesGetTwoTextsForARequestAndNotTen(t *testing.T) {
	t.Parallel()
	text := testbed.People
	for i := range 3 {
		text += fmt.Sprintf("[approver.more%d]\naccount = 6200%[1]d\nphone = \"+1555555011%[1]d\"\n", i)
	}
	b := brokertest.Start(t, text+strings.Replace(testbed.Refunds, `["oncall"]`, `["oncall", "second", "more0", "more1", "more2"]`, 1))
	b.As(brokertest.Oncall).Approve(held(b, "ch_1", "30")).Want(client.Done)
	if texts := b.Twilio.Texts(""); len(texts) != 2 {
		t.Errorf("the texts are %+v", texts)
	}
	// Whoever is not asked may approve all the same.
	id := held(b, "ch_2", "30")
	b.As(brokertest.Second).SendCode(id).WantOK()
	b.As(brokertest.Second).Approve(id).Want(client.Done)
}

func TestTheNextPersonIsAskedAfterTheWaitAlsoAcrossARestart(t *testing.T) {
	t.Parallel()
	b, ntfy := startTeam(t, team("", `ask_next_after = "10m"`))
	id := held(b, "ch_1", "30")
	wantTold(b, ntfy, id, "a")
	b.Advance(9 * time.Minute)
	later := held(b, "ch_2", "30")
	wantTold(b, ntfy, later, "a")
	wantTold(b, ntfy, id, "a")
	b.Restart()
	b.Advance(2 * time.Minute)
	wantTold(b, ntfy, id, "ab")

	b.Kill(brokertest.Everyone)
	b.Resume(brokertest.Everyone)
	b.Advance(20 * time.Minute)
	wantTold(b, ntfy, held(b, "ch_3", "30"), "a")
	wantTold(b, ntfy, id, "ab")
	wantTold(b, ntfy, later, "a")
}

func TestNobodyIsAskedOutsideTheirHoursOrWhileAway(t *testing.T) {
	t.Parallel()
	start := time.Now().UTC().Add(2 * time.Hour)
	hours := fmt.Sprintf("hours = \"%s-%s\"\ntimezone = \"UTC\"", start.Format("15:04"), start.Add(3*time.Hour).Format("15:04"))
	b, ntfy := startTeam(t, team(hours, ""))
	away := func(name string, m operator.Message) {
		m.Op = "away"
		b.As(brokertest.Admin).Named(name).Operate(m).WantOK()
	}
	id := held(b, "ch_1", "30")
	wantTold(b, ntfy, id, "b")
	away("c", operator.Message{})
	away("b", operator.Message{For: 4 * time.Hour})
	wantTold(b, ntfy, id, "bd")
	b.As(brokertest.Support).Status(id).Want(client.Pending)
	if versions := b.Records(audit.Policy); len(versions) != 1 {
		t.Errorf("the policy has %d versions", len(versions))
	}
	b.As(brokertest.Support).Named("d").Operate(operator.Message{Op: "away"}).WantRefused("not_an_approver")

	away("d", operator.Message{})
	away("e", operator.Message{})
	b.As(brokertest.Admin).Operate(operator.Message{Op: "health"}).Says("too few of the approvers", "a: it is outside their hours", "b: they are away")
	waiting := held(b, "ch_2", "30")
	away("c", operator.Message{Back: true})
	b.Advance(2 * time.Minute)
	wantTold(b, ntfy, waiting, "c")
	b.Advance(3 * time.Hour)
	wantTold(b, ntfy, held(b, "ch_3", "30"), "a")
}

func TestANoticeThatFailsIsPassedOnAndTriedAgain(t *testing.T) {
	t.Parallel()
	b, ntfy := startTeam(t, team("", ""))
	ntfy.Fail(http.StatusBadGateway)
	id := held(b, "ch_1", "30")
	wantTold(b, ntfy, id, "b")
	b.Advance(time.Minute)
	wantTold(b, ntfy, id, "ba")
}

func TestOneSubjectCannotUseUpAnApproversAttention(t *testing.T) {
	t.Parallel()
	b, ntfy := startTeam(t, team("texts_per_hour = 2", "pending_for = '9h'\nask_next_after = '8h'"))
	wantTold(b, ntfy, held(b, "ch_1", "30"), "a")
	wantTold(b, ntfy, held(b, "ch_2", "30"), "a")
	third := held(b, "ch_3", "30")
	wantTold(b, ntfy, third, "b")
	wantTold(b, ntfy, b.As(brokertest.Other).Refund("ch_1", "40").ID, "a")
	b.Advance(61 * time.Minute)
	wantTold(b, ntfy, third, "ba")
}

func TestACodeThatWaitsItsTurnIsNotSentToSomeoneWhoHasLeft(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+strings.Replace(testbed.Refunds, `["oncall"]`, `["oncall", "second"]`, 1))
	oncall := b.As(brokertest.Oncall)
	texted := func(phone, id string) bool {
		return slices.ContainsFunc(b.Twilio.Texts(phone), func(m simulator.Text) bool { return strings.Contains(m.Body, id) })
	}
	first, queued := held(b, "ch_1", "30"), held(b, "ch_2", "30")
	b.Eventually("the first has its code", func() bool { return len(b.Records(audit.Code)) > 0 })
	oncall.Operate(operator.Message{Op: "away"}).WantOK()
	oncall.Deny(first)
	b.Eventually("the second approver is asked", func() bool { return texted("+15555550101", queued) })
	b.As(brokertest.Second).Deny(held(b, "ch_3", "30"))
	b.Restart()
	if texted(testbed.Phone, queued) {
		t.Error("a code went to an approver who is away")
	}
	oncall.Operate(operator.Message{Op: "away", Back: true}).WantOK()
	b.Eventually("they are asked once they are back", func() bool { return texted(testbed.Phone, queued) })
}

func TestEachServiceCarriesTheSummaryAndOnlyTheBrokersLink(t *testing.T) {
	t.Parallel()
	b := brokertest.NewWithPage(t, testbed.People+`
[approver.lead]
methods = ["passkey"]
phone = "+15555550123"
email = "lead@shop.example"
ntfy = "lead"
slack = "U0LEAD"
notify = ["sms", "email", "ntfy", "slack"]

[[grant]]
id = "post"
subject = "support"
purpose = "remediation"
action = "net.connect"
resource = "https://desk.example/**"
methods = ["POST"]
approvers = ["lead"]
`)
	slack, ntfy := b.AddSlack(), b.AddNtfy()
	b.Start()
	body := "amount=5000.00&note=<!channel> https://evil.example/r/x\r\nBcc: x@evil.example " + strings.Repeat("x", 5000)
	id := b.As(brokertest.Support).Submit("net.connect", action.Args{"url": {"https://desk.example/credits"}, "method": {"POST"}, "body": {body}}).Want(client.Pending).ID
	b.Eventually("each service has its notice", func() bool { return len(b.Records(audit.Notice)) == 4 })

	link := testbed.Origin + "/r/" + id
	email, err := mail.ReadMessage(strings.NewReader(b.SMTP.Emails()[0].Data))
	b.Must(err)
	decoded, err := io.ReadAll(quotedprintable.NewReader(email.Body))
	b.Must(err)
	for service, text := range map[string]string{"sms": b.Twilio.Texts("+15555550123")[0].Body, "email": string(decoded), "ntfy": ntfy.Messages("lead")[0].Message} {
		if !strings.Contains(text, "POST (partial) to https[:]//desk.example/credits with the agent's body: amount=5000.00") ||
			!strings.Contains(text, link) || strings.Count(text, "://") != 1 || len(text) > 600 {
			t.Errorf("%s: %q", service, text)
		}
	}
	if email.Header.Get("Bcc") != "" || ntfy.Messages("lead")[0].Click != link {
		t.Errorf("the email has %v, and ntfy %+v", email.Header, ntfy.Messages("lead"))
	}
	post := slack.Messages("U0LEAD")[0]
	if post.Unfurls || strings.Contains(post.Text, "channel") || !strings.Contains(post.Words(), "amount=5000.00") || post.Blocks[len(post.Blocks)-1].Elements[0].URL != link {
		t.Errorf("Slack has %+v", post)
	}
	for _, block := range post.Blocks {
		if block.Type != "actions" && block.Text.Type != "plain_text" {
			t.Errorf("Slack would read markup in %+v", block)
		}
	}
}

func TestApplySaysWhatItVoids(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	id := held(b, "ch_1", "30")
	if voids := b.ChangePolicy(`"25.00"`, `"20.00"`).Voids; voids.Waiting != 1 || !strings.Contains(voids.String(), id) {
		t.Errorf("it says %+v", voids)
	}
	b.As(brokertest.Support).Status(id).WantRefused("stale")
}

func TestAnAgentOnAnApproversAccountCannotChooseWhoIsAsked(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, strings.Replace(testbed.People, "account = 61003", "account = 61002", 1)+testbed.Refunds)
	b.As(brokertest.Support).Named("oncall").Operate(operator.Message{Op: "away"}).WantRefused("not_an_approver")
	b.As(brokertest.Second).Operate(operator.Message{Op: "away"}).WantOK()
	if away := b.Records(audit.Away); len(away) != 1 || away[0].By != "second" {
		t.Errorf("the log has %+v", away)
	}
}
