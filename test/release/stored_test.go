package release

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"countersign/internal/request/operator"
	"countersign/pkg/client"
	"countersign/test/testbed"
)

func TestRelease1LedgerOpensWholeAndCarriesOn(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		in := Open(t, database)
		in.TakeHome()
		in.Start()
		wantWhole(in, database)
		carryOn(in)
		wantLogExtended(in, database)
	})
}

func TestRelease1LedgerMovesToPostgreSQLAndCarriesOn(t *testing.T) {
	in := Open(t, SQLite)
	in.TakeHome()
	url, err := in.Postgres().Database()
	in.Must(err)
	in.UseDatabase(url)
	in.Run(testbed.Admin, "broker", "migrate").Want(0)
	in.Start()
	wantWhole(in, SQLite)
	wantPoisonWithheld(in)
	carryOn(in)
	wantLogExtended(in, SQLite)
}

func TestRelease1BackupRestores(t *testing.T) {
	in := Open(t, SQLite)
	in.TakeHome()
	for _, name := range []string{"ledger.db", "signing.key"} {
		in.Must(os.Remove(filepath.Join(in.State, name)))
	}
	backup := in.Write("backup", Read(t, SQLite, "backup"), testbed.Admin, 0o600)
	in.Run(testbed.Admin, "broker", "restore", backup, "--by", "admin").Want(0)
	in.Start()
	wantOldAnswers(in, SQLite)
	wantPoisonWithheld(in)
	wantLogExtended(in, SQLite)

	// As after any restore, nothing is pending and nothing runs until someone resumes.
	in.Request("status", in.Requests["pending"]).Want(3)
	in.Request("fs.read", "--path", "status.txt").Want(3)
	in.Run(testbed.Admin, "kill", "resume", "--by", "admin").Want(0)
	in.Request("fs.read", "--path", "status.txt").Want(0, "all is well")
	wantRefunded(in, "", 7700)
}

func TestRelease1LogAndReceiptsVerify(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		b := testbed.New(t, "")
		key := b.Write("broker.pub", Read(t, database, "broker.pub"), testbed.Admin, 0o644)
		for name, command := range map[string]string{"log.jsonl": "log", "receipts/refund.json": "receipt", "receipts/reusable.json": "receipt"} {
			path := b.Write(name, Read(t, database, name), testbed.Admin, 0o644)
			b.Run(testbed.Stranger, "verify", command, path, "--key", key).Want(0)
			b.Edit(path, "remediation", "remediatiom")
			b.Run(testbed.Stranger, "verify", command, path, "--key", key).Want(1)
		}
	})
}

// wantWhole checks what the ledger held, before anyone adds to it. It was stored from the database named.
func wantWhole(in *Installation, stored string) {
	in.T.Helper()
	wantLogExtended(in, stored)
	wantOldAnswers(in, stored)
	if shown := in.Run(testbed.Admin, "broker", "policy", "show").Want(0).Stdout; !strings.Contains(shown, Read(in.T, "policy.toml")) {
		in.T.Fatalf("the active policy is:\n%s", shown)
	}
	in.Run(testbed.Admin, "broker", "secret", "list").Want(0, "stripe", "token")

	var pending []string
	for _, item := range queue(in).Pending {
		pending = append(pending, item.ID)
	}
	want := []string{in.Requests["pending"], in.Requests["pending_in_run"], in.Requests["bulky_pending"]}
	if !slices.Equal(pending, want) {
		in.T.Fatalf("pending are %q, want %q", pending, want)
	}
	in.Run(testbed.Operator, "approve", "show", in.Requests["pending"]).Want(0, "60.00", "ch_3", "arrived broken")

	receipt := in.Write("receipt.json", in.Request("receipt", in.Requests["reusable"]).Want(0).Stdout, testbed.Admin, 0o644)
	key := in.Write("release1.pub", Read(in.T, stored, "broker.pub"), testbed.Admin, 0o644)
	in.Run(testbed.Stranger, "verify", "receipt", receipt, "--key", key).Want(0, "oncall", "50.00")

	verified := 0
	for _, id := range in.Requests {
		if r := in.Request("receipt", id); r.Exit == 0 { // Others have not ended, or are a run's.
			in.Run(testbed.Stranger, "verify", "receipt", in.Write("receipt.json", r.Stdout, testbed.Admin, 0o644), "--key", key).Want(0)
			verified++
		}
	}
	if verified < 5 {
		in.T.Fatalf("only %d of %d requests have a receipt", verified, len(in.Requests))
	}
}

// wantLogExtended checks that the export verifies, and starts with release 1's records byte for byte.
func wantLogExtended(in *Installation, stored string) {
	in.T.Helper()
	path := in.Export()
	now, err := os.ReadFile(path)
	in.Must(err)
	old := Read(in.T, stored, "log.jsonl")
	if want := recordLines(old); want == "" || !strings.HasPrefix(recordLines(string(now)), want) {
		in.T.Fatalf("the export does not start with release 1's records:\n%.3000s", now)
	}
	since := in.Write("release1.jsonl", old, testbed.Admin, 0o644)
	in.Run(testbed.Stranger, "verify", "log", path, "--key", filepath.Join(in.Public, "broker.pub"), "--since", since).Want(0)
}

// recordLines leaves out an export's checkpoints, which depend on where it ends.
func recordLines(export string) string {
	var records strings.Builder
	for line := range strings.Lines(export) {
		var entry struct{ Record json.RawMessage }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Record != nil {
			records.WriteString(line)
		}
	}
	return records.String()
}

