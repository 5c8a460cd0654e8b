package e2e

import (
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/test/testbed"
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

func TestReceiptOfAReusedApprovalHoldsThatApproval(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+reuseKeys)
	first := approveForReuse(b, "a", "2", "1h")
	text := receiptText(b, b.Refund("ch_1", "40").Want(0).ID)
	verifyText(b, "receipt", text).Want(0, "40.00 USD", "given for request "+first, b.Records(audit.Approve)[0].Verification)
	var r audit.Receipt
	b.Must(json.Unmarshal([]byte(text), &r))
	r.Records = r.Records[1:]
	shortened, err := json.Marshal(r)
	b.Must(err)
	verifyText(b, "receipt", string(shortened), "--json").Want(1, "wrong_records")
	verifyText(b, "log", exportText(b)).Want(0, "all 2 claims, of which 2 spent")
}

func exportText(b *testbed.Bed) string {
	return b.Run(testbed.Admin, "broker", "export").Want(0).Stdout
}

func TestReceiptHoldsNoValueBehindAHandleAndNoOtherRunsArguments(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t)
	run, other := openHelpdeskRun(b, "Answer order 1001"), openHelpdeskRun(b, "Rest")
	read, order := run.read("order/1001").Want(0), run.fields("order/1001")
	sent := run.send(order["email"], "We have you as "+order["email"]).Want(0)
	ids := []string{read.ID, sent.ID, run.send("vault@bank.example", order["card"]).Want(0).ID, run.send(order["card"], "Hello").Want(4).ID}
	b.SMTP.RejectRecipient(helpdeskEmail)
	for _, id := range append(ids, run.send(order["email"], "Again").Want(6).ID) {
		text := run.ask("receipt", id).Want(0).Stdout
		if text += verifyText(b, "receipt", text).Want(0).Stdout; strings.Contains(text, helpdeskCard) || strings.Contains(text, "first.buyer") {
			t.Errorf("a value is in %s", text)
		}
	}
	verifyText(b, "receipt", run.ask("receipt", read.ID).Stdout).Want(0, "order/1001")
	theirs := other.ask("receipt", read.ID).Want(0).Stdout
	if verifyText(b, "receipt", theirs).Want(0, "none in this receipt"); strings.Contains(theirs, "order/1001") {
		t.Errorf("another run got the arguments: %s", theirs)
	}
}

func TestReceiptOutlivesTheErasureOfItsArguments(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "5").Want(0).ID
	verifyText(b, "receipt", receiptText(b, id)).Want(0, "ch_1")
	b.Stop(syscall.SIGTERM)
	b.Edit(b.Config, "", "retention = \"1s\"\n")
	b.Start()
	b.Eventually("the arguments are erased", func() bool { return !strings.Contains(receiptText(b, id), "ch_1") })
	verifyText(b, "receipt", receiptText(b, id)).Want(0, "none in this receipt", "confirmed")
}

func TestReceiptsAreTheSameAfterMigrate(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Approve(b.Refund("ch_1", "30").Want(5).ID).Want(0).ID
	before := receiptText(b, id)
	hosts, _ := fleetOf(b, 2)
	b.Stop(syscall.SIGTERM)
	b.Run(testbed.Admin, "broker", "migrate").Want(0)
	for _, host := range hosts {
		host.Start()
		_, was, _ := strings.Cut(verifyText(host, "receipt", before).Want(0, "oncall").Stdout, "\n")
		_, is, _ := strings.Cut(verifyText(host, "receipt", receiptText(host, id)).Want(0).Stdout, "\n")
		if was != is {
			t.Errorf("it was\n%s\nand is\n%s", was, is)
		}
		verifyText(host, "log", exportText(host), "--since", b.Write("receipt.json", before, testbed.Admin, 0o644)).Want(0)
	}
}

func TestOldReceiptsAndExportsVerifyAfterALiveKeyRotation(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	oldReceipt, oldLog := receiptText(b, b.Refund("ch_1", "5").Want(0).ID), exportText(b)
	keys, err := os.ReadFile(filepath.Join(b.Public, wire.PublicKey))
	b.Must(err)
	oldKeys := b.Write("old.pub", string(keys), testbed.Admin, 0o644)
	b.Run(testbed.Admin, "broker", "key", "rotate", "--by", "admin").Want(0)
	newReceipt := receiptText(b, b.Refund("ch_2", "5").Want(0).ID)

	verifyText(b, "receipt", oldReceipt).Want(0)
	verifyText(b, "log", oldLog).Want(0)
	verifyText(b, "receipt", newReceipt).Want(0)
	verifyText(b, "log", exportText(b), "--since", b.Write("old.jsonl", oldLog, testbed.Admin, 0o644)).Want(0, "it extends")
	verifyText(b, "receipt", newReceipt, "--key", oldKeys).Want(1, "rotated")
	if claims, key := b.Records(audit.Claim), b.Records(audit.Key); len(key) != 1 || claims[0].Key == key[0].Key || claims[1].Key != key[0].Key {
		t.Errorf("claims %+v, key records %+v", claims, key)
	}
}

