package approval_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

const reuseKeys = "reusable_uses = 5\nreusable_for = \"2h\"\n"

// askForReuse waits for a request's plain code, and asks for a reusable one in its place.
func askForReuse(b *brokertest.Broker, id string, uses int, span time.Duration) brokertest.Reply {
	b.T.Helper()
	b.As(brokertest.Oncall).Code(id)
	return b.As(brokertest.Oncall).SendReusableCode(id, uses, span)
}

// approveForReuse has 50.00 of ch_1 refunded under a reusable approval.
func approveForReuse(b *brokertest.Broker, key string, uses int, span time.Duration) string {
	b.T.Helper()
	id := b.As(brokertest.Support).WithKey(key).Refund("ch_1", "50").Want(client.Pending).ID
	askForReuse(b, id, uses, span).WantOK()
	return b.As(brokertest.Oncall).Approve(id).Want(client.Done).ID
}

func TestReusableApprovalCoversOnlyItsScope(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds+reuseKeys+testbed.OthersRefunds+reuseKeys+testbed.MoneyGrant("stripe.transfer", "USD", `approvers = ["oncall"]`))
	b.Stripe.AddAccount("acct_1")
	id := b.Refund("ch_1", "50").Want(client.Pending).ID
	plain := b.As(brokertest.Oncall).Code(id)
	askForReuse(b, id, 3, time.Hour).WantOK()
	if texts := b.Twilio.Messages(testbed.Phone); !strings.Contains(texts[len(texts)-1].Body, "up to 3 uses within 1h") {
		t.Fatalf("the phone has %+v", texts)
	}
	b.As(brokertest.Oncall).Enter(id, plain).WantRefused("wrong_code")
	b.As(brokertest.Oncall).Approve(id).Want(client.Done)
	if s := b.As(brokertest.Oncall).Queue().Reusables; len(s) != 1 || s[0].ID != id || s[0].UsesLeft != 2 || s[0].By != "oncall" {
		t.Fatalf("listed: %+v", s)
	}
	b.Refund("ch_1", "50.01").Want(client.Pending)
	b.Refund("ch_2", "50").Want(client.Pending)
	b.As(brokertest.Other).Refund("ch_1", "50").Want(client.Pending)
	b.As(brokertest.Support).Transfer("acct_1", "50").Want(client.Pending)
	b.WantRefunded(5000)

	b.Restart()
	b.Refund("ch_1", "1").Want(client.Done) // It needs no approval, so it spends no use.
	brokertest.AtOnce(6, func(i int) brokertest.Reply {
		return b.As(brokertest.Support).WithKey(strconv.Itoa(i)).Refund("pi_1", "50")
	})
	b.WantRefunded(15100)
	spent := 0
	for _, r := range b.Records(audit.Claim) {
		if r.Approval == id {
			spent++
		}
	}
	if spent != 3 || len(b.As(brokertest.Oncall).Queue().Reusables) != 0 {
		t.Fatalf("%d claims name the approval, and %v is left", spent, b.As(brokertest.Oncall).Queue().Reusables)
	}
}

func TestReusableApprovalEnds(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*brokertest.Broker, string){
		"revoked": func(b *brokertest.Broker, id string) {
			b.As(brokertest.Support).Named("oncall").Revoke(id).WantRefused("not_an_approver")
			b.As(brokertest.Oncall).Revoke(id).WantOK()
		},
		"killed": func(b *brokertest.Broker, _ string) {
			b.Kill(brokertest.Everyone)
			b.Resume(brokertest.Everyone)
		},
		"new policy": func(b *brokertest.Broker, _ string) {
			b.ChangePolicy(`"25.00"`, `"24.00"`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := brokertest.Start(t, testbed.People+testbed.Refunds+reuseKeys)
			id := approveForReuse(b, "a", 5, time.Hour)
			b.Refund("ch_1", "40").Want(client.Done)
			end(b, id)
			b.Refund("ch_1", "41").Want(client.Pending)
			b.WantRefunded(9000)
			if len(b.As(brokertest.Oncall).Queue().Reusables) != 0 || len(b.Records(audit.Revoke)) != 1 {
				t.Fatalf("listed %+v, logged %+v", b.As(brokertest.Oncall).Queue().Reusables, b.Records(audit.Revoke))
			}
		})
	}
}

func TestReusableApprovalLiftsNoBudgetAndRunsOut(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds+reuseKeys+"per_day = \"140.00\"\n")
	approveForReuse(b, "a", 5, time.Hour)
	b.Advance(time.Hour + time.Second)
	approveForReuse(b, "b", 5, time.Hour)
	b.Refund("ch_1", "40.01").WantRefused("over_budget")
	b.Refund("ch_1", "40").Want(client.Done)
	b.WantRefunded(14000)
}

func TestReuseIsRefusedBeyondWhatTheGrantAllows(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.TwoApproverRefunds+reuseKeys+"quorum_above = \"100.00\"\n"+testbed.OthersRefunds)
	refused := func(id string, uses int, span time.Duration) {
		t.Helper()
		askForReuse(b, id, uses, span).WantRefused("not_reusable")
		b.As(brokertest.Oncall).Deny(id).WantOK()
	}
	tooMany := b.Refund("ch_1", "50").ID
	askForReuse(b, tooMany, 6, time.Hour).WantRefused("not_reusable").Says("uses within 2h\"")
	refused(tooMany, 6, time.Hour)
	refused(b.Refund("ch_1", "50").ID, 5, 2*time.Hour+time.Second)
	refused(b.Refund("ch_1", "101").ID, 2, time.Hour)
	refused(b.As(brokertest.Other).Refund("ch_1", "50").ID, 2, time.Hour)

	// A phone that cannot be told the terms gets no such code, and can still approve once.
	id := b.Refund("ch_1", "50").Want(client.Pending).ID
	b.As(brokertest.Oncall).Code(id)
	b.As(brokertest.Second).Code(id)
	b.Twilio.Arm(simulator.Fault{Kind: simulator.Refuse, Path: "/Messages.json", Status: 400, Code: "21614", Times: -1})
	askForReuse(b, id, 5, 2*time.Hour).WantRefused("undeliverable")
	if state := b.As(brokertest.Oncall).State(id); state != "lapsed" {
		t.Fatalf("the approver is %s", state)
	}
	b.As(brokertest.Oncall).SendCode(id).WantOK()
	b.As(brokertest.Oncall).Approve(id).Want(client.Done)
	b.Refund("ch_1", "49").Want(client.Pending)
	b.WantRefunded(5000)
}
