package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"countersign/test/testbed"
)

func TestReportDrawsBudgetsOnlyFromThePolicyThatTheLogRecords(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+`per_day = "50.00"`)
	b.Refund("ch_1", "12.50").Want(0)
	held := b.Refund("ch_2", "30").Want(5).ID
	b.Approve(held).Want(0)
	b.Refund("ch_3", "20").Want(4, "over_budget")
	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	log, key := b.Export(), filepath.Join(b.Public, "broker.pub")
	report := func() testbed.Result {
		return b.Run(testbed.Admin, "verify", "report", log, "--key", key, "--policy", b.Policy)
	}
	report().Want(0, "The log verifies", "Simulated", "Peak <bdi>42.50 USD", "Budget <bdi>50.00 USD", "policy version 1", "Approved: 1", "over_budget", "<bdi>admin")
	b.Edit(b.Policy, `"50.00"`, `"5000.00"`)
	if page := report().Want(1, "not one that this log records").Stdout; strings.Contains(page, "5000.00") {
		t.Fatal("the page shows a budget that was never in force")
	}
	b.Run(testbed.Stranger, "verify", "log", log, "--key", key, "--list", "--format", "csv", "--type", "claim").
		Want(0, ",claim,"+held+",support,stripe.refund,30.00,USD,running,approved,", "listed: 2")
}
