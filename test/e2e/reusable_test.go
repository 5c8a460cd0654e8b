package e2e

import (
	"strings"
	"testing"
	"time"

	"countersign/internal/request/operator"
	"countersign/pkg/audit"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

const reuseKeys = "reusable_uses = 5\nreusable_for = \"2h\"\n"

func askForReuse(b *testbed.Bed, id, uses, span string) testbed.Result {
	b.CodeFor(id, "oncall")
	return b.Run(testbed.Operator, "approve", "send", id, "--uses", uses, "--for", span, "--json")
}

// approveForReuse has 50.00 of ch_1 refunded under a reusable approval.
func approveForReuse(b *testbed.Bed, key, uses, span string) string {
	b.T.Helper()
	id := b.Refund("ch_1", "50", "--key", key).Want(5).ID
	askForReuse(b, id, uses, span).Want(0)
	return b.Approve(id).Want(0).ID
}

func scopesInForce(b *testbed.Bed) []operator.Reusable {
	var q operator.Queue
	b.Run(testbed.Operator, "approve", "list", "--json").Want(0).Decode(&q)
	return q.Reusables
}

func TestReusableApprovalCoversOnlyItsScope(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+reuseKeys+othersRefunds+reuseKeys+moneyGrant("stripe.transfer", "USD", `approvers = ["oncall"]`))
	b.Stripe.AddAccount("acct_1")
	id := b.Refund("ch_1", "50").Want(5).ID
	plain := b.CodeFor(id, "oncall")
	askForReuse(b, id, "3", "1h").Want(0)
	if texts := b.Twilio.Messages(testbed.Phone); !strings.Contains(texts[len(texts)-1].Body, "up to 3 uses within 1h") {
		t.Fatalf("the phone has %+v", texts)
	}
	enterCode(b, "oncall", id, plain).Want(4, "wrong_code")
	b.Approve(id).Want(0)
	if s := scopesInForce(b); len(s) != 1 || s[0].ID != id || s[0].UsesLeft != 2 || s[0].By != "oncall" {
		t.Fatalf("listed: %+v", s)
	}
	b.Refund("ch_1", "50.01").Want(5)
	b.Refund("ch_2", "50").Want(5)
	refundAs(b, testbed.Agent2, "ch_1", "50").Want(5)
	b.Request("stripe.transfer", "--destination", "acct_1", "--amount", "50", "--currency", "USD").Want(5)
	wantRefunded(b, "", 5000)

	crashAndRestart(b)
	b.Refund("ch_1", "1").Want(0) // It needs no approval, so it spends no use.
	answers := make(chan testbed.Result)
	for _, key := range strings.Fields("a b c d e f") {
		go func() { answers <- b.Refund("pi_1", "50", "--key", key) }()
	}
	for range 6 {
		<-answers
	}
	wantRefunded(b, "", 15100)
	spent := 0
	for _, r := range b.Records(audit.Claim) {
		if r.Approval == id {
			spent++
		}
	}
	if spent != 3 || len(scopesInForce(b)) != 0 {
		t.Fatalf("%d claims name the approval, and %v is left", spent, scopesInForce(b))
	}
}

func TestReusableApprovalEnds(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testbed.Bed, string){
		"revoked": func(b *testbed.Bed, id string) {
			b.Run(testbed.Agent, "approve", "revoke", id, "--by", "oncall").Want(4)
			b.Run(testbed.Operator, "approve", "revoke", id, "--by", "oncall").Want(0)
		},
		"killed": func(b *testbed.Bed, _ string) {
			b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
			b.Run(testbed.Admin, "kill", "resume", "--by", "admin").Want(0)
		},
		"new policy": func(b *testbed.Bed, _ string) {
			b.Edit(b.Policy, `"25.00"`, `"24.00"`)
			applyAsAdmin(b).Want(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := testbed.Start(t, testbed.People+testbed.Refunds+reuseKeys)
			id := approveForReuse(b, "a", "5", "1h")
			b.Refund("ch_1", "40").Want(0)
			end(b, id)
			b.Refund("ch_1", "41").Want(5)
			wantRefunded(b, "", 9000)
			if len(scopesInForce(b)) != 0 || len(b.Records(audit.Revoke)) != 1 {
				t.Fatalf("listed %+v, logged %+v", scopesInForce(b), b.Records(audit.Revoke))
			}
		})
	}
}

func TestReusableApprovalLiftsNoBudgetAndRunsOut(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+reuseKeys+"per_day = \"140.00\"\n")
	approveForReuse(b, "a", "5", "1s")
	over := time.Now().Add(time.Second)
	b.Eventually("its time is up", func() bool { return time.Now().After(over) })
	approveForReuse(b, "b", "5", "1h")
	b.Refund("ch_1", "40.01").Want(4, "over_budget")
	b.Refund("ch_1", "40").Want(0)
	wantRefunded(b, "", 14000)
}

func TestReuseIsRefusedBeyondWhatTheGrantAllows(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+twoApproverRefunds+reuseKeys+"quorum_above = \"100.00\"\n"+othersRefunds)
	refused := func(id, uses, span string) {
		t.Helper()
		askForReuse(b, id, uses, span).Want(4, "not_reusable")
		b.Run(testbed.Operator, "approve", "deny", id, "--denied-by", "oncall").Want(0)
	}
	tooMany := b.Refund("ch_1", "50").ID
	askForReuse(b, tooMany, "6", "1h").Want(4, "uses within 2h\"")
	refused(tooMany, "6", "1h")
	refused(b.Refund("ch_1", "50").ID, "5", "2h1s")
	refused(b.Refund("ch_1", "101").ID, "2", "1h")
	refused(refundAs(b, testbed.Agent2, "ch_1", "50").ID, "2", "1h")

	// A phone that cannot be told the terms gets no such code, and can still approve once.
	id := b.Refund("ch_1", "50").Want(5).ID
	b.CodeFor(id, "oncall")
	b.CodeFor(id, "second")
	b.Twilio.Arm(simulator.Fault{Kind: simulator.Refuse, Path: "/Messages.json", Status: 400, Code: "21614", Times: -1})
	askForReuse(b, id, "5", "2h").Want(4, "undeliverable")
	b.Run(testbed.Operator, "approve", "show", id, "--json").Want(0, `"state":"lapsed"`)
	b.Run(testbed.Operator, "approve", "send", id).Want(0)
	b.Approve(id).Want(0)
	b.Refund("ch_1", "49").Want(5)
	wantRefunded(b, "", 5000)
}
