package e2e

import (
	"testing"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

func TestApproversAccountEngagesTheSwitchAndCannotClearIt(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+testbed.OthersRefunds)
	b.Run(testbed.Stranger, "kill", "--by", "oncall").Want(4, "NOTHING IS STOPPED")
	b.Run(testbed.Agent2, "kill", "--by", "oncall").Want(4, "NOTHING IS STOPPED")
	b.Run(testbed.Operator, "kill", "--by", "second").Want(4, "NOTHING IS STOPPED")
	held := b.Refund("ch_1", "100").Want(5).ID
	code := b.CodeFor(held, "oncall")

	b.Run(testbed.Operator, "kill", "--by", "oncall", "--subject", "support").Want(0)
	b.Refund("ch_1", "1").Want(3)
	enterCode(b, "oncall", held, code).Want(3)
	refundAs(b, testbed.Agent2, "ch_1", "2").Want(0)
	b.Run(testbed.Operator, "kill", "--by", "oncall").Want(0)
	b.Run(testbed.Operator, "kill", "resume", "--by", "oncall").Want(4)
	b.Run(testbed.Operator, "kill", "status").Want(0, "all subjects, by oncall")
	refundAs(b, testbed.Agent2, "ch_1", "3").Want(3)
	wantRefunded(b, "", 200)
	if kills := b.Records(audit.Kill, audit.Resume); len(kills) != 2 || kills[1].By != "oncall" || *kills[1].UID != uint32(testbed.Operator) {
		t.Fatalf("the log has %+v", kills)
	}
	b.Run(testbed.Admin, "kill", "resume", "--by", "admin").Want(0)
	refundAs(b, testbed.Agent2, "ch_1", "3").Want(0)
	b.Refund("ch_1", "1").Want(3)
	wantRefunded(b, "", 500)
}
