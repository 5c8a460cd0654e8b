package e2e

import (
	"strconv"
	"testing"
	"time"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

func TestHundredParallelRequestsMoveExactlyTheBudget(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+`per_day = "10.00"`)
	exits := tallyAtOnce(100, func(i int) testbed.Result { return b.Refund("ch_1", "2", "--key", strconv.Itoa(i)) })
	wantRefunded(b, "", 1000)
	if claims, denials := len(b.Records(audit.Claim)), len(b.Records(audit.Deny)); exits[0] != 5 || exits[4] != 95 || claims != 5 || denials != 95 {
		t.Fatalf("exits %v, %d claims and %d denials logged", exits, claims, denials)
	}
	b.Export()
}

func TestPastUnattendedPerDaySmallRefundsNeedAPerson(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+`unattended_per_day = 25.5`)
	b.Approve(b.Refund("ch_1", "100").Want(5).ID).Want(0)
	b.Refund("ch_1", "25").Want(0)
	b.Refund("ch_1", "0.50").Want(0)
	held := b.Refund("ch_1", "0.01").Want(5).ID
	wantRefunded(b, "", 12550)
	b.Approve(held).Want(0)
	wantRefunded(b, "", 12551)
}

func TestNoApprovalLiftsMaxAmountOrPerDay(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+"max_amount = 200\nper_day = 300")
	b.Refund("ch_1", "200.01").Want(4, "over_max_amount")
	first, second := b.Refund("ch_1", "200").Want(5).ID, b.Refund("ch_2", "100.01").Want(5).ID
	b.Approve(first).Want(0)
	b.Approve(second).Want(4, "over_budget")
	wantRefunded(b, "", 20000)
	b.Approve(b.Refund("ch_2", "100").Want(5).ID).Want(0)
	wantRefunded(b, "", 30000)
}

func TestBudgetRollsOverADayAndRenamingRefillsNothing(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+`per_day = 10`)
	b.Refund("ch_1", "6").Want(0)
	restartLater(b, 23*time.Hour)
	b.Refund("ch_1", "4").Want(0)
	b.Edit(b.Policy, `id = "refunds"`, `id = "renamed"`)
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0, "version 2")
	b.Refund("ch_2", "0.01").Want(4, "over_budget")
	restartLater(b, 2*time.Hour)
	b.Refund("ch_2", "6.01").Want(4, "over_budget")
	b.Refund("ch_2", "6").Want(0)
	wantRefunded(b, "", 1600)
}

func TestExpiredGrantAllowsNothingEvenWithACode(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+"not_after = "+time.Now().UTC().Add(5*time.Minute).Format(time.RFC3339))
	b.Refund("ch_1", "1").Want(0)
	id := b.Refund("ch_1", "30").Want(5).ID
	code := b.CodeFor(id, "oncall")
	restartLater(b, 6*time.Minute)
	offerCode(b, id, code).Want(4, "expired")
	b.Refund("ch_1", "2").Want(4, "grant_expired")
	wantRefunded(b, "", 100)
}
