//go:build linux

package manual

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

const (
	agent, oncall, root = "support-agent", "oncall", "root"
	policyFile          = "/etc/countersign/policy.toml"
)

// toml returns a page's first block of TOML.
func (m *machine) toml() string {
	return regexp.MustCompile("(?s)```toml\n(.*?)```").FindStringSubmatch(m.read("../../docs/" + m.page))[1]
}

func (m *machine) installWithCodes() {
	m.page = "install.md"
	m.as(root, "useradd").Want(0)
	m.as(root, "useradd").Want(0)
	m.as(root, "--govern other").Want(0, "FILL IN")
	fill := func(file string, pairs ...string) {
		text := m.read("/etc/countersign/" + file)
		for i := 0; i < len(pairs); i += 2 {
			text = strings.Replace(text, pairs[i], pairs[i+1], 1)
		}
		m.edit(file, text)
	}
	// Without [admin], the later pages' changes need no approval each.
	fill("policy.toml", `account = ""`, `account = "support-agent"`, `account = ""`, "account = \"oncall\"\ntexts_per_hour = 100", `phone = ""`, `phone = "`+testbed.Phone+`"`,
		"[admin]\napprovers = [\"oncall\"]", "", "per_day = \"1000.00\"", "per_day = \"1000.00\"\nreusable_uses = 5\nreusable_for = \"1h\"")
	fill("broker.toml", `account_sid = ""`, `account_sid = "`+simulator.TwilioAccountSID+`"`, `verify_service = ""`, `verify_service = "`+simulator.TwilioVerifyService+`"`,
		"# from", "from", `# base_url = "http://127.0.0.1:7001"`, `base_url = "`+m.Twilio.URL+`"`, `# base_url = "http://127.0.0.1:7002"`, `base_url = "`+m.Stripe.URL+`"`)
	m.edit("stripe-key", simulator.StripeKey)
	m.edit("twilio-token", simulator.TwilioAuthToken)
	m.as(root, "doctor").Want(0)
	m.as(root, "systemctl").Want(0)
	m.hold("31")
	m.approveAt(m.atTerminal(root, "countersign-approve"))
	m.wantRefunds(2)
}

// hold asks for a refund that needs a person. ID then stands for it.
func (m *machine) hold(amount string) {
	m.words["ID"] = idOf(m.script(agent, "countersign-request stripe.refund --charge ch_2 --currency USD --amount "+amount).Want(5))
	m.code()
}

// code waits until ID has a code out, and reads that from the phone.
func (m *machine) code() string {
	m.Eventually("a code is out", func() bool {
		return strings.Contains(m.script(oncall, "countersign-approve show --json "+m.words["ID"]).Stdout, `"state":"sent"`)
	})
	return m.Twilio.Code(testbed.Phone)
}

func (m *machine) approveAt(screen *testbed.Terminal) {
	code := m.code()
	screen.Answer("[y/", "y\n")
	screen.Answer("ode", code+"\n")
	m.wantExit(screen, 0)
}

func (m *machine) approve() {
	m.script(oncall, "countersign-approve --approved-by oncall --id "+m.words["ID"]+" "+m.code()).Want(0)
}

func (m *machine) approving() {
	m.page = "approving.md"
	m.hold("32")
	m.approveAt(m.atTerminal(oncall, "countersign-approve --approved-by"))
	m.hold("33")
	watch := m.atTerminal(oncall, "watch")
	watch.Answer("33.00", "\x03")
	m.as(oncall, "list").Want(0, "33.00")
	m.as(oncall, "show").Want(0, "33.00")
	m.as(oncall, "deny").Want(0)
	m.script(agent, "countersign-request status "+m.words["ID"]).Want(4, "only the mug")
	m.hold("34")
	m.as(oncall, "send ID").Want(0)
	m.as(oncall, "--channel call").Want(0)
	m.as(oncall, "--uses").Want(0)
	m.approve()
	m.as(oncall, "revoke").Want(0)
	m.wantRefunds(4)
	m.as(oncall, "away").Want(0)
	m.script(oncall, "countersign-approve away --by oncall --back").Want(0)
	m.as(oncall, "kill").Want(0)
	m.script(root, "countersign-kill resume --by admin").Want(0)
}

func grant(subject, action, keys string) string {
	return fmt.Sprintf("\n[[grant]]\nid = \"%s-%s\"\nsubject = %[1]q\npurpose = \"remediation\"\naction = %[2]q\n%s\n", subject, action, keys)
}

func (m *machine) apply() { m.script(root, "countersign-broker policy apply --by admin").Want(0) }

func (m *machine) actions() {
	m.page = "actions.md"
	m.script("owner", "chmod 700 ~; echo fine >project/status.txt; chmod 600 project/status.txt\n"+m.line("setfacl")+m.line("setfacl")).Want(0)
	m.Edit(policyFile, "[subject.support]", "[workspace.home]\nroot = \"/home/owner/project\"\n[subject.support]\nworkspace = \"home\"")
	m.AppendTo(policyFile, grant("support", "fs.read", `resource = "**"`)+grant("support", "schedule.create", "resource = \"fs.read\"\napprovers = \"oncall\""))
	m.apply()
	m.script(agent, "countersign-request fs.read --path status.txt").Want(0, "fine")
	m.words["ID"] = idOf(m.as(agent, "schedule.create").Want(5))
	m.approve()
	m.as(root, "schedule cancel").Want(0)
}

