//go:build linux

package e2e

import (
	"database/sql"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"countersign/internal/host/disk"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// manyPendings is more than one transaction voids, and more than one write lists in shared.db.
const manyPendings = 120

// holdMany leaves refunds pending, and returns their ids.
func holdMany(b *testbed.Bed, run, charge string) (ids []string) {
	b.T.Helper()
	conn := b.Conn(testbed.Agent, wire.AgentSocket)
	defer conn.Close()
	for i := range manyPendings {
		args := action.Args{"charge": {charge}, "amount": {"30"}, "currency": {"USD"}}
		a := conn.Send(client.Message{Op: "submit", Run: run, Action: "stripe.refund", Args: args, Key: charge + strconv.Itoa(i)})
		if a.Status != client.Pending {
			b.T.Fatalf("request %d: %+v", i, a)
		}
		ids = append(ids, a.ID)
	}
	return ids
}

func denialsFor(b *testbed.Bed, reason string) (n int) {
	for _, r := range b.Records(audit.Deny) {
		if r.Reason == reason {
			n++
		}
	}
	return n
}

func awaitShared(b *testbed.Bed, query, want string) {
	b.T.Helper()
	b.Eventually(query+" gives "+want, func() bool {
		got, _ := sharedColumn(b, query)
		return strings.Join(got, " ") == want
	})
}

// With the broker stopped, all that is in the ledger after kill is kill's own work.
func TestKillDoesLittleAndWhatItVoidedStaysVoidAfterResume(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.PeopleWithKey("[subject.support]", "max_pending = 200")+testbed.Refunds+testbed.OthersRefundsBySecond)
	ids := holdMany(b, "", "ch_1")
	theirs := refundAs(b, testbed.Agent2, "ch_2", "30").Want(5).ID
	awaitShared(b, `SELECT count(*) FROM pending`, strconv.Itoa(manyPendings+1))
	last := ids[len(ids)-1]
	b.Run(testbed.Operator, "approve", "send", last).Want(0)
	code := b.CodeFor(last, "oncall")
	b.Stop(syscall.SIGKILL)

	b.Run(testbed.Admin, "kill", "--by", "admin", "--subject", "support").Want(0)
	wantShared(b, `SELECT subject FROM kill_switch`, "support")
	if n := denialsFor(b, string(reasons.Killed)); n == 0 || n > manyPendings/4 {
		t.Fatalf("kill itself denied %d of %d", n, manyPendings)
	}
	b.Run(testbed.Admin, "kill", "resume", "--by", "admin", "--subject", "support").Want(0)

	b.Start()
	offerCode(b, last, code).Want(3)
	b.Request("status", last).Want(3)
	b.Request("receipt", last).Want(0)
	b.Eventually("each has its record", func() bool { return denialsFor(b, string(reasons.Killed)) == manyPendings })
	awaitShared(b, `SELECT id FROM pending`, theirs)
	b.Approve(b.Refund("ch_1", "30").Want(5).ID).Want(0)
	wantRefunded(b, "", 3000)
	b.Export()
}

func TestNewPolicyAndEndedRunVoidManyPendingsInSteps(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t, "[subject.support]", "max_pending = 200\nrun_actions = 200", "refunds", `on_untrusted = "approve"`)
	run := openHelpdeskRun(b, "Look into it")
	holdMany(b, run.token, "ch_1")
	b.Run(testbed.Launcher, "broker", "run", "end", run.token).Want(0)
	b.Eventually("the run's are denied", func() bool { return denialsFor(b, "run_ended") == manyPendings })

	holdMany(b, openHelpdeskRun(b, "Look again").token, "ch_2")
	b.Edit(b.Policy, "max_pending = 200", "max_pending = 199")
	applyAsAdmin(b).Want(0)
	b.Run(testbed.Operator, "approve", "list", "--json").Want(0, `"pending":[]`)
	b.Eventually("the earlier policy's are denied", func() bool { return denialsFor(b, "stale") == manyPendings })
	openHelpdeskRun(b, "Once more").ask("stripe.refund", "--charge", "ch_3", "--amount", "30", "--currency", "USD").Want(5)
	wantRefunded(b, "", 0)
	b.Export()
}

