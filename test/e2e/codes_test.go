package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func enterCode(b *testbed.Bed, approver, id, code string) testbed.Result {
	as := testbed.Operator
	if approver == "second" {
		as = testbed.Operator2
	}
	return b.Run(as, "approve", code, "--approved-by", approver, "--id", id, "--json")
}

func offerCode(b *testbed.Bed, id, code string) testbed.Result {
	return enterCode(b, "oncall", id, code)
}

func awaitCodeRecord(b *testbed.Bed, id, reason string) {
	b.T.Helper()
	b.Eventually("the log says "+reason, func() bool {
		return slices.ContainsFunc(b.Records(audit.Code), func(r audit.Record) bool { return r.Request == id && r.Reason == reason })
	})
}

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

func TestCrashGivesBackNoTryTextOrUse(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.PeopleWithKey("[approver.oncall]", "texts_per_hour = 3")+testbed.Refunds+reuseKeys)
	approveForReuse(b, "a", "3", "1h") // It takes two texts, and the first use.
	b.Refund("ch_1", "40").Want(0)
	id := b.Refund("ch_2", "30").Want(5).ID
	code := b.CodeFor(id, "oncall")
	offerCode(b, id, "0000").Want(4, "wrong_code", `"tries_left":4`)

	crashAndRestart(b)
	offerCode(b, id, "0000").Want(4, "wrong_code", `"tries_left":3`)
	b.Run(testbed.Operator, "approve", "send", id, "--json").Want(4, "too_many_texts")
	offerCode(b, id, code).Want(0)
	b.Refund("ch_1", "41").Want(0)
	b.Refund("ch_1", "42").Want(5)
	wantRefunded(b, "", 5000+4000+3000+4100)
}

func TestNoCodeAppearsInAnyFileOrLog(t *testing.T) {
	t.Parallel()
	const mistyped = "7391826450"
	b := testbed.New(t, testbed.People+testbed.Refunds)
	b.Twilio.Configure(simulator.VerifyOptions{CodeLength: 10}) // Ten digits match nothing by chance.
	b.Start()
	id := b.Refund("ch_1", "30").Want(5).ID
	said := offerCode(b, id, b.CodeFor(id, "oncall")[:9]).Want(4).Stdout + offerCode(b, id, mistyped).Want(4).Stdout
	b.Twilio.Arm(simulator.Fault{Kind: simulator.DropReply, Path: "/VerificationCheck"})
	said += b.Approve(id).Want(4, "provider_lost").Stdout
	said += b.Run(testbed.Operator, "approve", "send", id).Want(0).Stdout
	said += b.Run(testbed.Agent, "approve", b.CodeFor(id, "oncall"), "--approved-by", "oncall", "--id", id).Want(4).Stderr
	said += b.Approve(id).Want(0).Stdout
	b.Write("said", said, testbed.Admin, 0o600)
	b.Export()
	b.Stop(syscall.SIGKILL) // It leaves the write-ahead log as it is.

	codes, withID := regexp.MustCompile(strings.Join(append(b.Twilio.Codes(testbed.Phone), mistyped), "|")), 0
	b.Must(filepath.WalkDir(b.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		if codes.Match(data) {
			t.Errorf("%s holds a code", path)
		}
		if strings.Contains(string(data), id) {
			withID++
		}
		return err
	}))
	if withID < 4 {
		t.Fatalf("the same search finds the request's id in only %d files", withID)
	}
}
