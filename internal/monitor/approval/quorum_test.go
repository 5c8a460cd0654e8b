package approval_test

import (
	"os"
	"strings"
	"testing"

	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/testbed"
)

func TestApproverIsTiedToAccountAndGrant(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "30").Want(client.Pending).ID
	code := b.As(brokertest.Oncall).Code(id)
	brokersOwn := brokertest.Role{Account: testbed.Account(os.Geteuid())}
	for _, impostor := range []brokertest.Peer{
		b.As(brokertest.Second).Named("oncall"), b.As(brokertest.Second), b.As(brokertest.Oncall).Named("second"), b.As(brokertest.Oncall).Named("nobody"),
		b.As(brokertest.Admin).Named("oncall"), b.As(brokersOwn).Named("oncall"), b.As(brokertest.Support).Named("oncall"),
	} {
		impostor.Enter(id, code).WantRefused("not_an_approver")
		impostor.Deny(id).WantRefused("not_an_approver")
	}
	if pending := b.As(brokertest.Second).Queue().Pending; len(pending) != 0 {
		t.Fatalf("another approver sees %+v", pending)
	}
	if got := b.Twilio.Checks(); got != 0 {
		t.Fatalf("%d checks reached Twilio", got)
	}
	b.As(brokertest.Oncall).Enter(id, code).Want(client.Done)
	b.WantRefunded(3000)
}

func TestQuorumNeedsDistinctApproversWithDistinctPhones(t *testing.T) {
	t.Parallel()
	const alias = "[approver.alias]\naccount = 61003\nphone = \"+1 555 555 0100\"\n"
	b := brokertest.Start(t, testbed.People+alias+strings.Replace(testbed.TwoApproverRefunds, `"second"`, `"second", "alias"`, 1)+"quorum = 2\n")
	id := b.Refund("ch_1", "100").Want(client.Pending).ID
	first, second := b.As(brokertest.Oncall).Code(id), b.As(brokertest.Second).Code(id)
	b.As(brokertest.Oncall).Enter(id, first).Want(client.Pending)
	b.As(brokertest.Oncall).Enter(id, first).WantRefused("already_approved")
	b.As(brokertest.Oncall).Named("alias").Enter(id, first).WantRefused("already_approved")
	b.As(brokertest.Oncall).Named("alias").SendCode(id).WantRefused("already_approved")
	b.As(brokertest.Oncall).Named("second").Enter(id, second).WantRefused("not_an_approver")
	b.WantRefunded(0)
	b.As(brokertest.Second).Enter(id, second).Want(client.Done)
	b.WantRefunded(10000)
	if votes := b.Records(audit.Approve); len(votes) != 2 || votes[0].By != "oncall" || votes[1].By != "second" {
		t.Fatalf("votes: %+v", votes)
	}
	b.Edit(b.Policy, `"second", `, "")
	if _, err := b.Apply(); err == nil || !strings.Contains(err.Error(), "distinct phones") {
		t.Fatalf("a quorum of two on one phone: %v", err)
	}
}

func TestOneDenialEndsAQuorum(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.TwoApproverRefunds+"quorum = 2\n")
	id := b.Refund("ch_1", "100").Want(client.Pending).ID
	code := b.As(brokertest.Second).Code(id)
	b.As(brokertest.Oncall).Approve(id).Want(client.Pending)
	b.As(brokertest.Second).Deny(id).WantOK()
	b.As(brokertest.Second).Enter(id, code).WantRefused("denied_by_approver")
	b.As(brokertest.Support).Status(id).WantRefused("denied_by_approver")
	b.Eventually("the code is canceled", func() bool { return len(b.Twilio.Pending(testbed.Phone2)) == 0 })
	b.WantRefunded(0)
}

func TestQuorumAppliesOnlyAboveItsAmount(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.TwoApproverRefunds+"quorum_above = \"100.00\"\n")
	b.As(brokertest.Oncall).Approve(b.Refund("ch_1", "100.00").Want(client.Pending).ID).Want(client.Done)
	id := b.Refund("ch_1", "100.01").Want(client.Pending).ID
	b.As(brokertest.Oncall).Approve(id).Want(client.Pending)
	b.WantRefunded(10000)
	b.As(brokertest.Second).Enter(id, b.As(brokertest.Second).Code(id)).Want(client.Done)
	b.WantRefunded(20001)
}