func TestKillLatchesWhileTheLedgerDoesNotAnswer(t *testing.T) {
	t.Parallel()
	freezers := map[string]func(*testbed.Bed) func() (thaw func()){
		"a locked file": func(b *testbed.Bed) func() func() {
			return func() func() {
				lock, err := disk.Lock(filepath.Join(b.State, "write.lock"), syscall.LOCK_EX)
				b.Must(err)
				return func() { _ = lock.Close() }
			}
		},
		"a frozen server": func(b *testbed.Bed) func() func() { _, server := fleetOf(b, 1); return server.Freeze },
	}
	for name, prepare := range freezers {
		for _, as := range []testbed.Account{testbed.Admin, testbed.Operator} {
			t.Run(name+" "+strconv.Itoa(int(as)), func(t *testing.T) {
				t.Parallel()
				b := testbed.New(t, testbed.People+testbed.Refunds)
				freeze := prepare(b)
				b.Start()
				held := b.Refund("ch_1", "30").Want(5).ID
				thaw := freeze()
				defer thaw()
				b.Run(as, "kill", "--by", "oncall", "--json").Want(0, `"latched":true`)
				b.Run(testbed.Admin, "kill", "--by", "oncall", "--subject", "other").Want(0, "stood in the way", "check its spelling")
				b.Run(testbed.Operator, "broker", "health").Want(1, "not ok", "switch engaged")
				b.Run(as, "kill", "status").Want(0, "engaged: all subjects", "latched on this host")
				thaw()
				b.Eventually("the log has the kill", func() bool { return len(b.Records(audit.Kill)) > 0 })
				ours := func(r audit.Record) bool {
					return r.Subject == "*" && r.By == "oncall" && r.UID != nil && *r.UID == uint32(as)
				}
				if kills := b.Records(audit.Kill); !slices.ContainsFunc(kills, ours) {
					t.Fatalf("the records are %+v", kills)
				}
				b.Eventually("service resumes", func() bool { return b.Request("status", held).Exit == 3 })
				b.Refund("ch_2", "1").Want(3)
				wantRefunded(b, "", 0)
			})
		}
	}
}

func TestKillReachesEveryHostWhileTheWriteLockIsHeld(t *testing.T) {
	t.Parallel()
	hosts, _ := startFleet(t, 2, testbed.People+testbed.Refunds)
	a, b := hosts[0], hosts[1]
	fetch := b.Stripe.Arm(simulator.Fault{Kind: simulator.HoldBefore, Method: "GET"})
	defer fetch.Release()
	result := make(chan testbed.Result, 1)
	go func() { result <- b.Refund("ch_1", "1") }()
	b.AwaitFault(fetch)

	url, err := os.ReadFile(filepath.Join(a.Dir, "etc/postgres-url"))
	a.Must(err)
	db, err := sql.Open("pgx", string(url))
	a.Must(err)
	defer db.Close()
	lock, err := db.Begin()
	a.Must(err)
	_, err = lock.Exec(`SELECT seq FROM head FOR UPDATE`)
	a.Must(err)
	a.Run(testbed.Operator, "kill", "--by", "oncall").Want(0, "stops every host")
	b.Run(testbed.Admin, "kill", "status").Want(0, "engaged: all subjects")
	a.Must(lock.Rollback())

	// Stripe has not answered yet, so only the switch can have ended this.
	(<-result).Want(3)
	if kills := b.Records(audit.Kill); len(kills) != 1 {
		t.Fatalf("the log has the kills %+v", kills)
	}
	wantRefunded(b, "", 0)
}

