//go:build linux

package e2e

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// askHealth returns what health says, which is nothing if the broker is down.
func askHealth(b *testbed.Bed) (h operator.Health) {
	b.T.Helper()
	r := b.Run(testbed.Admin, "broker", "health", "--json")
	_ = json.Unmarshal([]byte(r.Stdout), &h)
	if h.OK != (r.Exit == 0) || h.OK && len(h.Problems) > 0 {
		b.T.Fatalf("health exits %d with %s", r.Exit, r.Stdout)
	}
	return h
}

func awaitHealth(b *testbed.Bed, what string, holds func(operator.Health) bool) {
	b.T.Helper()
	var last string
	b.Eventually(what, func() bool {
		h := askHealth(b)
		if now := fmt.Sprintf("ok=%v %q %q", h.OK, h.Problems, h.Warnings); now != last {
			b.T.Logf("health: %s", now)
			last = now
		}
		return holds(h)
	})
}

// advises reports whether a line has the text, and a next step after it.
func advises(lines []string, text string) bool {
	return slices.ContainsFunc(lines, func(line string) bool {
		_, after, found := strings.Cut(line, text)
		return found && strings.Contains(after, "; ")
	})
}

func awaitHealthy(b *testbed.Bed) {
	b.T.Helper()
	awaitHealth(b, "all is well", func(h operator.Health) bool { return h.OK && len(h.Warnings) == 0 })
}

// awaitProblem waits until health fails with the text, and checks that doctor does too.
func awaitProblem(b *testbed.Bed, text string) {
	b.T.Helper()
	awaitHealth(b, "there is the problem: "+text, func(h operator.Health) bool { return advises(h.Problems, text) })
	b.Run(testbed.Admin, "broker", "doctor").Want(1, text)
}

// awaitWarning waits until health is ok but warns with the text.
func awaitWarning(b *testbed.Bed, text string) {
	b.T.Helper()
	awaitHealth(b, "there is the warning: "+text, func(h operator.Health) bool { return h.OK && advises(h.Warnings, text) })
	b.Run(testbed.Admin, "broker", "health").Want(0, "warning: ", text)
}

// serveWith starts a broker from a command of the test's own, and waits until it answers.
func serveWith(b *testbed.Bed, cmd *exec.Cmd) {
	b.T.Helper()
	b.Must(cmd.Start())
	b.T.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	b.Eventually("the broker answers", func() bool { return askHealth(b).Broker != "" })
}