// wantOldAnswers checks that finished requests are answered as release 1 answered them, but for the wording.
func wantOldAnswers(in *Installation, stored string) {
	in.T.Helper()
	for _, name := range []string{"refund", "reusable", "denied", "tool", "bulky_result"} {
		var old, now map[string]any
		in.Must(json.Unmarshal([]byte(Read(in.T, stored, "answers", name+".json")), &old))
		in.Request("status", in.Requests[name]).Decode(&now)
		delete(old, "message")
		for field, want := range old {
			if !reflect.DeepEqual(now[field], want) {
				in.T.Fatalf("%s: %s is %.300v, and was %.300v", name, field, now[field], want)
			}
		}
	}
}

func carryOn(in *Installation) {
	in.T.Helper()
	settleUnknowns(in)
	approvePendings(in)
	spendReusableApproval(in)
	useUpBudget(in)
	continueRun(in)
	awaitFiring(in)
	if runtime.GOARCH == "amd64" { // The pin binds a program for that processor.
		in.Request("tool.call", "--resource", "tiny/token").Want(0, "my token is [secret token]")
	}
}

func settleUnknowns(in *Installation) {
	in.T.Helper()
	in.Eventually("the lost refund is found", func() bool {
		return in.Request("status", in.Requests["unknown_refund"]).Effect == client.Confirmed
	})
	if again := in.Refund("ch_1", "20.00", "--key", "ticket-1").Want(0); again.ID != in.Requests["refund"] {
		in.T.Fatalf("an old key made the new request %s", again.ID)
	}
	if sent := in.Stripe.Calls("POST", "/v1/refunds"); sent != 0 {
		in.T.Fatalf("%d refunds were sent again", sent)
	}
	in.Request("status", in.Requests["unknown_tool"]).Want(7)
	in.Run(testbed.Operator, "approve", "settle", in.Requests["unknown_tool"], "--by", "oncall", "--outcome", "failed")
	in.Request("status", in.Requests["unknown_tool"]).Want(6, "settled")
}

func approvePendings(in *Installation) {
	in.T.Helper()
	// This is the code that release 1 sent, and Stripe's key comes from release 1's vault.
	in.Run(testbed.Operator, "approve", in.Verification.Code, "--approved-by", "oncall", "--id", in.Requests["pending"]).Want(0)
	wantRefunded(in, "ch_3", 6000)

	// The pending has drawn 30.00 of the order's 40.00.
	in.InRun("stripe.refund", "--charge", "ch_4", "--amount", "10.01", "--currency", "USD").Want(4, "untrusted_argument")
	in.Approve(in.Requests["pending_in_run"]).Want(0)
	wantRefunded(in, "ch_4", 3000)

	in.Approve(in.Requests["bulky_pending"]).Want(0)
	written, err := os.ReadFile(filepath.Join(Home, "workspace", "copy.txt"))
	in.Must(err)
	if string(written) != Bulky {
		in.T.Fatalf("the file has %d bytes, want %d", len(written), len(Bulky))
	}
}

func spendReusableApproval(in *Installation) {
	in.T.Helper()
	if left := queue(in).Reusables; len(left) != 1 || left[0].UsesLeft != 2 {
		in.T.Fatalf("the reusable approvals are %+v", left)
	}
	in.Refund("ch_2", "50.00", "--key", "second").Want(0)
	in.Refund("ch_2", "50.00", "--key", "third").Want(0)
	wantRefunded(in, "ch_2", 15000)
	if left := queue(in).Reusables; len(left) != 0 {
		in.T.Fatalf("the reusable approvals are %+v", left)
	}
}

// useUpBudget finds 13.00 left of the day's 250.00: release 1 spent 77.00, and the test 160.00.
func useUpBudget(in *Installation) {
	in.T.Helper()
	in.Refund("ch_1", "13.01").Want(4, "over_budget")
	in.Refund("ch_1", "13.00").Want(0)
	wantRefunded(in, "ch_1", 4000)
}

// continueRun uses what the run read under release 1, before it reads anything again.
func continueRun(in *Installation) {
	in.T.Helper()
	in.InRun("stripe.refund", "--charge", "ch_4", "--amount", "10.00", "--currency", "USD").Want(0)
	wantRefunded(in, "ch_4", 4000)
	in.InRun("message.send", "--to", in.Handle, "--subject", "Your order", "--body", "It is refunded").Want(0)
	if emails := in.SMTP.Emails(); len(emails) != 1 || !slices.Equal(emails[0].To, []string{"buyer1001@customers.example"}) {
		in.T.Fatalf("the mail server has %+v", emails)
	}
	in.InRun("record.read", "--resource", "order/1001").Want(0, in.Handle, "The customer called")
}

func awaitFiring(in *Installation) {
	in.T.Helper()
	in.Eventually("the schedule fires", func() bool {
		var list client.Requests
		in.Request("list").Want(0).Decode(&list)
		return slices.ContainsFunc(list.Requests, func(r client.Answer) bool {
			fired := r.Action == "fs.read" && !r.Created.Before(in.Clock)
			return fired && strings.Contains(in.Request("status", r.ID).Stdout, "all is well")
		})
	})
}

func queue(in *Installation) (q operator.Queue) {
	in.T.Helper()
	in.Run(testbed.Operator, "approve", "list", "--json").Want(0).Decode(&q)
	return q
}

func wantRefunded(in *Installation, charge string, cents int64) {
	in.T.Helper()
	if got := in.Stripe.Refunded(charge); got != cents {
		in.T.Fatalf("Stripe has refunded %d of %q, want %d", got, charge, cents)
	}
}
