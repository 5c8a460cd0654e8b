package e2e

import (
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// fleetOf turns a bed into n hosts on one new database, none of them started.
func fleetOf(b *testbed.Bed, n int) (hosts []*testbed.Bed, server *testbed.Postgres) {
	server = b.Postgres()
	database, err := server.Database()
	b.Must(err)
	b.UseDatabase(database)
	for hosts = []*testbed.Bed{b}; len(hosts) < n; {
		hosts = append(hosts, b.Host())
	}
	return hosts, server
}

func startFleet(t *testing.T, n int, policy string) ([]*testbed.Bed, *testbed.Postgres) {
	hosts, server := fleetOf(testbed.New(t, policy), n)
	for _, h := range hosts {
		h.Start()
	}
	return hosts, server
}

// wantRefusedStart bounds the wait, since a broker that is wrongly let in would serve for ever.
func wantRefusedStart(b *testbed.Bed, why string) {
	b.T.Helper()
	b.Run(testbed.Broker, "/usr/bin/timeout", "30", filepath.Join(testbed.Bin, "broker"), "--config", b.Config, "serve").Want(1, why)
}

func TestThreeBrokersShareOneBudget(t *testing.T) {
	t.Parallel()
	hosts, _ := startFleet(t, 3, testbed.People+testbed.Refunds+`per_day = "10.00"`)
	var all sync.WaitGroup
	var done, over atomic.Int64
	for i := range 300 {
		all.Go(func() {
			switch r := hosts[i%3].Refund("ch_1", "2", "--key", strconv.Itoa(i)); {
			case r.Exit == 0:
				done.Add(1)
			case r.Reason == "over_budget":
				over.Add(1)
			default:
				t.Errorf("exit %d: %s%s", r.Exit, r.Stdout, r.Stderr)
			}
		})
	}
	all.Wait()
	if moved := hosts[0].Stripe.Refunded("ch_1"); moved != 1000 || done.Load() != 5 || over.Load() != 295 {
		t.Fatalf("moved %d cents, with %d done and %d over budget", moved, done.Load(), over.Load())
	}
	brokers := map[string]bool{}
	for _, r := range hosts[1].Records(audit.Claim, audit.Deny) {
		brokers[r.Broker] = true
	}
	if len(brokers) != 3 {
		t.Fatalf("the one log has records of %v", brokers)
	}
	// One host's export verifies with another's broker.pub.
	hosts[0].Eventually("every key is published", func() bool {
		return hosts[0].Run(testbed.Stranger, "verify", "log", hosts[2].Export(), "--key", filepath.Join(hosts[0].Public, "broker.pub")).Exit == 0
	})
}

func TestFleetHasOneQueueAndOneCodePerPhone(t *testing.T) {
	t.Parallel()
	hosts, _ := startFleet(t, 3, testbed.People+testbed.Refunds)
	a, b, c := hosts[0], hosts[1], hosts[2]
	first, second := a.Refund("ch_1", "30").Want(5), b.Refund("ch_2", "40").Want(5)
	if again := c.Refund("ch_1", "30").Want(5); again.ID != first.ID {
		t.Fatalf("a repeat on another host became request %s", again.ID)
	}
	code := c.CodeFor(first.ID, "oncall")
	if codes := a.Twilio.Codes(testbed.Phone); len(codes) != 1 {
		t.Fatalf("three brokers sent %d codes", len(codes))
	}
	b.Run(testbed.Operator, "approve", code, "--approved-by", "oncall", "--id", second.ID).Want(4)
	var all sync.WaitGroup
	for i := range 6 {
		all.Go(func() { hosts[i%3].Run(testbed.Operator, "approve", code, "--approved-by", "oncall", "--id", first.ID) })
	}
	all.Wait()
	b.Request("wait", first.ID).Want(0)
	if one, two := a.Stripe.Refunded("ch_1"), a.Stripe.Refunded("ch_2"); one != 3000 || two != 0 {
		t.Fatalf("refunded %d and %d", one, two)
	}
	c.Approve(second.ID).Want(0)
	held := map[string]string{}
	for _, r := range a.Records(audit.Hold, audit.Claim) {
		if r.Type == audit.Hold {
			held[r.Request] = r.Broker
		} else if held[r.Request] != r.Broker {
			t.Errorf("%s was taken by %s and run by %s", r.Request, held[r.Request], r.Broker)
		}
	}
}

func TestFileRequestApprovedElsewhereWaitsForItsOwnHost(t *testing.T) {
	t.Parallel()
	hosts, _ := fleetOf(workspaceBed(t, fileGrant("fs.write", `approvers = "oncall"`)+testbed.OthersRefundsBySecond), 2)
	a, b := hosts[0], hosts[1]
	a.Start()
	b.Start()
	first, later := a.Request("fs.write", "--path", "pub/a", "--content", "two").Want(5), a.Request("fs.write", "--path", "pub/b", "--content", "new").Want(5)
	b.Approve(first.ID).Want(0)
	mustHoldOnDisk(a, "ws/pub/a", "two")

	refund := refundAs(a, testbed.Agent2, "ch_1", "30").Want(5)
	code, refundCode := b.CodeFor(later.ID, "oncall"), b.CodeFor(refund.ID, "second")
	a.Stop(syscall.SIGKILL)
	go b.Run(testbed.Operator, "approve", code, "--approved-by", "oncall", "--id", later.ID)
	b.Eventually("it is approved", func() bool { return b.Request("status", later.ID).Reason == "approved" })
	// A refund needs no files, so the other host makes it as soon as it takes this one for dead.
	enterCode(b, "second", refund.ID, refundCode)
	b.Run(testbed.Agent2, "request", "wait", refund.ID).Want(0)
	b.Request("status", later.ID).Want(5, `"reason":"approved"`)
	if _, err := os.Stat(filepath.Join(a.Dir, "ws/pub/b")); err == nil {
		t.Fatal("another host wrote the file")
	}
	a.Start()
	b.Request("wait", later.ID).Want(0)
	mustHoldOnDisk(a, "ws/pub/b", "new")
	claimedBy := map[string]string{}
	for _, r := range a.Records(audit.Claim) {
		claimedBy[r.Request] = r.Broker
	}
	if claimedBy[later.ID] != claimedBy[first.ID] || claimedBy[later.ID] == claimedBy[refund.ID] {
		t.Fatalf("the brokers that claimed each request: %v", claimedBy)
	}
}

func TestOneKillStopsEveryHost(t *testing.T) {
	t.Parallel()
	hosts, _ := startFleet(t, 2, testbed.People+testbed.Refunds)
	a, b := hosts[0], hosts[1]
	b.Refund("ch_1", "1").Want(0)
	stuck := a.Stripe.Arm(simulator.Fault{Kind: simulator.HoldBefore, Method: "POST", Path: "/v1/refunds"})
	defer stuck.Release()
	running := make(chan testbed.Result)
	go func() { running <- b.Refund("ch_2", "2") }()
	<-stuck.Reached()
	a.Stop(syscall.SIGTERM)
	a.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	b.Refund("ch_3", "3").Want(3)
	(<-running).Want(7) // Canceled, though Stripe still holds the call.
	b.Eventually("the other host's shared.db shows it", func() bool {
		return strings.Contains(b.Run(testbed.Agent, "kill", "status").Stdout, "engaged: all")
	})
	if got := a.Stripe.Refunded("ch_3"); got != 0 {
		t.Fatalf("refunded %d under the switch", got)
	}
	b.Run(testbed.Admin, "kill", "resume", "--by", "admin").Want(0)
	b.Refund("ch_3", "3").Want(0)
}

func TestAnotherBrokerSettlesADeadOnesCalls(t *testing.T) {
	t.Parallel()
	hosts, _ := startFleet(t, 2, testbed.People+testbed.Refunds)
	a, b := hosts[0], hosts[1]
	waiting := a.Refund("ch_3", "30").Want(5)
	a.CodeFor(waiting.ID, "oncall")
	made := a.Stripe.Arm(simulator.Fault{Kind: simulator.HoldAfter, Method: "POST", Path: "/v1/refunds"})
	defer made.Release()
	go a.Refund("ch_1", "5")
	<-made.Reached()
	a.Stop(syscall.SIGKILL)
	b.Eventually("the other broker settles it", func() bool { return b.Refund("ch_1", "5").Exit == 0 })
	b.Approve(waiting.ID)
	b.Request("wait", waiting.ID).Want(0)
	if n, posts := len(a.Stripe.Refunds()), a.Stripe.Calls("POST", "/v1/refunds"); n != 2 || posts != 2 {
		t.Fatalf("%d refunds from %d calls", n, posts)
	}
	b.Export()
}

// cable relays one host's connections to the database, and can drop every byte without closing them.
func cable(t *testing.T, to string) (address string, cut *atomic.Bool) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	cut = new(atomic.Bool)
	relay := func(from, to net.Conn) {
		defer to.Close()
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if cut.Load() {
				_, _ = io.Copy(io.Discard, from)
				return
			}
			if _, failed := to.Write(buffer[:n]); err != nil || failed != nil {
				return
			}
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", to); err == nil {
				go relay(near, far)
				go relay(far, near)
			}
		}
	}()
	return listener.Addr().String(), cut
}