// stall fills a pipe.
func stall(b *testbed.Bed, pipe *os.File) {
	b.T.Helper()
	filler, err := syscall.Open(fmt.Sprint("/proc/self/fd/", pipe.Fd()), syscall.O_WRONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	b.Must(err)
	for err == nil {
		_, err = syscall.Write(filler, []byte("\n"))
	}
	b.Must(syscall.Close(filler))
}

func TestServiceGoesOnWhileNobodyReadsStderr(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	out, in, err := os.Pipe()
	b.Must(err)
	defer out.Close()
	defer in.Close()
	cmd := b.Command(testbed.Broker, "broker", "serve")
	cmd.Stderr = in
	serveWith(b, cmd)
	awaitHealthy(b)

	stall(b, in)
	b.Refund("ch_1", "1.00").Want(0)
	b.Approve(b.Refund("ch_2", "30.00").Want(5).ID).Want(0)
	wantRefundTraffic(b, 2, 3100)
	awaitProblem(b, "nobody has read the broker's stderr")

	var log []byte
	for !strings.Contains(string(log), `"msg":"approve"`) {
		part := make([]byte, 1<<16)
		n, err := out.Read(part)
		b.Must(err)
		log = append(log, part[:n]...)
	}
	awaitHealthy(b)

	stall(b, in)
	b.Run(testbed.Operator, "kill", "--by", "oncall").Want(0)
	b.Refund("ch_3", "1.00").Want(3)
	second := b.Command(testbed.Broker, "broker", "serve")
	second.Stderr = in
	if err := second.Run(); second.ProcessState.ExitCode() != 1 {
		t.Fatalf("a broker that cannot start, nor say so, ended with %v", err)
	}
	b.Must(cmd.Process.Signal(syscall.SIGTERM))
	b.Must(cmd.Wait())
}

func TestHealthReportsCheckpointsThatAreNotShipped(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	folder := b.Mkdir("witness", testbed.Broker, 0o755)
	b.Edit(b.Config, "[twilio]", fmt.Sprintf("[checkpoints]\nevery = \"1s\"\nfolder = %q\n[twilio]", folder))
	b.Start()
	awaitHealthy(b)
	b.Must(os.Rename(folder, folder+".away"))
	b.Refund("ch_1", "1.00").Want(0)
	awaitProblem(b, "checkpoints are not being shipped to the folder")
	b.Must(os.Rename(folder+".away", folder))
	awaitHealthy(b)
}

func TestHealthReportsStripeRefusingTheKeyOrOutOfReach(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	for i := range 4 { // What an agent gets wrong is no trouble of Stripe's.
		b.Refund(fmt.Sprint("ch_none", i), "1.00").Want(4)
		b.Refund("ch_1", fmt.Sprint(600+i)).Want(4)
	}
	calls := b.Stripe.Calls("", "")
	if h := askHealth(b); !h.OK || len(h.Warnings) > 0 || calls == 0 || b.Stripe.Calls("", "") != calls {
		t.Fatalf("health called Stripe, or blames it: %+v", h)
	}
	for i, fault := range []simulator.Fault{{Kind: simulator.Refuse, Status: 401, Times: -1}, {Kind: simulator.DropRequest, Times: -1}} {
		b.Stripe.Arm(fault)
		b.Refund("ch_1", "1.00").Want(6)
		awaitWarning(b, "Stripe refuses the key or is out of reach")
		b.Refund("ch_2", "1.00").Want(6)
		b.Refund("ch_3", "1.00").Want(6)
		awaitProblem(b, "Stripe refuses the key or is out of reach")
		b.Stripe.ClearFaults()
		b.Refund("ch_1", fmt.Sprint(2+i)).Want(0)
		awaitHealthy(b)
	}
}

func TestHealthOnlyWarnsOfEffectsThatKeepFailing(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+guardedMessages)
	send := func(to string, n int) testbed.Result {
		return b.Request("message.send", "--to", to, "--subject", "Your order", "--body", fmt.Sprint("Part ", n))
	}
	awaitHealthy(b)
	b.SMTP.RejectRecipient("nobody@customers.example")
	for n := range 3 {
		send("nobody@customers.example", n).Want(6, "provider_refused")
	}
	awaitWarning(b, "the last 3 tries of message.send went wrong")
	b.Run(testbed.Admin, "broker", "doctor").Want(0, "the last 3 tries of message.send")
	send("buyer@customers.example", 0).Want(0)
	awaitHealthy(b)
}

func TestHealthReportsTwilioRefusingCodes(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	awaitHealthy(b)
	b.Twilio.Arm(simulator.Fault{Kind: simulator.Refuse, Status: 401, Code: "20003", Path: "/Verifications", Times: -1})
	b.Refund("ch_1", "30.00")
	awaitProblem(b, "to an approver failed")
	b.Twilio.ClearFaults()
	b.Approve(b.Refund("ch_2", "30.00").Want(5).ID).Want(0)
	awaitHealthy(b)
}

func TestHealthOnlyWarnsOfDescriptionsThatDoNotArrive(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	awaitHealthy(b)
	b.Twilio.SetDelivery(simulator.Delivery{Status: "undelivered", ErrorCode: 30034})
	b.Approve(b.Refund("ch_1", "30.00").Want(5).ID).Want(0)
	awaitWarning(b, "30034")
	b.Twilio.SetDelivery(simulator.Delivery{})
	b.Approve(b.Refund("ch_2", "30.00").Want(5).ID).Want(0)
	awaitHealthy(b)
}

func TestHealthWarnsOfTwilioOutOfReach(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	awaitHealthy(b)
	b.Twilio.Arm(simulator.Fault{Kind: simulator.FailBefore, Status: 503, Path: "/Verifications", Times: -1})
	id := b.Refund("ch_1", "30.00").Want(5).ID
	awaitHealth(b, "it warns", func(h operator.Health) bool { return advises(h.Warnings, "Twilio is busy or out of reach") })
	b.Twilio.ClearFaults()
	b.Eventually("a code can be sent", func() bool { return b.Run(testbed.Operator, "approve", "send", id).Exit == 0 })
	awaitHealthy(b)
}

func TestHealthReportsASourceThatCannotBeRead(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t)
	source := filepath.Join(b.Dir, "etc/orders.csv")
	awaitHealthy(b)
	b.Must(os.Remove(source))
	awaitProblem(b, "records order cannot be read")
	b.Write("etc/orders.csv", helpdeskOrders, testbed.Broker, 0o600)
	awaitHealthy(b)
	b.Must(os.Chmod(source, 0))
	awaitProblem(b, "permission denied")
	b.Must(os.Chmod(source, 0o600))
	awaitHealthy(b)
}

