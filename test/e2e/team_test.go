//go:build linux

package e2e

import (
	"slices"
	"strings"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestConfinedWorkersCarryEachNoticeAndSlacksButtons(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+`
[approver.lead]
methods = ["slack"]
phone = "+15555550123"
email = "lead@shop.example"
ntfy = "lead"
slack = "U0LEAD"
notify = ["sms", "email", "ntfy", "slack"]
`+strings.Replace(testbed.Refunds, `["oncall"]`, `["lead"]`, 1))
	b.AddGateway(testbed.Origin)
	slack, ntfy := b.AddSlack(), b.AddNtfy()
	b.Start()
	b.Eventually("the broker listens to Slack", func() bool { return slack.Sockets() > 0 })
	says := func(id, text string) {
		t.Helper()
		b.Eventually("Slack's message says "+text, func() bool {
			return slices.ContainsFunc(slack.Messages("U0LEAD"), func(m simulator.SlackMessage) bool {
				return strings.Contains(m.Text, id) && strings.Contains(m.Words(), text)
			})
		})
	}
	click := func(button, charge, outcome string) (id string) {
		t.Helper()
		id = b.Refund(charge, "30").Want(5).ID
		says(id, "[Deny]")
		b.Eventually("the other services have it", func() bool {
			has := func(text string) bool {
				return strings.Contains(strings.ReplaceAll(text, "=\n", ""), testbed.Origin+"/r/"+id)
			}
			return slices.ContainsFunc(b.Twilio.Texts("+15555550123"), func(m simulator.Text) bool { return has(m.Body) }) &&
				slices.ContainsFunc(b.SMTP.Emails(), func(m simulator.Email) bool { return has(m.Data) }) &&
				slices.ContainsFunc(ntfy.Messages("lead"), func(m simulator.NtfyMessage) bool { return has(m.Message) })
		})
		b.Must(slack.Click(simulator.SlackTeam, "U0LEAD", button, id))
		says(id, outcome)
		return id
	}
	b.Request("wait", click("approve", "ch_1", "weaker: no second factor). Done")).Want(0)
	b.Request("wait", click("deny", "ch_2", "Denied")).Want(4)
	b.Request("wait", click("stop", "ch_3", "Ended (killed)")).Want(3)
	wantRefunded(b, "", 3000)
}

func TestATeamAnswersFromTerminals(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.PeopleWithKey("[approver.oncall]", `methods = ["terminal"]`)+
		strings.Replace(testbed.Refunds, `["oncall"]`, `["oncall", "second"]`, 1))
	b.Start()
	oncall := func(args ...string) testbed.Result { return b.Run(testbed.Operator, "approve", args...) }
	first := b.Refund("ch_1", "30").Want(5).ID
	oncall("show", first).Want(0, "not asked yet", "weaker")
	oncall("away", "--by", "oncall", "--for", "1h").Want(0, "is away until")
	b.CodeFor(first, "second")
	oncall("--approved-by", "oncall", "--id", first).Want(0)
	oncall("away", "--by", "oncall", "--back").Want(0, "is back")

	voided := b.Refund("ch_2", "31").Want(5).ID
	b.Edit(b.Policy, `"25.00"`, `"20.00"`)
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0, "this voids 1 waiting request ("+voided)

	approved, denied := b.Refund("ch_2", "32").Want(5).ID, b.Refund("ch_3", "33").Want(5).ID
	watch := openApproverTerminal(b, "watch", "--approved-by", "oncall")
	watch.Answer("2 waiting", "deny "+denied+" only the mug\r")
	b.Request("wait", denied).Want(4, "they wrote: only the mug")
	watch.Answer("1 waiting", "approve "+approved+"\r")
	b.Request("wait", approved).Want(0)
	watch.Answer("0 waiting", "stop\r")
	watch.Answer("every agent is stopped", "")
	b.Refund("ch_1", "1").Want(3)
	wantRefunded(b, "", 6200)
	if votes := b.Records(audit.Approve); len(votes) != 2 || votes[0].Method != "terminal" || votes[1].Method != "terminal" {
		t.Errorf("the log has %+v", votes)
	}
}