func TestBrokerCutOffFromTheDatabaseDoesNothingAndSaysWhy(t *testing.T) {
	t.Parallel()
	hosts, _ := fleetOf(testbed.New(t, testbed.People+testbed.Refunds), 2)
	a, b := hosts[0], hosts[1]
	secret := filepath.Join(b.Dir, "etc/postgres-url")
	text, err := os.ReadFile(secret)
	b.Must(err)
	database, err := url.Parse(string(text))
	b.Must(err)
	address, cut := cable(t, database.Host)
	b.Edit(secret, database.Host, address)
	a.Start()
	b.Start()
	b.Refund("ch_1", "1").Want(0)

	cut.Store(true)
	b.Refund("ch_2", "2").Want(1, "cannot use its database", "nothing was done")
	b.Run(testbed.Admin, "kill", "--by", "admin", "--subject", "other").Want(0, "this host alone")
	a.Eventually("the rest of the fleet works on", func() bool { return a.Refund("ch_3", "3").Exit == 0 })
	if got := a.Stripe.Refunded("ch_2"); got != 0 {
		t.Fatalf("refunded %d with no database", got)
	}
	cut.Store(false)
	b.Eventually("service resumes", func() bool { return b.Refund("ch_2", "2").Exit == 0 })
	a.Run(testbed.Admin, "kill", "status").Want(0, "engaged: subject other")
}