func TestHealthReportsASecretThatCannotBeReadAndAnswersWhileOneHangs(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+"[secret.desk]\norigins = [\"https://desk.example\"]\n")
	storeSecret(b, testbed.Admin, "desk", "tok-0123456789").Want(0)
	awaitHealthy(b)
	file := filepath.Join(b.State, "vault.key")
	key, err := os.ReadFile(file)
	b.Must(errors.Join(err, os.Remove(file)))
	awaitProblem(b, "secret desk cannot be used")
	if said := b.Run(testbed.Admin, "broker", "doctor").Stdout; strings.Count(said, "secret desk cannot be used") != 1 {
		t.Fatalf("doctor repeats itself:\n%s", said)
	}

	// A pipe with no writer stands for a mount that does not answer.
	pipe := file + ".pipe"
	b.Must(errors.Join(syscall.Mkfifo(pipe, 0o600), os.Chown(pipe, int(testbed.Broker), 0), os.Link(pipe, file)))
	awaitHealth(b, "it reports the hang", func(h operator.Health) bool { return advises(h.Problems, "the policy's secrets has hung") })
	b.Must(os.Remove(file))
	b.Write("state/vault.key", string(key), testbed.Broker, 0o600)
	b.Must(os.WriteFile(pipe, key, 0))
	awaitHealthy(b)
}

func TestHealthOnlyWarnsOfAWorkspaceThatAnAgentSpoiled(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, "")
	b.Mkdir("home", testbed.Agent, 0o755)
	root := b.Mkdir("home/work", testbed.Agent, 0o755)
	b.Write("etc/policy.toml", fmt.Sprintf("version = 1\nworkspace.a.root = %q\nsubject.support = { account = 61002, purpose = \"work\", workspace = \"a\" }\n", root), testbed.Admin, 0o644)
	b.Start()
	awaitHealthy(b)
	for _, spoil := range []string{`mv work away`, `mv work away && ln -s away work`, `mv work away && mkdir -m 700 work`} {
		b.Run(testbed.Agent, "/bin/sh", "-c", "cd home && "+spoil).Want(0)
		awaitWarning(b, "workspace a is unavailable")
		b.Run(testbed.Admin, "broker", "doctor").Want(1, "workspace a")
		b.Run(testbed.Agent, "/bin/sh", "-c", "cd home && rm -df work && mv away work").Want(0)
		awaitHealthy(b)
	}
}

func TestHealthReportsASandboxThatAGrantNeedsAndTheHostLacks(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, "")
	program, err := os.ReadFile("/usr/bin/bwrap")
	if err != nil {
		t.Skipf("bubblewrap is not installed: %v", err)
	}
	broken := b.Write("bwrap", string(program), testbed.Admin, 0o644)
	policy := fmt.Sprintf("version = 1\nworkspace.a.root = %q\nsubject.support = { account = 61002, purpose = \"work\", workspace = \"a\" }\n", b.Mkdir("a", testbed.Broker, 0o755))
	b.Write("etc/policy.toml", policy, testbed.Admin, 0o644)
	// Only this broker, in a mount namespace of its own, sees a bubblewrap that cannot be run.
	cmd := b.Command(testbed.Admin, "/bin/sh", "-c", `mount --bind "$0" /usr/bin/bwrap && exec "$1" --config "$2" serve`, broken, filepath.Join(testbed.Bin, "broker"), b.Config)
	cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	cmd.Stderr = io.Discard
	serveWith(b, cmd)
	awaitHealthy(b)

	b.Write("etc/policy.toml", policy+pluginGrant("run", "support", "process.spawn", "/usr/bin/true", pluginOpen), testbed.Admin, 0o644)
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
	awaitProblem(b, "this host lacks the sandbox")
	b.Must(os.Chmod(broken, 0o755))
	awaitHealthy(b)
}

