package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

// bedWithLongCodes has codes of ten digits, which match nothing by chance.
func bedWithLongCodes(t *testing.T, policy string, o simulator.VerifyOptions) *testbed.Bed {
	t.Helper()
	b := testbed.New(t, policy)
	o.CodeLength = 10
	b.Twilio.Configure(o)
	b.Start()
	return b
}

const noOnesCode = "0000000000"

func offerCode(b *testbed.Bed, id, code string) testbed.Result {
	return enterCode(b, "oncall", id, code)
}

func wantCodesSent(b *testbed.Bed, n int) {
	b.T.Helper()
	if sent, live := len(b.Twilio.Codes(testbed.Phone)), len(b.Twilio.Pending(testbed.Phone)); sent != n || live > 1 {
		b.T.Fatalf("%d codes sent and %d live, want %d sent", sent, live, n)
	}
}

func TestCodesGoOutOldestFirstEachAfterItsDescription(t *testing.T) {
	t.Parallel()
	b := bedWithLongCodes(t, testbed.People+testbed.Refunds, simulator.VerifyOptions{})
	var ids []string
	for i := range 3 {
		ids = append(ids, b.Refund("ch_1", fmt.Sprint(30+i), "--reason", "trust me").Want(5).ID)
	}
	for i, id := range ids {
		code := b.CodeFor(id, "oncall")
		wantCodesSent(b, i+1)
		text := b.Twilio.Texts(testbed.Phone)[2*i].Body
		if !strings.Contains(text, id) || !strings.Contains(text, fmt.Sprint(30+i, ".00")) || !strings.Contains(text, "ch_1") || strings.Contains(text, "trust me") {
			t.Fatalf("the text for %s: %s", id, text)
		}
		offerCode(b, id, code).Want(0)
		offerCode(b, id, code).Want(4, "not_pending")
	}
	wantRefunded(b, "", 9300)
}

func TestLapsedCodeGivesTheNextRequestItsTurn(t *testing.T) {
	t.Parallel()
	for name, lapse := range map[string]func(*testbed.Bed){
		"by the broker's clock": func(b *testbed.Bed) { restartLater(b, 11*time.Minute) },
		"at the provider":       func(b *testbed.Bed) { b.Twilio.Advance(11 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := bedWithLongCodes(t, testbed.People+testbed.Refunds, simulator.VerifyOptions{})
			first, second := b.Refund("ch_1", "30").Want(5).ID, b.Refund("ch_2", "40").Want(5).ID
			old := b.CodeFor(first, "oncall")
			lapse(b)
			offerCode(b, first, old).Want(4)
			b.Approve(second).Want(0)
			wantRefunded(b, "", 4000)
			wantCodesSent(b, 2)
			b.Run(testbed.Operator, "approve", "send", first).Want(0)
			b.Approve(first).Want(0)
			wantRefunded(b, "", 7000)
		})
	}
}

func TestSendJumpsTheQueueWithANewCode(t *testing.T) {
	t.Parallel()
	b := bedWithLongCodes(t, testbed.People+testbed.Refunds, simulator.VerifyOptions{})
	first, second := b.Refund("ch_1", "30").Want(5).ID, b.Refund("ch_2", "40").Want(5).ID
	old := b.CodeFor(first, "oncall")
	b.Run(testbed.Operator, "approve", "send", second).Want(0)
	wantCodesSent(b, 2)
	offerCode(b, first, old).Want(4, "no_code")
	offerCode(b, second, old).Want(4, "wrong_code")
	b.Approve(second).Want(0)
	wantRefunded(b, "", 4000)
	b.Approve(first).Want(0)
	wantRefunded(b, "", 7000)
}

