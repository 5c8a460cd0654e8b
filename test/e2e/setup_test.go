package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"countersign/internal/request/wire"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// wantServeRefused runs a broker that must not start, and ends it if it does.
func wantServeRefused(b *testbed.Bed, texts ...string) {
	b.T.Helper()
	cmd, stderr := b.Command(testbed.Broker, "broker", "serve"), new(bytes.Buffer)
	cmd.Stderr = stderr
	b.Must(cmd.Start())
	defer time.AfterFunc(30*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait()
	for _, text := range texts {
		if cmd.ProcessState.ExitCode() != 1 || !strings.Contains(stderr.String(), text) {
			b.T.Fatalf("want exit 1 and %q, got %s:\n%s", text, cmd.ProcessState, stderr)
		}
	}
}

func TestSecondBrokerIsRefusedAndDisturbsNothing(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Run(testbed.Admin, "kill", "--by", "admin", "--subject", "other").Want(0)
	wantServeRefused(b, "another broker is running")
	elsewhere := b.Mkdir("state2", testbed.Broker, 0o700)
	b.Edit(b.Config, b.State, elsewhere)
	wantServeRefused(b, "another broker is listening")
	b.Edit(b.Config, elsewhere, b.State)
	b.Refund("ch_1", "1").Want(0)
	b.Run(testbed.Agent, "kill", "status").Want(0, "subject other")
	b.Export()
}

func TestNewerSchemaIsRefused(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	alterStoppedLedger(b, `PRAGMA user_version = 9999`)
	wantServeRefused(b, "schema 9999", "upgrade")
	b.Run(testbed.Admin, "broker", "export").Want(1, "schema 9999")
}

func TestFilesThatASubjectCouldChangeOrReadAreRefused(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Stop(syscall.SIGTERM)
	for _, c := range []struct {
		name string
		mode os.FileMode
		want string
	}{
		{"etc/broker.toml", 0o666, "could change"}, {"etc/policy.toml", 0o666, "could change"}, {"etc", 0o777, "could change"},
		{"run", 0o777, "could change"}, {"etc/stripe-key", 0o602, "could change"}, {"etc/stripe-key", 0o644, "could read"},
		{"etc/twilio-token", 0o604, "could read"}, {"state", 0o755, "chmod 700"},
	} {
		path := filepath.Join(b.Dir, c.name)
		info, err := os.Stat(path)
		b.Must(err)
		b.Must(os.Chmod(path, c.mode))
		wantServeRefused(b, c.want, path)
		b.Must(os.Chmod(path, info.Mode()))
	}
	b.Must(os.Chown(b.Policy, int(testbed.Agent), 0))
	wantServeRefused(b, "could change", b.Policy)
	b.Must(os.Chown(b.Policy, 0, 0))
	b.Start()
	b.Refund("ch_1", "1").Want(0)
}

func TestRootOrTheBrokerIsASubjectOnlyWithSingleAccount(t *testing.T) {
	t.Parallel()
	for _, as := range []testbed.Account{testbed.Admin, testbed.Broker} {
		b := testbed.New(t, testbed.People+testbed.Refunds)
		b.Edit(b.Policy, fmt.Sprint(testbed.Agent), fmt.Sprint(as))
		wantServeRefused(b, "single_account")
		b.Edit(b.Config, "", "single_account = true\n")
		b.Start()
		refundAs(b, as, "ch_1", "1").Want(0)
		if !strings.Contains(b.BrokerLog(), "no boundary") {
			t.Error("the broker does not say that there is no boundary")
		}
	}
}

// The policy grants nothing, so even a broker that wrongly started would contact nobody.
func TestBaseURLIsLoopbackOnlyAndNeverBesideALiveKey(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People)
	for _, good := range []string{b.Stripe.URL, b.Twilio.URL} {
		for _, bad := range []string{"http://simulator.invalid", "http://127.0.0.1@simulator.invalid", strings.Replace(good, "127.0.0.1", "localhost", 1)} {
			b.Edit(b.Config, `"`+good+`"`, `"`+bad+`"`)
			wantServeRefused(b, "base_url", "loopback")
			b.Edit(b.Config, `"`+bad+`"`, `"`+good+`"`)
		}
	}
	b.Start()
	b.Stop(syscall.SIGTERM)
	b.Write("etc/stripe-key", "sk_live_notAKey", testbed.Broker, 0o600)
	wantServeRefused(b, "[stripe]", "live")
	b.Edit(b.Config, fmt.Sprintf("base_url = %q", b.Stripe.URL), "")
	wantServeRefused(b, "[twilio]", "live")
}