func TestMigrateKeepsTheLogTheBudgetAndWhatIsPending(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+`per_day = "50.00"`)
	done, waiting := b.Refund("ch_1", "20").Want(0), b.Refund("ch_2", "30").Want(5)
	code := b.CodeFor(waiting.ID, "oncall")
	b.Run(testbed.Admin, "kill", "--by", "admin", "--subject", "other").Want(0)
	before := b.Run(testbed.Admin, "broker", "export").Want(0).Stdout

	hosts, _ := fleetOf(b, 2)
	b.Run(testbed.Admin, "broker", "migrate").Want(1, "another broker is running")
	b.Stop(syscall.SIGTERM)
	wantRefusedStart(b, "countersign-broker migrate")
	b.Run(testbed.Admin, "broker", "migrate").Want(0, "moved")
	if after := b.Run(testbed.Admin, "broker", "export").Want(0).Stdout; after != before {
		t.Fatalf("the export changed:\n%s\n%s", before, after)
	}
	b.Start()
	other := hosts[1]
	other.Start()
	other.Request("status", done.ID).Want(0)
	other.Run(testbed.Admin, "kill", "status").Want(0, "engaged: subject other")
	other.Run(testbed.Operator, "approve", code, "--approved-by", "oncall", "--id", waiting.ID).Want(0)
	other.Refund("ch_3", "0.01").Want(4, "over_budget")
	other.Export()
	other.Run(testbed.Admin, "broker", "backup", filepath.Join(other.Dir, "copy")).Want(1, "PostgreSQL's own tools")
	other.Run(testbed.Admin, "broker", "restore", "--in-place", "--by", "admin").Want(0)
	b.Refund("ch_3", "1").Want(3)

	// Without its database the host must not start afresh, with full budgets.
	b.Stop(syscall.SIGTERM)
	b.Edit(b.Config, "database =", "# database =")
	wantRefusedStart(b, "but no ledger")
}