func TestHealthOnlyWarnsOfAPluginThatFailsOrIsDisabled(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, pluginGrant("tools", "support", "tool.call", "p/*", pluginOpen)).installed()
	awaitHealthy(b.Bed)
	b.Eventually("restarts are put off", func() bool { return strings.Contains(b.tool("crash", "{}").Message, "keeps failing") })
	awaitWarning(b.Bed, "plugin p keeps failing")
	b.Eventually("it works again", func() bool { return b.tool("customer", "{}").Exit == 0 })
	awaitHealthy(b.Bed)

	b.Run(testbed.Admin, "broker", "plugin", "disable", "p", "--by", "admin").Want(0)
	awaitWarning(b.Bed, "plugin p is disabled")
	b.pin(b.Request("plugin.enable", "--name", "p"))
	awaitHealthy(b.Bed)
}

func TestHealthReportsASocketOrLedgerThatWasRemoved(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	awaitHealthy(b)
	file := filepath.Join(b.State, "ledger.db")
	b.Must(os.Rename(file, file+".away"))
	awaitProblem(b, "ledger.db has been removed or replaced")
	b.Must(os.Rename(file+".away", file))
	awaitHealthy(b)

	for _, name := range []string{wire.AgentSocket, wire.KillSocket, wire.OperatorSocket} {
		b.Must(os.Remove(filepath.Join(b.Public, name)))
		if name == wire.OperatorSocket { // Health itself asks there.
			b.Run(testbed.Admin, "broker", "health").Want(1)
			b.Run(testbed.Admin, "broker", "doctor").Want(1, name+" has been removed or replaced", "restart")
		} else {
			awaitProblem(b, name+" has been removed or replaced")
		}
		b.Stop(syscall.SIGTERM)
		b.Start()
		awaitHealthy(b)
	}
}

func TestDatabaseWithAnUncheckedCertificateIsWarnedOfEverywhere(t *testing.T) {
	t.Parallel()
	const text = "its certificate is NOT CHECKED"
	b := testbed.New(t, testbed.People+testbed.Refunds)
	url, err := b.Postgres().Database()
	b.Must(err)
	// Linux delivers 0.0.0.0 to loopback, though by its spelling it is another host.
	b.UseDatabase(strings.Replace(url, "127.0.0.1", "0.0.0.0", 1))
	b.Run(testbed.Admin, "broker", "doctor").Want(0, text, "sslmode=verify-full")
	b.Start()
	b.Refund("ch_1", "1.00").Want(0)
	awaitWarning(b, text)
	if strings.Count(b.BrokerLog(), text) != 1 || strings.Count(b.Run(testbed.Admin, "broker", "doctor").Stdout, text) != 1 {
		t.Fatal("the log and doctor must each say so once")
	}

	b.Stop(syscall.SIGTERM)
	b.Write("etc/postgres-url", url, testbed.Broker, 0o600)
	b.Start()
	awaitHealthy(b)
	if strings.Count(b.BrokerLog(), text) != 1 || strings.Contains(b.Run(testbed.Admin, "broker", "doctor").Stdout, text) {
		t.Fatal("a server on loopback is warned of")
	}
}

func TestServerWithFsyncOffNeedsASettingAndAReplicaIsRefusedEvenSo(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	server := b.Postgres()
	url, err := server.Database()
	b.Must(err)
	db, err := sql.Open("pgx", url)
	b.Must(err)
	defer db.Close()
	var dir string
	b.Must(db.QueryRow(`SHOW data_directory`).Scan(&dir))
	_, err = db.Exec(`ALTER SYSTEM SET fsync = off`)
	b.Must(err)
	server.Crash()
	b.Must(server.Start())

	b.Start()
	b.Refund("ch_1", "1.00").Want(0)
	b.Stop(syscall.SIGTERM)
	b.UseDatabase(url)
	b.Run(testbed.Admin, "broker", "migrate").Want(1, "fsync off", "database_allow_fsync_off = true")
	b.Edit(b.Config, "", "database_allow_fsync_off = true\n")
	b.Run(testbed.Admin, "broker", "migrate").Want(0)
	b.Start()
	b.Refund("ch_2", "1.00").Want(0)
	awaitWarning(b, "database_allow_fsync_off is set")
	b.Stop(syscall.SIGTERM)

	b.Edit(b.Config, "off = true", "off = false")
	b.Run(testbed.Broker, "broker", "serve").Want(1, "fsync off")
	b.Edit(b.Config, "off = false", "off = true")
	server.Crash()
	b.Must(os.WriteFile(filepath.Join(dir, "standby.signal"), nil, 0o666))
	b.Must(os.Chmod(filepath.Join(dir, "standby.signal"), 0o666))
	b.Must(server.Start())
	b.Run(testbed.Broker, "broker", "serve").Want(1, "is a replica")
	wantRefundTraffic(b, 2, 200)
}
