package e2e

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"countersign/internal/testbed"
	"countersign/internal/wire"
	"countersign/pkg/audit"
)

// verifyText has a stranger verify a log or a receipt with the broker's present keys.
func verifyText(b *testbed.Bed, kind, text string, more ...string) testbed.Result {
	cmd := b.Command(testbed.Stranger, "verify", append([]string{kind, "-", "--key", filepath.Join(b.Public, wire.PublicKey)}, more...)...)
	cmd.Stdin = strings.NewReader(text)
	return b.Finish(cmd)
}

func receiptText(b *testbed.Bed, id string) string {
	b.T.Helper()
	return b.Run(testbed.Agent, "request", "receipt", id).Want(0).Stdout
}

func TestReceiptProvesWhoApprovedWhatAndNamesNoRule(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+strings.Replace(testbed.Refunds, `"refunds"`, `"hidden-rule"`, 1))
	id := b.Refund("ch_1", "30", "--reason", "private words").Want(5).ID
	b.Request("receipt", id).Want(1, "not_finished")
	b.Approve(id).Want(0)
	text, vote, outcome := receiptText(b, id), b.Records(audit.Approve)[0], b.Records(audit.Outcome)[0]
	verifyText(b, "receipt", text).Want(0, id, "30.00 USD", "ch_1", vote.Fingerprint, "version 1",
		"oncall, through verification "+vote.Verification, "done", "confirmed, "+outcome.Ref, "yes: a simulator")
	if strings.Contains(text, "hidden-rule") || strings.Contains(text, "private words") || strings.Contains(text, testbed.Phone) {
		t.Errorf("the receipt tells too much: %s", text)
	}
	var reordered map[string]any
	b.Must(json.Unmarshal([]byte(text), &reordered))
	indented, err := json.MarshalIndent(reordered, "", "\t")
	b.Must(err)
	verifyText(b, "receipt", "\ufeff"+strings.ReplaceAll(string(indented), "\n", "\r\n"), "--json").Want(0, `"status":"done"`)
	verifyText(b, "receipt", strings.ReplaceAll(text, ":3000", ":9000"), "--json").Want(1, "not_included")
	verifyText(testbed.Start(t, testbed.People), "receipt", text, "--json").Want(1, "foreign_checkpoint")

	b.Run(testbed.Agent2, "request", "receipt", id, "--json").Want(1, "not_found")
	b.Run(testbed.Stranger, "request", "receipt", id, "--json").Want(4, "unknown_account")
	denied := b.Request("fs.read", "--path", "a").Want(4).ID
	verifyText(b, "receipt", receiptText(b, denied)).Want(0, "denied, reason no_grant", "nobody")
}
