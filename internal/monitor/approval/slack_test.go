package approval_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
	"countersign/test/brokertest"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// In this policy lead's buttons only deny and stop, chat's approve too, and outsider approves nothing of support's.
var inSlack = testbed.People + `
[approver.lead]
methods = ["passkey"]
slack = "U0LEAD"

[approver.chat]
methods = ["slack"]
slack = "U0CHAT"

[approver.outsider]
methods = ["slack"]
slack = "U0OUTSIDER"
` + strings.Replace(testbed.Refunds, `["oncall"]`, `["lead", "chat"]`, 1) + "ask_next_after = \"0s\"\n"

type workspace struct {
	*brokertest.Broker
	slack *simulator.Slack
}

func startSlack(t *testing.T) workspace {
	w := workspace{Broker: brokertest.NewWithPage(t, inSlack)}
	w.slack = w.AddSlack()
	w.Start()
	w.Eventually("the broker listens to Slack", func() bool { return w.slack.Sockets() > 0 })
	return w
}

// click presses a button, and checks what the user is then told.
func (w workspace) click(team, user, button, id, want string) {
	w.T.Helper()
	replies := func() []simulator.SlackMessage {
		return slices.DeleteFunc(w.slack.Messages(user), func(m simulator.SlackMessage) bool { return !m.Ephemeral })
	}
	before := len(replies())
	w.Must(w.slack.Click(team, user, button, id))
	w.Eventually("the click is answered", func() bool { return len(replies()) > before })
	if got := replies()[before].Words(); !strings.Contains(got, want) {
		w.T.Fatalf("%s's %s: want %q in %q", user, button, want, got)
	}
}

// wantPost waits until a user's message about a request holds a text, and returns its words.
func (w workspace) wantPost(user, id, text string) (words string) {
	w.T.Helper()
	w.Eventually(user+"'s message says "+text, func() bool {
		return slices.ContainsFunc(w.slack.Messages(user), func(m simulator.SlackMessage) bool {
			words = m.Words()
			return !m.Ephemeral && strings.Contains(m.Text, id) && strings.Contains(words, text)
		})
	})
	return words
}

func TestSlackApprovesOnlyWhereThePolicyListsIt(t *testing.T) {
	t.Parallel()
	w := startSlack(t)
	id := held(w.Broker, "ch_1", "30")
	if words := w.wantPost("U0LEAD", id, "[Deny]"); strings.Contains(words, "Approve here") {
		t.Errorf("lead is offered a button that cannot work: %s", words)
	}
	w.wantPost("U0CHAT", id, "[Approve here (weaker")
	w.click(simulator.SlackTeam, "U0LEAD", "approve", id, "does not let lead approve")
	w.click("T0ELSEWHERE", "U0CHAT", "approve", id, "does not name you")
	w.click(simulator.SlackTeam, "U0STRANGER", "approve", id, "does not name you")
	w.click(simulator.SlackTeam, "U0OUTSIDER", "deny", id, "does not name you")
	w.WantRefunded(0)

	w.click(simulator.SlackTeam, "U0CHAT", "approve", id, "weaker")
	w.As(brokertest.Support).Wait(id).Want(client.Done)
	w.click(simulator.SlackTeam, "U0CHAT", "approve", id, "already")
	w.WantRefunded(3000)
	if words := w.wantPost("U0LEAD", id, "Approved: chat by slack (weaker: no second factor). Done"); strings.Contains(words, "[") {
		t.Errorf("the message keeps its buttons: %s", words)
	}
	if votes := w.Records(audit.Approve); len(votes) != 1 || votes[0].Method != "slack" {
		t.Errorf("the log has %+v", votes)
	}
}

func TestSlacksButtonsDenyAndStopAndItsMessagesFollowTheRequest(t *testing.T) {
	t.Parallel()
	w := startSlack(t)
	posted := func(charge string) string {
		id := held(w.Broker, charge, "30")
		w.wantPost("U0LEAD", id, "refund 30.00 USD")
		return id
	}
	expired := posted("ch_1")
	w.Advance(2 * time.Hour)
	w.wantPost("U0LEAD", expired, "Ended (expired)")
	w.click(simulator.SlackTeam, "U0CHAT", "approve", expired, "has ended")

	denied, stopped := posted("ch_2"), posted("ch_3")
	w.slack.Disconnect()
	w.Eventually("the broker connects again", func() bool { return w.slack.Sockets() > 0 })
	w.click(simulator.SlackTeam, "U0LEAD", "deny", denied, "is denied")
	w.As(brokertest.Support).Status(denied).WantRefused("denied_by_approver")
	w.wantPost("U0LEAD", denied, "Denied")

	w.click(simulator.SlackTeam, "U0STRANGER", "stop", stopped, "does not name you")
	w.Refund("ch_1", "1").Want(client.Done)
	w.click(simulator.SlackTeam, "U0LEAD", "stop", stopped, "every agent is stopped")
	w.Refund("ch_1", "2").WantRefused("killed")
	w.wantPost("U0LEAD", stopped, "Ended (killed)")
	w.WantRefunded(100)
}

func TestAnApproversAccountCannotStandInForSlack(t *testing.T) {
	t.Parallel()
	b := brokertest.New(t, testbed.PeopleWithKey("[approver.oncall]", "methods = [\"slack\", \"code\"]\nslack = \"U0ONCALL\"")+testbed.Refunds)
	b.AddSlack()
	b.Start()
	id, oncall := held(b, "ch_1", "30"), b.As(brokertest.Oncall)
	oncall.Operate(operator.Message{Op: "approve", ID: id, Method: policy.Slack}).WantRefused("invalid")
	b.WantRefunded(0)
	oncall.SendCode(id).WantOK()
	oncall.Approve(id).Want(client.Done)
}

func TestAMessageThatCanApproveShowsWhatTheTerminalWould(t *testing.T) {
	t.Parallel()
	inRuns := strings.Replace(inSlack, `purpose = "remediation"`, "", 1)
	w := workspace{Broker: brokertest.NewWithPage(t, inRuns)}
	w.slack = w.AddSlack()
	w.Start()
	var run operator.Run
	start := operator.Message{Op: "run.start", Run: &operator.Run{Subject: "support", Purpose: "remediation", Task: "Refund 30.00 of ch_1"}}
	w.Must(json.Unmarshal(w.As(brokertest.Admin).Operate(start).JSON, &run))
	args := action.Args{"charge": {"ch_1"}, "amount": {"30.00"}, "currency": {"USD"}}
	id := w.As(brokertest.Support).Send(wire.AgentSocket, client.Message{Op: "submit", Run: run.Token, Action: "stripe.refund", Args: args}).Want(client.Pending).ID
	for _, f := range w.As(brokertest.Admin).Show(id).Preview {
		if f.Label != "Budget left" {
			w.wantPost("U0CHAT", id, f.Label+": "+f.Value)
		}
	}
	w.wantPost("U0CHAT", id, "Task: Refund 30.00 of ch_1")
}