func TestWrongCodeLeavesTheRequestPendingAndCountsTries(t *testing.T) {
	t.Parallel()
	for wrong, exit := range map[int]int{4: 0, 5: 4} {
		b := bedWithLongCodes(t, testbed.People+testbed.Refunds, simulator.VerifyOptions{})
		id := b.Refund("ch_1", "30").Want(5).ID
		code := b.CodeFor(id, "oncall")
		for i := range wrong {
			offerCode(b, id, noOnesCode).Want(4, "wrong_code", fmt.Sprintf(`"tries_left":%d`, 4-i))
			if i == 1 { // A crash gives no try back, and loses neither the request nor its code.
				b.Stop(syscall.SIGKILL)
				b.Start()
			}
		}
		b.Request("status", id).Want(5)
		offerCode(b, id, code).Want(exit)
		wantRefunded(b, "", int64(5-wrong)*3000)
		if got := b.Twilio.Checks(); got != 5 {
			t.Fatalf("%d checks reached Twilio", got)
		}
	}
}

func TestApproverIsTiedToAccountAndGrant(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "30").Want(5).ID
	code := b.CodeFor(id, "oncall")
	for as, names := range map[testbed.Account][]string{
		testbed.Operator2: {"oncall", "second"}, testbed.Operator: {"second", "nobody"}, testbed.Admin: {"oncall"}, testbed.Broker: {"oncall"},
	} {
		for _, name := range names {
			b.Run(as, "approve", code, "--approved-by", name, "--id", id, "--json").Want(4, "not_an_approver")
			b.Run(as, "approve", "deny", id, "--denied-by", name, "--json").Want(4, "not_an_approver")
		}
	}
	b.Run(testbed.Operator2, "approve", "list", "--json").Want(0, `"pending":[]`)
	b.Run(testbed.Operator, "approve", code, "--approved-by", "oncall").Want(2, "--id")
	if got := b.Twilio.Checks(); got != 0 {
		t.Fatalf("%d checks reached Twilio", got)
	}
	offerCode(b, id, code).Want(0)
	wantRefunded(b, "", 3000)
}

func TestCodeForOneRequestNeverApprovesAnother(t *testing.T) {
	t.Parallel()
	brief := strings.NewReplacer(`"refunds"`, `"brief"`, "ch_*", "ch_1").Replace(testbed.Refunds) + `pending_for = "5m"` + "\n"
	for reason, end := range map[string]func(*testbed.Bed, string){
		"canceled": func(b *testbed.Bed, id string) { b.Request("cancel", id) },
		"expired":  func(b *testbed.Bed, _ string) { restartLater(b, 6*time.Minute) },
		"denied_by_approver": func(b *testbed.Bed, id string) {
			b.Run(testbed.Operator, "approve", "deny", id, "--denied-by", "oncall").Want(0)
		},
	} {
		for _, revives := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, provider revives the code %t", reason, revives), func(t *testing.T) {
				t.Parallel()
				b := bedWithLongCodes(t, testbed.People+brief+testbed.Refunds, simulator.VerifyOptions{ReuseSIDAfterCancel: revives})
				first, second := b.Refund("ch_1", "30").Want(5).ID, b.Refund("ch_2", "40").Want(5).ID
				old := b.CodeFor(first, "oncall")
				offerCode(b, second, old).Want(4, "no_code")
				end(b, first)
				b.Request("wait", first).Want(4, reason)
				b.Eventually("the second has its turn", func() bool {
					return !strings.Contains(b.Run(testbed.Operator, "approve", "show", second, "--json").Stdout, `"queued"`)
				})
				offerCode(b, first, old).Want(4, reason)
				offerCode(b, second, old).Want(4)
				wantRefunded(b, "", 0)
				if revives {
					restartLater(b, 11*time.Minute)
				}
				b.Approve(second).Want(0)
				wantRefunded(b, "", 4000)
			})
		}
	}
}

func TestTenParallelApprovalsMakeOneRefund(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "30").Want(5).ID
	code := b.CodeFor(id, "oncall")
	exits := tallyAtOnce(10, func(int) testbed.Result { return offerCode(b, id, code) })
	if posts := b.Stripe.Calls("POST", "/v1/refunds"); exits[0] != 1 || exits[4] != 9 || posts != 1 {
		t.Fatalf("exits %v, and %d refunds sent", exits, posts)
	}
	wantRefunded(b, "", 3000)
}

func TestNoCodeAppearsInAnyFileOrLog(t *testing.T) {
	t.Parallel()
	const mistyped = "7391826450"
	b := bedWithLongCodes(t, testbed.People+testbed.Refunds, simulator.VerifyOptions{})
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