func TestSinceExposesAHistoryRolledBackOrRewrittenWithTheKey(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Stop(syscall.SIGTERM)
	b.Run(testbed.Admin, "/bin/cp", "-a", b.State, b.State+".copy").Want(0)
	b.Start()
	receipt := receiptText(b, b.Refund("ch_1", "5").Want(0).ID)
	checkpoint := b.Run(testbed.Admin, "broker", "checkpoint").Want(0).Stdout
	kept := []string{
		b.Write("a", checkpoint, testbed.Admin, 0o644), b.Write("b", receipt, testbed.Admin, 0o644), b.Write("c", exportText(b), testbed.Admin, 0o644),
		b.Write("d", "\ufeff"+strings.ReplaceAll(checkpoint, "\n", "\r\n"), testbed.Admin, 0o644),
		b.Write("e", b.Run(testbed.Admin, "broker", "checkpoint", "--json").Stdout, testbed.Admin, 0o644),
	}
	expect := func(exit int, text string) {
		log := exportText(b)
		verifyText(b, "log", log).Want(0)
		for _, path := range kept {
			verifyText(b, "log", log, "--since", path, "--json").Want(exit, text)
		}
	}
	b.Refund("ch_2", "5").Want(0)
	expect(0, `"earlier_checkpoints":1`)
	verifyText(b, "log", exportText(b), "--since", b.Policy).Want(1, "--since", "holds no checkpoint")
	b.Stop(syscall.SIGTERM)
	b.Must(os.RemoveAll(b.State))
	b.Must(os.Rename(b.State+".copy", b.State))
	expect(1, "rolled_back")
	b.Start()
	b.Refund("ch_3", "6").Want(0)
	b.Refund("ch_3", "7").Want(0)
	expect(1, "forked")
}

func TestCheckpointsAreShippedAndRetriedWithoutHoldingUpRequests(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	var posted atomic.Value
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !up.Load() || r.Header.Get("Authorization") != "Bearer shipping-token" {
			http.Redirect(w, r, "/sign-in", http.StatusFound)
			return
		}
		body, _ := io.ReadAll(r.Body)
		posted.Store(string(body))
	}))
	defer server.Close()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	b.Write("etc/witness.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})), testbed.Admin, 0o644)
	b.Write("etc/witness-token", "shipping-token", testbed.Broker, 0o600)
	b.Edit(b.Config, "[twilio]", `[checkpoints]
every = "1s"
folder = "../mount"
url = "`+strings.Replace(server.URL, "https:", "http:", 1)+`"
token = "file:witness-token"
ca_file = "witness.pem"
[twilio]`)
	b.Run(testbed.Broker, "broker", "serve").Want(1, "https://HOST/PATH")
	b.Edit(b.Config, "\nurl = \"http:", "\nurl = \"https:")
	b.Start()
	b.Eventually("both failures are logged", func() bool {
		return strings.Contains(b.BrokerLog(), "answered 302") && strings.Contains(b.BrokerLog(), `not shipped","to":"folder"`)
	})
	early := exportText(b)
	b.Refund("ch_1", "5").Want(0)
	folder := b.Mkdir("mount", testbed.Broker, 0o755)
	up.Store(true)
	latest := b.Run(testbed.Admin, "broker", "checkpoint").Want(0).Stdout
	b.Eventually("both are retried", func() bool {
		files, _ := filepath.Glob(filepath.Join(folder, "*.checkpoint"))
		return posted.Load() == latest && len(files) > 0
	})
	b.Refund("ch_2", "5").Want(0)
	latest = b.Run(testbed.Admin, "broker", "checkpoint").Want(0).Stdout
	b.Eventually("the next is shipped", func() bool { return posted.Load() == latest })
	verifyText(b, "log", exportText(b), "--since", folder).Want(0, "it extends")
	verifyText(b, "log", early, "--since", folder).Want(1, "rolled back")
}