func TestFailoverThatLosesAClaimEngagesTheSwitch(t *testing.T) {
	t.Parallel()
	hosts, server := startFleet(t, 1, testbed.People+testbed.Refunds+`per_day = "10.00"`)
	b := hosts[0]
	failOver, err := server.Lag()
	b.Must(err)
	b.Eventually("a restart that loses nothing stops nothing", func() bool { return b.Refund("ch_1", "10").Exit == 0 })
	b.Must(failOver())
	var r testbed.Result
	b.Eventually("the broker is back", func() bool { r = b.Refund("ch_2", "10"); return r.Exit != 1 && r.Exit != 7 })
	r.Want(3)
	if got := b.Stripe.Refunded("ch_2"); got != 0 || len(b.Records(audit.Restore)) != 1 {
		t.Fatalf("refunded %d from a budget that the failover refilled", got)
	}
	b.Export()
	if log := b.BrokerLog(); !strings.Contains(log, "lost commits") {
		t.Fatalf("the log does not say why:\n%s", log)
	}
}

func TestFleetRefusesACopiedKeyAndAMixWithSimulators(t *testing.T) {
	t.Parallel()
	hosts, _ := fleetOf(testbed.New(t, testbed.People), 2)
	a, b := hosts[0], hosts[1]
	a.Start()
	b.Run(testbed.Admin, "broker", "export").Want(1, "has not joined the fleet")
	key, err := os.ReadFile(filepath.Join(a.State, "signing.key"))
	a.Must(err)
	copied := b.Write("state/signing.key", string(key), testbed.Broker, 0o600)
	wantRefusedStart(b, "a broker elsewhere has this signing.key")
	b.Must(os.Chmod(b.State, 0o755))
	wantRefusedStart(b, "chmod 700")
	b.Must(os.Remove(copied))
	b.Start()
	b.Stop(syscall.SIGKILL)

	// With no provider at all, this one is not simulated.
	config, err := os.ReadFile(b.Config)
	b.Must(err)
	bare, _, _ := strings.Cut(string(config), "[twilio]")
	b.Write("etc/broker.toml", bare, testbed.Broker, 0o600)
	wantRefusedStart(b, "give simulators a database of their own")
	b.Write("etc/broker.toml", string(config), testbed.Broker, 0o600)
	b.Start()
}

func TestRunBelongsToItsLauncherByNameNotByUID(t *testing.T) {
	t.Parallel()
	policy := func(first, second testbed.Account) string {
		const launcher = "[launcher.%s]\naccount = %d\nsubjects = [\"support\"]\npurposes = [\"remediation\"]\n"
		return strings.Replace(testbed.People, "purpose = \"remediation\"\n", "", 1) +
			fmt.Sprintf(launcher, "first", first) + fmt.Sprintf(launcher, "second", second) + testbed.Refunds
	}
	b := testbed.Start(t, policy(testbed.Launcher, testbed.Stranger))
	token := strings.TrimSpace(askForHelpdeskRun(b, testbed.Launcher, "support", "remediation", "t").Want(0).Stdout)
	b.Must(testbed.OnThreadOf(testbed.Agent, func() error {
		_, err := client.New(b.Public).InRun(token).Grants(t.Context())
		return err
	}))
	// The uids change places, as they may on another host.
	b.Write("etc/policy.toml", policy(testbed.Stranger, testbed.Launcher), testbed.Admin, 0o644)
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
	b.Run(testbed.Launcher, "broker", "run", "end", token).Want(1, "no run")
	b.Run(testbed.Stranger, "broker", "run", "end", token).Want(0)
}

func TestBrokerWronglyTakenForDeadPaysNothingTwice(t *testing.T) {
	t.Parallel()
	hosts, _ := startFleet(t, 2, testbed.People+testbed.Refunds)
	a, b := hosts[0], hosts[1]
	fault, first := refundInFlight(a, simulator.HoldBefore)
	defer fault.Release()
	var list client.Requests
	b.Request("list").Want(0).Decode(&list)
	id := list.Requests[0].ID
	a.Must(syscall.Kill(a.PID(), syscall.SIGSTOP))
	b.Eventually("the other broker sends it again", func() bool { return len(b.Records(audit.Resend)) > 0 })
	fault.Release()
	awaitOutcome(b, id, client.Done)
	a.Must(syscall.Kill(a.PID(), syscall.SIGCONT))
	<-first
	a.Eventually("it works again", func() bool { return a.Request("status", id).Exit == 0 })
	a.Stop(syscall.SIGTERM) // It first records what its own attempt came to.
	b.Request("status", id).Want(0)
	wantRefunded(b, "ch_1", 1000)
	b.Export()
}