func (m *machine) tools() {
	m.page = "tools.md"
	m.Edit(policyFile, `workspace = "home"`, `workspace = "main"`)
	m.AppendTo(policyFile, m.toml())
	m.as(root, "install -d").Want(0)
	m.script(root, `printf '#!/bin/sh\nmkdir -p "$3" && cp -R %s/node_modules "$3"\n' "`+os.Getenv("COUNTERSIGN_FILESYSTEM_SERVER")+`" >/usr/local/sbin/npm; chmod 755 /usr/local/sbin/npm`).Want(0)
	m.as(root, "npm install").Want(0)
	m.apply()

	m.script(root, `mkdir .cursor; echo '{"mcpServers": {"notes": {"command": "node", "args":
		["/opt/plugins/files/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js", "/srv/support"]}}}' >.cursor/mcp.json`).Want(0)
	m.as(root, "plugin import").Want(0, "notes/")
	m.as(root, "policy apply").Want(0)

	m.as(root, "policy apply").Want(0)
	m.words["ID"] = idOf(m.as(root, "plugin.install").Want(5))
	m.approveAt(m.atTerminal(root, "countersign-approve"))
	m.as(root, "policy suggest").Want(0)
	m.as(root, "policy apply").Want(0)
	m.words["ID"] = idOf(m.as(root, "tool.call").Want(5))
	m.approve()
	m.script(agent, "countersign-request status --json "+m.words["ID"]).Want(0, "hello")
}

func (m *machine) auditing() {
	m.page = "auditing.md"
	m.script(root, "cp /run/countersign/broker.pub "+policyFile+" .").Want(0)
	m.as(root, "broker checkpoint").Want(0)
	m.as(root, "broker export >").Want(0)
	m.as(root, "verify log").Want(0, "simulated")
	m.as(root, "verify effects").Want(0, "confirmed")
	m.as(root, "approver export").Want(0)
	m.as(root, "--approvers").Want(0)
	m.as(root, "--since").Want(0)
	m.script(agent, "cp /run/countersign/broker.pub .\n"+m.line("request receipt")+m.line("verify receipt")).Want(0, "oncall")
	m.as(root, "verify report").Want(0)
	m.as(root, "--format csv").Want(0, "subject")
	m.as(root, "--effects").Want(0)
	m.script(root, "cat january.csv page.html").Want(0, "reference", "<html")
}

func (m *machine) operations() {
	m.page = "operations.md"
	m.Stripe.Arm(simulator.Fault{Kind: simulator.DropRequest, Method: "POST", Path: "/v1/refunds", Times: -1})
	m.words["ID"] = idOf(m.script(agent, "countersign-request stripe.refund --charge ch_3 --currency USD --amount 1").Want(7))
	m.as(root, "kill --by").Want(0)
	m.as(root, "kill status").Want(0, "refunds look wrong")
	m.script(root, m.line("settle ID")).Want(0)
	m.as(root, "settle --all").Want(0)
	m.as(root, "kill resume").Want(0)
	m.script(root, "echo dummy-token >token\n"+m.line("secret set")+"countersign-broker secret list").Want(0, "search")
}

func (m *machine) runsAndPolicy() {
	m.page = "policy.md"
	m.script(root, `useradd office-agent; useradd coder; sed 's/max_amount = "200.00"/max_amount = "160.00"/' `+policyFile+` >/srv/new.toml
		printf '[subject.assistant]\naccount = "office-agent"\n[subject.coder]\naccount = "coder"\npurpose = "coding"\n' >>/srv/new.toml`).Want(0)
	m.AppendTo("/srv/new.toml", strings.Replace(grant("assistant", "tool.call", "resource = \"chat/*\"\napproval = \"never\""), "remediation", "office", 1))
	m.script(root, "cd /srv\n"+m.line("policy check")+m.line("policy explain")+m.line("policy apply")).Want(0, "is valid", "need approval")
	m.as(root, "run start").Want(0)
	m.script("coder", "countersign-request net.connect --url https://docs.example/a").Want(4)
	m.as(root, "--from-log").Want(0, "https://docs.example/a")

	m.page = "runs.md"
	m.Edit(policyFile, "purpose = \"remediation\"\n", "")
	m.apply()
	m.script(root, m.line("run start")+m.line("run end")).Want(0)
	const inWorkspace = "cd /srv/support; printf '#!/bin/sh\\ncountersign-request grants\\n' >agent; chmod 755 agent\n"
	m.script(root, inWorkspace+m.line("run exec")).Want(0, "stripe.refund")
	m.page = "coding-agents.md"
	m.script(root, inWorkspace+m.line("--confine")).Want(0, "stripe.refund")
}

// goingBack follows the steps on a ledger that release 1 made, though with today's programs.
func (m *machine) goingBack() {
	m.page = "install.md"
	m.stop()
	source, err := testbed.Root()
	m.Must(err)
	m.script(root, `cd /var/lib/countersign; rm -rf ./*; cp -R "`+source+`"/testdata/release1/demo/state/* .; chown -R countersign: .; chmod -R go= .
		countersign-kill --by admin --subject support --reason "after the upgrade"`).Want(0)
	m.script(root, m.line("cd /var/lib")+m.line("install -d")+m.line("cp -p")+m.line("restore --in-place")).Want(0)
	if status := m.script(root, "countersign-kill status").Want(0).Stdout; strings.Contains(status, "after the upgrade") {
		m.T.Fatalf("it is still the newer ledger: %s", status)
	}
}
