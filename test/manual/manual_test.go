//go:build linux

package manual

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"countersign/test/phone"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// Three programs are stood in for: systemctl, npm, and a coding agent. The recipes of agents.md have tests of their own, in test/e2e.
func TestEveryCommandOfTheManualWorks(t *testing.T) {
	if _, err := exec.LookPath("sudo"); err != nil || os.Getenv("COUNTERSIGN_FILESYSTEM_SERVER") == "" {
		t.Skip("it needs sudo, and COUNTERSIGN_FILESYSTEM_SERVER as .ci/run sets it")
	}
	testbed.Isolated(t, func() {
		m := newMachine(t)
		m.tutorial()
		m.codingAgent()
		m.shop()
		m.uninstall()
		m.installWithCodes()
		m.approving()
		m.actions()
		m.tools()
		m.auditing()
		m.operations()
		m.runsAndPolicy()
		m.goingBack()
		for _, c := range m.commands {
			if !c.wasTyped && c.page != "agents.md" {
				t.Errorf("%s: nothing types %s", c.page, c.text)
			}
		}
	})
}

func (m *machine) tutorial() {
	m.page = "tutorial.md"
	demo := exec.Command("bash", "-c", m.line("scripts/demo"))
	demo.Dir, demo.Env = "../..", append(os.Environ(), "COUNTERSIGN_BIN="+testbed.Bin)
	screen := m.OpenTerminal(demo)
	screen.Answer("/enroll#", "PS1='ready'\\>\n")
	step := func(holds, want string) {
		screen.Answer("ready>", m.line(holds))
		screen.Answer(want, "")
	}
	step("grants", "approval: sometimes")
	step("--amount 10", "done (confirmed)")
	step("--amount 300", "over_max_amount")
	step("--amount 40", "pending")
	screen.Answer("ready>", "until phone | tail -n 2 | grep -q 'refund 40.00' && phone | tail -n 1 | grep -q Verify; do sleep 0.1; done\n")
	step("phone", "refund 40.00")
	code := regexp.MustCompile(`code is: (\d+)`).FindStringSubmatch(screen.Answer("ready>", m.line("countersign-approve")))
	screen.Answer("[y/", "y\n")
	screen.Answer("ode", code[1]+"\n")
	screen.Answer("done (confirmed)", "")
	screen.Answer("ready>", `sed -i 's/max_amount = "200.00"/max_amount = "50.00"/' etc/policy.toml`+"\n")
	step("policy check", "is valid")
	step("policy apply", "version")
	step("policy explain", "over_max_amount")
	step("kill --by", "stopped")
	step("--amount 5", "killed")
	step("resume", "\n")
	step("export", "\n")
	step("verify log", "over_max_amount")
	screen.Answer("ready>", "exit\n")
	m.wantExit(screen, 0)
}

func (m *machine) wantExit(screen *testbed.Terminal, want int) {
	m.T.Helper()
	m.Eventually("the command ends", func() bool { return len(screen.Exit) > 0 })
	if got := <-screen.Exit; got != want {
		m.T.Fatalf("exit %d: %s", got, screen.Screen())
	}
}

func (m *machine) codingAgent() {
	m.page = "coding-agents.md"
	m.script("root", `useradd --create-home owner; install -d -o owner ~owner/project
		printf '#!/bin/sh\necho "$ANTHROPIC_API_KEY" >seen\n' >/usr/local/bin/claude; chmod 755 /usr/local/bin/claude`).Want(0)
	first := m.OpenTerminal(m.shell("owner", m.line("cd ~/project")+m.line("-- claude")))
	first.Answer("(not shown)", "sk-dummy-key\r")
	m.wantExit(first, 0)
	if seen := m.read("/home/owner/project/seen"); len(seen) < 2 || strings.Contains(seen, "dummy") {
		m.T.Fatalf("the agent had the key %q", seen)
	}
	watch := m.atTerminal("owner", "watch")
	watch.Answer("0 waiting", "\x03")
	m.as("owner", "kill").Want(0)
	m.as("owner", "export").Want(0)
	set := m.atTerminal("owner", "secret set")
	set.Answer("(not shown)", "sk-another-key\r")
	m.wantExit(set, 0)
	m.script("owner", `grep -q '"type":"kill"' log.jsonl; countersign-run --stop`).Want(0)
}

// shop goes from nothing to a refund that is approved on the page. Its one edit is for the simulator.
func (m *machine) shop() {
	m.page = "install.md"
	init := m.atTerminal("root", "broker init")
	init.Answer("Choose", "\n")
	init.Answer("page.", "192.0.2.7\n")
	init.Answer("refuse an IP address", "\n")
	init.Answer("currency, such as", "usd\n")
	init.Answer("needs no person", "\n")
	init.Answer("own account", "countersign\n")
	init.Answer("is Countersign's", "\n")
	init.Answer("Make it?", "\n")
	init.Answer("(not shown)", "pk_test_1\r")
	init.Answer("starts with rk_", "")
	init.Answer("(not shown)", simulator.StripeKey+"\r")
	if shown := init.Answer("Next:", ""); strings.Contains(shown, simulator.StripeKey) {
		m.T.Fatalf("the screen was %s", shown)
	}
	m.wantExit(init, 0)
	m.Edit("/etc/countersign/broker.toml", `# base_url = "http://127.0.0.1:7002"`, `base_url = "`+m.Stripe.URL+`"`)
	if check := m.script("root", "countersign-broker policy check").Want(0); strings.Contains(check.Stdout+check.Stderr, "arning") {
		m.T.Fatalf("%s%s", check.Stdout, check.Stderr)
	}
	m.as("root", "systemctl").Want(0)

	oncall := phone.New(m.T, "http://localhost:8470", "http://localhost:8470")
	m.Eventually("the page is up", func() bool { return oncall.Get("/healthz").Status == 200 })
	oncall.Enroll(regexp.MustCompile(`http://\S+`).FindString(m.as("root", "enroll").Want(0).Stdout)).WantOK()
	oncall.SignIn().WantOK()
	id := idOf(m.as("root", "stripe.refund").Want(5))
	m.wantRefunds(0)
	oncall.Get("/").WantOK("60.00")
	oncall.Approve(id).WantOK()
	m.script("support-agent", "countersign-request wait "+id).Want(0, "confirmed")
	m.wantRefunds(1)

	// The owner's private broker is now beside a system's, of which the owner is no approver.
	const private = " --config ~/.local/state/countersign/broker.toml"
	m.script("owner", "countersign-kill resume --by owner"+private+"; cd project; countersign-run --private -- true").Want(0)
	m.script("owner", "countersign-kill --by owner").Want(0, "private broker is stopped", "system's broker is not")
	m.script("owner", "cd project; countersign-run --private -- true").Want(3)
	m.script("owner", "countersign-kill status").Want(0, "no switch")
}

func idOf(r testbed.Result) string { return strings.Fields(r.Stdout)[0] }

func (m *machine) wantRefunds(n int) {
	m.T.Helper()
	if got := m.Stripe.Refunds(); len(got) != n {
		m.T.Fatalf("Stripe has %+v", got)
	}
}