func TestApproverHasASocketForKillThatNoAgentCanReach(t *testing.T) {
	t.Parallel()
	shared := "[approver.shared]\naccount = 61004\nphone = \"+15555550102\"\n"
	b := testbed.Start(t, testbed.People+shared+testbed.Refunds)
	reaches := func(as testbed.Account) bool {
		err := testbed.OnThreadOf(as, func() error {
			conn, err := net.Dial("unix", filepath.Join(b.Public, wire.KillSocket))
			if err == nil {
				err = conn.Close()
			}
			return err
		})
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			t.Fatal(err)
		}
		return err == nil
	}
	if !reaches(testbed.Operator) || reaches(testbed.Agent) || reaches(testbed.Agent2) || reaches(testbed.Stranger) {
		t.Fatal("the socket is not for just the approvers that have an account of their own")
	}
	b.Run(testbed.Agent2, "kill", "--by", "shared", "--subject", "other").Want(0) // by the operator's socket

	conn := b.Conn(testbed.Operator, wire.KillSocket)
	defer conn.Close()
	if reply, err := conn.Exchange(testbed.Line(operator.Message{Op: "queue"})); err != nil || !strings.Contains(string(reply), "no operation") {
		t.Fatalf("the socket answered %s, %v", reply, err)
	}

	b.Edit(b.Policy, "account = 61003", "account = 61006")
	applyAsAdmin(b).Want(0)
	b.Eventually("the socket follows the policy", func() bool { return reaches(testbed.Stranger) && !reaches(testbed.Operator) })
	b.Must(os.Remove(filepath.Join(b.Public, wire.OperatorSocket)))
	b.Run(testbed.Stranger, "kill", "--by", "oncall").Want(0)
	b.Refund("ch_1", "1").Want(3)
	wantRefunded(b, "", 0)
}

func TestParallelKillsStopOnlyTheirSubjects(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+testbed.OthersRefundsBySecond)
	reason := strings.Repeat("<", 500) // JSON makes it 3,000 bytes, so two do not fit in the latch.
	exits := tallyAtOnce(6, func(int) testbed.Result {
		return b.Run(testbed.Operator, "kill", "--by", "oncall", "--subject", "support", "--reason", reason)
	})
	if exits[0] != 6 {
		t.Fatal(exits)
	}
	b.Refund("ch_1", "1").Want(3)
	refundAs(b, testbed.Agent2, "ch_2", "1").Want(0)
}

func TestKillHoldsThoughTheLatchWasRemoved(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Must(os.Remove(filepath.Join(b.State, "latch")))
	b.Refund("ch_1", "1").Want(0)
	lock, err := disk.Lock(filepath.Join(b.State, "write.lock"), syscall.LOCK_EX)
	b.Must(err)
	b.Must(os.Remove(filepath.Join(b.State, "latch")))
	b.Run(testbed.Admin, "kill", "--by", "oncall", "--json").Want(0, `"latched":true`)
	b.Must(lock.Close())
	b.Refund("ch_1", "2").Want(3)
	wantRefunded(b, "", 100)
}

func TestApproversKillGivesUpOnAStalledBrokerAndRootsNeedsNone(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Must(syscall.Kill(b.PID(), syscall.SIGSTOP))
	b.Run(testbed.Operator, "kill", "--by", "oncall", "--subject", "other").Want(7, "NOTHING IS KNOWN TO BE STOPPED", "as root")
	b.Run(testbed.Admin, "kill", "--by", "admin", "--subject", "support").Want(0, "stopped")
	b.Must(syscall.Kill(b.PID(), syscall.SIGCONT))
	b.Refund("ch_1", "1").Want(3)
	if report := b.Run(testbed.Admin, "broker", "doctor").Stdout; !strings.Contains(report, "resume --by NAME --subject support") {
		t.Errorf("the doctor says:\n%s", report)
	}
	b.Run(testbed.Admin, "kill", "resume", "--by", "NAME", "--subject", "support").Want(0, "cleared")
	b.Refund("ch_1", "1").Want(0)
}
