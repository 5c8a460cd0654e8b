package e2e

import (
	"strings"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

var twoApproverRefunds = strings.Replace(testbed.Refunds, `["oncall"]`, `["oncall", "second"]`, 1)

func enterCode(b *testbed.Bed, approver, id, code string) testbed.Result {
	as := testbed.Operator
	if approver == "second" {
		as = testbed.Operator2
	}
	return b.Run(as, "approve", code, "--approved-by", approver, "--id", id, "--json")
}

func TestQuorumNeedsDistinctApproversWithDistinctPhones(t *testing.T) {
	t.Parallel()
	const alias = "[approver.alias]\naccount = 61003\nphone = \"+1 555 555 0100\"\n"
	b := testbed.Start(t, testbed.People+alias+strings.Replace(twoApproverRefunds, `"second"`, `"second", "alias"`, 1)+"quorum = 2\n")
	id := b.Refund("ch_1", "100").Want(5).ID
	first, second := b.CodeFor(id, "oncall"), b.CodeFor(id, "second")
	enterCode(b, "oncall", id, first).Want(5)
	enterCode(b, "oncall", id, first).Want(4, "already_approved")
	enterCode(b, "alias", id, first).Want(4, "already_approved")
	b.Run(testbed.Operator, "approve", "send", id, "--to", "alias", "--json").Want(4, "already_approved")
	b.Run(testbed.Operator, "approve", second, "--approved-by", "second", "--id", id, "--json").Want(4, "not_an_approver")
	wantRefunded(b, "", 0)
	enterCode(b, "second", id, second).Want(0)
	wantRefunded(b, "", 10000)
	if votes := b.Records(audit.Approve); len(votes) != 2 || votes[0].By != "oncall" || votes[1].By != "second" {
		t.Fatalf("votes: %+v", votes)
	}
	b.Edit(b.Policy, `"second", `, "")
	applyAsAdmin(b).Want(1, "distinct phones")
}

func TestOneDenialEndsAQuorum(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+twoApproverRefunds+"quorum = 2\n")
	id := b.Refund("ch_1", "100").Want(5).ID
	code := b.CodeFor(id, "second")
	b.Approve(id).Want(5)
	b.Run(testbed.Operator2, "approve", "deny", id, "--denied-by", "second").Want(0)
	enterCode(b, "second", id, code).Want(4)
	b.Request("status", id).Want(4, "denied_by_approver")
	b.Eventually("the code is canceled", func() bool { return len(b.Twilio.Pending(testbed.Phone2)) == 0 })
	wantRefunded(b, "", 0)
}

func TestQuorumAppliesOnlyAboveItsAmount(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+twoApproverRefunds+"quorum_above = \"100.00\"\n")
	b.Approve(b.Refund("ch_1", "100.00").Want(5).ID).Want(0)
	id := b.Refund("ch_1", "100.01").Want(5).ID
	b.Approve(id).Want(5)
	wantRefunded(b, "", 10000)
	enterCode(b, "second", id, b.CodeFor(id, "second")).Want(0)
	wantRefunded(b, "", 20001)
}