func TestOnlyApplyChangesThePolicyAndAMisspeltKeyNeverLoads(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+"max_amount = 40\n")
	id := b.Refund("ch_1", "30").Want(5).ID
	b.Edit(b.Policy, "max_amount = 40", "max_amont = 5")
	where := fmt.Sprintf("policy.toml:%d", strings.Count(testbed.People+testbed.Refunds, "\n")+1)
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1, where, "max_amount")
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(1, where, "max_amount")
	b.Edit(b.Policy, "max_amont", "max_amount")
	b.Stop(syscall.SIGTERM)
	b.Start()
	b.Refund("ch_1", "6").Want(0)
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
	b.Refund("ch_1", "7").Want(4, "over_max_amount")
	b.Request("status", id).Want(4, "stale")
	wantRefunded(b, "", 600)
}

func TestInitInAScriptWithATerminalWritesTheFilesToFillIn(t *testing.T) {
	t.Parallel()
	const endOfInput = "\x04"
	for script, keys := range map[string]string{`"$@"; exit`: endOfInput, `timeout 50 "$@"; exit`: ""} {
		b := testbed.New(t, "")
		b.Must(os.Remove(b.Config))
		b.Must(os.Remove(b.Policy))
		cmd := b.Command(testbed.Admin, "/bin/sh", "-c", script, "sh", filepath.Join(testbed.Bin, "broker"), "--config", b.Config, "init")
		terminal := b.OpenTerminal(cmd)
		terminal.Answer("", keys)
		exit := <-terminal.Exit
		written, err := os.ReadFile(b.Policy)
		if exit != 0 || err != nil || !bytes.Contains(written, []byte("FILL IN")) {
			t.Errorf("%s: exit %d, %v, and the policy is %.200q", script, exit, err, written)
		}
	}
}

func TestInitSaysWhatToFillInAndThatIsEnough(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, "")
	b.Run(testbed.Admin, "broker", "init").Want(1, "overwrites nothing")
	b.Must(os.Remove(b.Config))
	b.Must(os.Remove(b.Policy))
	b.Run(testbed.Admin, "broker", "init").Want(0, "FILL IN", b.Config, b.Policy, "twilio-token", "stripe-key")
	for from, to := range map[string]string{
		`"/var/lib/countersign"`: fmt.Sprintf("%q", b.State),
		`"/run/countersign"`:     fmt.Sprintf("%q", b.Public),
		"\n[twilio]\n":           fmt.Sprintf("\n[twilio]\nbase_url = %q\n", b.Twilio.URL),
		"\n[stripe]\n":           fmt.Sprintf("\n[stripe]\nbase_url = %q\n", b.Stripe.URL),
	} {
		b.Edit(b.Config, from, to)
	}
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1)
	b.Edit(b.Config, `account_sid = ""`, fmt.Sprintf("account_sid = %q", simulator.TwilioAccountSID))
	b.Edit(b.Config, `verify_service = ""`, fmt.Sprintf("verify_service = %q", simulator.TwilioVerifyService))
	b.Edit(b.Policy, `account = ""`, fmt.Sprintf(`account = "%d"`, testbed.Agent))
	b.Edit(b.Policy, `account = ""`, fmt.Sprintf(`account = %d`, testbed.Operator))
	b.Edit(b.Policy, `phone = ""`, fmt.Sprintf("phone = %q", testbed.Phone))
	b.Run(testbed.Admin, "broker", "policy", "check").Want(0, "is valid")
	b.Start()
	b.Approve(b.Refund("ch_1", "30").Want(5).ID).Want(0)
	wantRefunded(b, "", 3000)
	if texts := b.Twilio.Messages(""); len(texts) != 0 {
		t.Errorf("texts were sent with no from: %v", texts)
	}
	b.Run(testbed.Stranger, "verify", "log", b.Export(), "--key", filepath.Join(b.Public, wire.PublicKey)).Want(0, "simulated")
}

func TestEveryCommandHasHelpWithAnExampleAndTakesJSON(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, "")
	listed := regexp.MustCompile(`(?m)^  ([a-z][a-z.-]*) +[A-Z]`)
	var visit func(program string, path ...string) int
	visit = func(program string, path ...string) (commands int) {
		help := b.Run(testbed.Stranger, program, append(path, "--help")...).Want(0, "Examples:", "--json").Stdout
		_, rest, _ := strings.Cut(help, "Examples:")
		if name := strings.Join(append([]string{"countersign-" + program}, path...), " "); !strings.Contains(rest, name) {
			t.Errorf("no example runs %s", name)
		}
		for _, sub := range listed.FindAllStringSubmatch(rest, -1) {
			if sub[1] != "help" && sub[1] != "completion" {
				commands += 1 + visit(program, append(path, sub[1])...)
			}
		}
		return commands
	}
	for _, program := range []string{"request", "approve", "kill", "verify", "broker"} {
		if visit(program) < 2 {
			t.Errorf("the help of %s lists no commands", program)
		}
		b.Run(testbed.Stranger, program, "nonesuch").Want(2)
	}
}
