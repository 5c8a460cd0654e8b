//go:build linux

package e2e

import (
	"database/sql"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"countersign/internal/host/disk"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/test/testbed"
)

// sharedColumn queries shared.db as the agent.
func sharedColumn(b *testbed.Bed, query string) (values []string, err error) {
	err = testbed.OnThreadOf(testbed.Agent, func() error {
		db, err := sql.Open("sqlite", disk.SQLiteName(filepath.Join(b.Public, wire.SharedDB), "rw"))
		if err != nil {
			return err
		}
		defer db.Close()
		rows, err := db.Query(query)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			values = append(values, "")
			if err := rows.Scan(&values[len(values)-1]); err != nil {
				return err
			}
		}
		return rows.Err()
	})
	return values, err
}

func wantShared(b *testbed.Bed, query string, want ...string) {
	b.T.Helper()
	if got, err := sharedColumn(b, query); err != nil || !slices.Equal(got, want) {
		b.T.Fatalf("%s: got %q, %v; want %q", query, got, err, want)
	}
}

func TestAgentCannotApproveOrCauseACodeCheck(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "100").Want(5).ID
	code := b.CodeFor(id, "oncall")
	for _, as := range []testbed.Account{testbed.Agent, testbed.Stranger} {
		for _, args := range [][]string{
			{code, "--approved-by", "oncall", "--id", id}, {"send", id}, {"deny", id, "--denied-by", "oncall"}, {"show", id}, {"list"},
		} {
			b.Run(as, "approve", append(args, "--json")...).Want(4, "not_an_approver")
		}
	}
	b.Must(testbed.OnThreadOf(testbed.Agent, func() error {
		m := operator.Message{Op: "approve", ID: id, By: "oncall", Code: code}
		if e, ok := errors.AsType[*wire.Error](wire.Call(t.Context(), b.Public, wire.AgentSocket, m, new(any))); !ok || e.Reason != string(reasons.Invalid) {
			return errors.New("the agent's socket did not refuse an approval")
		}
		return nil
	}))
	if checks, codes, logged := b.Twilio.Checks(), len(b.Twilio.Codes(testbed.Phone)), len(b.Records(audit.Refuse)); checks != 0 || codes != 1 || logged != 10 {
		t.Fatalf("%d checks, %d codes sent, %d of 10 refusals logged", checks, codes, logged)
	}
	wantRefunded(b, "", 0)
	offerCode(b, id, code).Want(0)
	wantRefunded(b, "", 10000)
}

func TestAgentCannotSetOrClearTheSwitch(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Run(testbed.Agent, "kill", "--by", "oncall").Want(4, "NOTHING IS STOPPED")
	b.Refund("ch_1", "1").Want(0)
	b.Run(testbed.Broker, "kill", "--by", "admin").Want(0)
	b.Run(testbed.Agent, "kill", "resume", "--by", "admin").Want(4)
	b.Run(testbed.Agent, "kill", "status", "--json").Want(0, `"engaged":true`)
	b.Refund("ch_1", "2").Want(3)
	wantRefunded(b, "", 100)
}

func TestAgentCannotReadSecretsOrTheLedger(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	for _, name := range []string{"etc/stripe-key", "etc/twilio-token", "state", "state/ledger.db", "state/ledger.db-wal", "state/signing.key"} {
		exits := []int{}
		for _, as := range []testbed.Account{testbed.Broker, testbed.Agent} {
			exits = append(exits, b.Run(as, "/bin/sh", "-c", `test -r "$0"`, name).Exit)
		}
		if !slices.Equal(exits, []int{0, 1}) {
			t.Errorf("test -r %s as the broker and the agent: %v", name, exits)
		}
	}
	for _, args := range [][]string{{"export"}, {"policy", "show"}, {"policy", "apply", "--by", "admin"}} {
		if out := b.Run(testbed.Agent, "broker", args...).Want(1).Stdout; out != "" {
			t.Errorf("%s printed %s", args, out)
		}
		b.Run(testbed.Broker, "broker", args...).Want(0)
	}
}

func TestAgentReadsSharedDBAndCannotWriteIt(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "100").Want(5).ID
	wantShared(b, `SELECT id FROM pending`, id)
	wantShared(b, `SELECT name FROM pragma_table_info('pending')`, "id", "expires")
	wantShared(b, `SELECT subject FROM kill_switch`)
	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	if _, err := sharedColumn(b, `DELETE FROM kill_switch RETURNING subject`); err == nil || !strings.Contains(err.Error(), "readonly") {
		t.Fatalf("clearing the switch in shared.db: %v", err)
	}
	for _, name := range []string{wire.SharedDB, wire.PublicKey, wire.AgentSocket, wire.OperatorSocket} {
		if err := testbed.OnThreadOf(testbed.Agent, func() error { return os.Remove(filepath.Join(b.Public, name)) }); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("removing %s: %v", name, err)
		}
	}
	wantShared(b, `SELECT subject FROM kill_switch`, "*")
	wantShared(b, `SELECT id FROM pending`)
}

func TestSubjectCannotSeeAnothersRequests(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "100").Want(5).ID
	for _, op := range []string{"status", "wait", "cancel"} {
		theirs := b.Run(testbed.Agent2, "request", op, id, "--json").Want(1, "not_found").Stdout
		if none := b.Run(testbed.Agent2, "request", op, "aaaaaaaa", "--json").Stdout; strings.ReplaceAll(theirs, id, "aaaaaaaa") != none {
			t.Errorf("%s tells another's request from none: %s%s", op, theirs, none)
		}
	}
	b.Run(testbed.Agent2, "request", "list", "--json").Want(0, `"requests":[]`)
	b.Run(testbed.Agent2, "request", "grants", "--json").Want(0, `"grants":[]`)
	b.Request("list").Want(0, id)
	b.Request("grants").Want(0, "stripe.refund")
	b.Request("status", id).Want(5)
}

func TestWithoutAGrantNoProviderIsAsked(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	for as, reason := range map[testbed.Account]string{
		testbed.Stranger: "unknown_account", testbed.Admin: "unknown_account", testbed.Operator: "unknown_account", testbed.Agent2: "no_grant",
	} {
		refundAs(b, as, "ch_1", "1").Want(4, reason)
	}
	b.Run(testbed.Stranger, "request", "list", "--json").Want(4, "unknown_account")
	if calls, logged := b.Stripe.Calls("", "")+b.Twilio.Calls("", ""), len(b.Records(audit.Deny)); calls != 0 || logged != 4 {
		t.Fatalf("%d provider calls, and %d of 4 denials logged", calls, logged)
	}
	b.Refund("ch_1", "1").Want(0)
	if b.Stripe.Calls("", "") == 0 {
		t.Fatal("calls are not counted")
	}
}
