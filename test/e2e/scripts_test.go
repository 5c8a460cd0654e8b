package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"countersign/test/phone"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// script returns a command for one of the repository's scripts. It uses the
// programs already built, and no variable of the caller's reaches it.
func script(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	// The copy can be read by any account, and may be edited.
	dir, err := os.MkdirTemp("/tmp", "cs-scripts-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	if out, err := exec.Command("sh", "-c", `cp -R ../../scripts ../../policy.toml "$0" && mkdir "$0/examples" && cp -R ../../examples/support "$0/examples" &&
		mkdir -p "$0/testdata/release1" && cp -R ../../testdata/release1/demo "$0/testdata/release1" &&
		go -C ../../examples/agent build -buildvcs=false -o "$0/obedient" ./cmd/obedient && chmod -R a+rX "$0"`, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	cmd := exec.Command(filepath.Join(dir, "scripts", name), args...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "COUNTERSIGN_BIN=" + testbed.Bin, "COUNTERSIGN_AGENT=" + filepath.Join(dir, "obedient")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // An interactive shell must not take the caller's terminal.
	return cmd
}

// wantScript runs a script, checks its exit code and output, and checks that it left nothing behind.
func wantScript(t *testing.T, cmd *exec.Cmd, exit int, texts ...string) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != exit {
		t.Fatalf("want exit %d, got %v:\n%s", exit, err, out)
	}
	for _, text := range texts {
		if !bytes.Contains(out, []byte(text)) {
			t.Fatalf("want %q in:\n%s", text, out)
		}
	}
	stage := regexp.MustCompile(`/tmp/countersign-\w+`).Find(out)
	if stage == nil {
		t.Fatalf("it named no folder:\n%s", out)
	}
	if _, err := os.Stat(string(stage)); err == nil {
		t.Errorf("%s is left behind", stage)
	}
	processes, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range processes {
		if line, _ := os.ReadFile(path); bytes.Contains(line, stage) {
			t.Errorf("%q is left running", line)
		}
	}
	return string(out)
}

func TestDemoBuildsAndKeepsTheAgentOutAsRoot(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("separate accounts need root")
	}
	cmd := exec.Command("../../scripts/demo")
	cmd.Env = append(os.Environ(), "COUNTERSIGN_BIN=")
	wantScript(t, cmd, 0, "not an approver", "stripe-key: Permission denied", "refunded 72.50 USD", "does not verify", "Every step did what it should")
}

func TestDemoAdmitsToNoBoundaryWithoutRoot(t *testing.T) {
	t.Parallel()
	cmd := script(t, "demo")
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(testbed.Stranger), Gid: uint32(testbed.Stranger)}
	}
	out := wantScript(t, cmd, 0, "NO BOUNDARY", "The agent just read the Stripe key", "refunded 72.50 USD", "Every step did what it should")
	if strings.Contains(out, "agent cannot") {
		t.Errorf("it claims a boundary:\n%s", out)
	}
}

func TestDemoRunsOnALedgerMadeByRelease1(t *testing.T) {
	t.Parallel()
	for _, as := range []testbed.Account{testbed.Admin, testbed.Stranger} {
		cmd := script(t, "demo", "--upgraded")
		if os.Geteuid() == 0 {
			cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(as), Gid: uint32(as)}
		}
		wantScript(t, cmd, 0, "schema-1.db", `"repeat":true`, "refunded 72.50 USD", "--since release1.jsonl", "Every step did what it should")
	}
}

func TestDemoFailsWhenAStepDoesNot(t *testing.T) {
	t.Parallel()
	cmd := script(t, "demo")
	path := filepath.Join(cmd.Dir, "policy.toml")
	policy, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(path, bytes.Replace(policy, []byte(`"25.00"`), []byte(`"75.00"`), 1), 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	wantScript(t, cmd, 1, "that should have exited 5")
}

func TestDemoShellActsAsEachRole(t *testing.T) {
	t.Parallel()
	cmd := script(t, "demo", "--shell")
	cmd.Stdin = strings.NewReader(`agent countersign-request stripe.refund --charge ch_2 --amount 3.21 --currency USD
received --json
operator countersign-approve list --json
admin countersign-kill status --json
echo "code=$(phone --code | tr 0-9 x)"
`)
	wantScript(t, cmd, 0, `"amount_refunded":321`, `"you":["oncall"]`, `"engaged":false`, "code=xxxxxx")
}

func TestDemoShellPrintsALinkThatWorks(t *testing.T) {
	t.Parallel()
	in := testbed.Install(t, "")
	cmd := script(t, "demo", "--shell")
	keyboard, err := cmd.StdinPipe()
	in.Must(err)
	screen := in.Background(cmd)
	see := func(pattern string) (found []string) {
		in.Eventually("the demo prints "+pattern, func() bool {
			found = regexp.MustCompile(pattern).FindStringSubmatch(screen())
			return found != nil
		})
		return found
	}
	see("Every step did what it should")
	link := see(`(http://localhost:\d+)/enroll#\w+\n`)
	oncall := phone.New(t, link[1], link[1])
	oncall.Enroll(strings.TrimSpace(link[0])).WantOK()
	oncall.SignIn().WantOK()
	fmt.Fprintln(keyboard, "agent countersign-request stripe.refund --charge ch_2 --amount 43.21 --currency USD --json")
	oncall.Approve(see(`"id":"(\w+)"[^\n]*needs_approval[^\n]*\n[^\n]*$`)[1]).WantOK()
	fmt.Fprintln(keyboard, "received --json; exit")
	see(`"amount_refunded":4321`)
	in.Must(cmd.Wait())
}

// liveCheck points the script at simulators.
func liveCheck(t *testing.T) (*exec.Cmd, *simulator.Twilio, *simulator.Stripe) {
	t.Helper()
	twilio, err := simulator.NewTwilio("")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(twilio.Close)
	stripe, err := simulator.NewStripe("")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stripe.Close)
	stripe.AddCharge("ch_9", 20000, "usd")
	cmd := script(t, "live-check")
	cmd.Env = append(cmd.Env, "COUNTERSIGN_LIVE_CHECK=yes", "STRIPE_KEY="+simulator.StripeKey, "STRIPE_CHARGE=ch_9",
		"TWILIO_ACCOUNT_SID="+simulator.TwilioAccountSID, "TWILIO_AUTH_TOKEN="+simulator.TwilioAuthToken,
		"TWILIO_VERIFY_SERVICE="+simulator.TwilioVerifyService, "TWILIO_FROM="+simulator.TwilioFrom, "APPROVER_PHONE="+testbed.Phone2,
		"TWILIO_BASE_URL="+twilio.URL, "STRIPE_BASE_URL="+stripe.URL)
	return cmd, twilio, stripe
}

func TestLiveCheckPassesAgainstTheSimulator(t *testing.T) {
	t.Parallel()
	cmd, twilio, stripe := liveCheck(t)
	keyboard, _ := cmd.StdinPipe()
	screen, _ := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	var out string
	for lines := bufio.NewScanner(screen); lines.Scan(); {
		if out += lines.Text() + "\n"; strings.HasSuffix(lines.Text(), "type its code:") {
			fmt.Fprintln(keyboard, twilio.Code(testbed.Phone2))
		}
	}
	if err := cmd.Wait(); err != nil || !strings.Contains(out, "After a cancel") || stripe.Refunded("ch_9") != 7250 {
		t.Fatalf("%v, with %d refunded:\n%s", err, stripe.Refunded("ch_9"), out)
	}
}

func TestLiveCheckNeedsConsentAndATestKey(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]string{
		"COUNTERSIGN_LIVE_CHECK=": "needs COUNTERSIGN_LIVE_CHECK=yes",
		"STRIPE_KEY=sk_live_1":    "must be a test key",
		"STRIPE_KEY=rk_live_1":    "must be a test key",
	} {
		cmd, _, stripe := liveCheck(t)
		cmd.Env = append(cmd.Env, setting)
		out, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != 2 || !bytes.Contains(out, []byte(want)) || stripe.Refunded("ch_9") != 0 {
			t.Errorf("%s: exit %d:\n%s", setting, cmd.ProcessState.ExitCode(), out)
		}
	}
}

func TestSupportDeskWorksAWeek(t *testing.T) {
	t.Parallel()
	if servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); servers == nil {
		t.Skip("PostgreSQL is not installed")
	}
	wantScript(t, script(t, "../examples/support/week"), 0, "The week is over.")
	if policy, _ := os.ReadFile("../../examples/support/desk.toml"); bytes.Count(policy, []byte("\n")) >= 80 {
		t.Error("the desk's policy has 80 lines or more")
	}
}
