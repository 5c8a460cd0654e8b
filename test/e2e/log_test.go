package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/test/testbed"
)

// bedWithAStory has logged a refund, an approval, a denial and a kill.
func bedWithAStory(t *testing.T) (b *testbed.Bed, log string) {
	t.Helper()
	b = testbed.Start(t, testbed.People+testbed.Refunds)
	b.Refund("ch_1", "5", "--reason", "private words").Want(0)
	b.Approve(b.Refund("ch_1", "30").Want(5).ID).Want(0)
	refundAs(b, testbed.Stranger, "ch_1", "1").Want(4)
	b.Run(testbed.Admin, "kill", "--by", "admin", "--reason", "private words").Want(0)
	data, err := os.ReadFile(b.Export())
	b.Must(err)
	return b, string(data)
}

func TestVerifyNamesTheFirstEditedRemovedReorderedOrCutRecord(t *testing.T) {
	t.Parallel()
	b, log := bedWithAStory(t)
	lines := slices.Collect(strings.Lines(log))
	for i, line := range lines[:len(lines)-1] {
		before, after := strings.Join(lines[:i], ""), strings.Join(lines[i+1:], "")
		for name, damaged := range map[string]string{
			"edited":    before + strings.Replace(line, `"time":"2`, `"time":"1`, 1) + after,
			"removed":   before + after,
			"reordered": before + lines[i+1] + line + strings.Join(lines[i+2:], ""),
			"cut":       before,
			"torn":      before + line[:len(line)/2],
			"shortened": before + lines[len(lines)-1],
		} {
			path := b.Write(name, damaged, testbed.Admin, 0o644)
			b.Run(testbed.Stranger, "verify", "log", path, "--key", filepath.Join(b.Public, wire.PublicKey)).Want(1, fmt.Sprintf("record %d (", i+1))
		}
	}
	other := testbed.Start(t, testbed.People)
	b.Run(testbed.Stranger, "verify", "log", other.Export(), "--key", filepath.Join(b.Public, wire.PublicKey)).Want(1, "does not verify")
}

func TestLogHoldsEveryDecisionMarkedSimulatedAndNoFreeText(t *testing.T) {
	t.Parallel()
	b, log := bedWithAStory(t)
	var types []audit.Type
	for _, r := range b.Records() {
		if types = append(types, r.Type); !r.Simulated {
			t.Errorf("record %d is not marked simulated", r.Seq)
		}
	}
	want := []audit.Type{audit.Policy, audit.Claim, audit.Outcome, audit.Hold, audit.Code, audit.Approve, audit.Claim, audit.Outcome, audit.Deny, audit.Kill}
	if !slices.Equal(types, want) {
		t.Errorf("got records %v, want %v", types, want)
	}
	if strings.Contains(log+b.BrokerLog(), "private words") {
		t.Error("free text is quoted")
	}
}

func TestEditInTheLedgerShowsInTheExport(t *testing.T) {
	t.Parallel()
	b, _ := bedWithAStory(t)
	alterStoppedLedger(b, `UPDATE log SET record = replace(record, '"amount":500', '"amount":100')`)
	path := b.Write("log.jsonl", b.Run(testbed.Admin, "broker", "export").Want(0).Stdout, testbed.Admin, 0o644)
	b.Run(testbed.Stranger, "verify", "log", path, "--key", filepath.Join(b.Public, wire.PublicKey)).Want(1, "record 2 (")
}
