package release

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

// setUp starts a broker whose policy is the stored one, with a grant for every other action.
func (s *story) setUp() {
	s.fillHome(s.Dir)
	s.Stripe.AddAccount("acct_1")
	s.Stripe.AddPaymentMethod("cus_1", "pm_1", simulator.CardSucceeds)
	s.Stripe.AddPaymentMethod("cus_1", "pm_declined", simulator.CardDeclines)

	const free, held = `approval = "never"`, `approvers = ["oncall"]`
	policy := strings.ReplaceAll(Read(s.T, "policy.toml"), Home, s.Dir) + fmt.Sprintf("[[egress]]\nto = %q\n", s.site)
	plugin := fmt.Sprintf("resource = \"tiny\"\ndirs = [%q]\n%s", filepath.Join(s.Dir, "plugin"), held)
	for _, grant := range [][2]string{
		{"stripe.charge", free + "\ncurrency = \"USD\""},
		{"stripe.transfer", free + "\ncurrency = \"USD\""},
		{"message.send", free},
		{"fs.delete", free},
		{"net.connect", fmt.Sprintf("%s\nresource = \"%s/**\"\naddresses = [\"127.0.0.1/32\"]", free, s.site)},
		{"process.spawn", free + "\nresource = \"/usr/bin/echo\"\nargs = [\"*\"]"},
		{"host.use", free + "\nresource = \"WebSearch\""},
		{"schedule.modify", held},
		{"schedule.list", ""},
		{"plugin.update", plugin},
		{"plugin.enable", plugin},
	} {
		policy += fmt.Sprintf("[[grant]]\nid = %q\nsubject = \"support\"\npurpose = \"remediation\"\naction = %[1]q\n%s\n", grant[0], grant[1])
	}
	s.Write("etc/policy.toml", policy, testbed.Admin, 0o644)

	s.admin("broker init", "--config", filepath.Join(s.Dir, "new", "broker.toml"))
	s.record("broker secret set", s.SetSecret("stripe", simulator.StripeKey)).Want(0)
	s.SetSecret("token", "the-plugins-secret").Want(0)
	s.SetSecret("spare", "a-spare-secret").Want(0)
	s.admin("broker secret list")
	s.admin("broker secret delete", "spare")
	s.agent("grants (broker down)")
	s.admin("broker health (broker down)")
	s.Start()
	s.admin("broker serve (already running)")
	s.admin("broker doctor")
	s.admin("broker sandbox")
	s.step(testbed.Agent, "verify boundary", "--config", s.Config)
}

func (s *story) payments() {
	s.agent("grants")
	id := s.refund("done", "ch_1", "5.00", "--key", "ticket-1").Want(0).ID
	s.refund("repeat", "ch_1", "5.00", "--key", "ticket-1")
	s.refund("key reused", "ch_1", "6.00", "--key", "ticket-1")
	s.refund("denied", "ch_1", "400.00")
	s.refund("bad amount", "ch_1", "five")
	s.agent("status (done)", id)
	s.agent("status (not found)", "nosuchid")
	s.agent("status (usage)")
	s.Write("receipt.json", s.agent("receipt", id).Want(0).Stdout, testbed.Admin, 0o644)
	s.step(testbed.Stranger, "request stripe.refund (unknown account)", "--charge", "ch_1", "--amount", "1", "--currency", "USD")
	s.agent("stripe.charge", "--customer", "cus_1", "--amount", "3.00", "--currency", "USD").Want(0)
	s.agent("stripe.charge (failed)", "--customer", "cus_1", "--payment-method", "pm_declined", "--amount", "4.00", "--currency", "USD")
	s.agent("stripe.transfer", "--destination", "acct_1", "--amount", "3.00", "--currency", "USD").Want(0)
}

func (s *story) approvals() {
	id := s.refund("pending", "ch_2", "30.00", "--reason", "arrived broken").Want(5).ID
	s.CodeFor(id, "oncall")
	s.agent("status (pending)", id)
	s.agent("wait (timed out)", id, "--timeout", "10ms")
	s.operator("approve list (pending)")
	s.operator("approve show", id)
	s.converse("approve watch", s.command(testbed.Operator, "approve watch", "--approved-by", "oncall"), "", 1)
	s.operator("approve (wrong code)", "0000000", "--approved-by", "oncall", "--id", id)
	s.step(testbed.Agent, "approve (not an approver)", "0000000", "--approved-by", "oncall", "--id", id)
	s.operator("approve send", id, "--uses", "3", "--for", "1h").Want(0)
	s.operator("approve (done)", s.CodeFor(id, "oncall"), "--approved-by", "oncall", "--id", id).Want(0)
	s.operator("approve list (reusable)")
	s.operator("approve revoke", id, "--by", "oncall")
	s.operator("approve deny", s.Refund("ch_3", "31.00").ID, "--denied-by", "oncall")
	s.agent("cancel", s.Refund("ch_3", "32.00").ID)
	s.agent("list")
}

func (s *story) otherActions() {
	s.agent("message.send", "--to", "buyer@customers.example", "--subject", "Hello", "--body", "Hello").Want(0)
	s.agent("net.connect", "--url", s.site+"/page").Want(0)
	s.agent("fs.read (file)", "--path", "status.txt").Want(0)
	s.agent("fs.read (folder)", "--path", ".").Want(0)
	s.approved("fs.write", "--path", "new.txt", "--content", "new")
	s.agent("fs.delete", "--path", "new.txt").Want(0)
	s.agent("process.spawn", "--", "/usr/bin/echo", "hello").Want(0)
	s.agent("host.use", "--tool", "WebSearch", "--input", `{"query":"refunds"}`).Want(0)
	for name, tool := range map[string]string{"allowed": "WebSearch", "denied": "WebFetch"} {
		name = "request hook (" + name + ")"
		hook := s.command(testbed.Agent, name, "claude-code")
		hook.Stdin = strings.NewReader(fmt.Sprintf(`{"hook_event_name":"PreToolUse","tool_use_id":%q,"cwd":%q,"tool_name":%[1]q,"tool_input":{"url":"https://shop.example/"}}`, tool, s.Dir))
		s.finish(name, hook)
	}
}

func (s *story) plugins() {
	dir := filepath.Join(s.Dir, "plugin")
	s.approved("plugin.install", "--name", "tiny", "--dir", dir, "--", "./tiny")
	s.approved("plugin.update", "--name", "tiny", "--dir", dir, "--env", "MODE=new", "--", "./tiny")
	s.admin("broker plugin disable", "tiny", "--by", "admin")
	s.admin("broker plugin list")
	s.approved("plugin.enable", "--name", "tiny")
	s.admin("broker policy suggest", "tiny")
	s.agent("tool.call (done)", "--resource", "tiny/token").Want(0)
	id := s.agent("tool.call (unknown)", "--resource", "tiny/crash").Want(7).ID
	s.operator("approve list (unknown)")
	s.operator("approve settle", id, "--by", "oncall", "--outcome", "done")
}

func (s *story) schedules() {
	id := s.approved("schedule.create", "--name", "status", "--action", "fs.read", "--args", `{"path":"status.txt"}`, "--every", "1h", "--lasts", "7d")
	s.approved("schedule.modify", "--name", "status", "--every", "2h")
	s.agent("schedule.list")
	s.admin("broker schedule list")
	s.admin("broker schedule cancel", id, "--by", "admin").Want(0)
}

func (s *story) runs() {
	run := []string{"--subject", "helpdesk", "--purpose", "remediation", "--task", "Refund order 1001"}
	var started struct{ Token string }
	narrowed := []string{"--for-provider", "desk", "--for-id", "7", "--for-channel", "email", "--lasts", "30m",
		"--actions", "9", "--only", "record.read,note.write,stripe.*", "--per-run", "20", "--currency", "USD"}
	s.step(testbed.Launcher, "broker run start", append(narrowed, run...)...).Want(0).Decode(&started)
	s.RunToken = started.Token
	s.record("request note.write", s.InRun("note.write", "--resource", "order/1001", "--text", "The customer called")).Want(0)
	s.record("request record.read", s.InRun("record.read", "--resource", "order/1001")).Want(0)
	s.record("request stripe.refund (untrusted)", s.InRun("stripe.refund", "--charge", "ch_1", "--amount", "1", "--currency", "USD"))
	s.send("grants (invalid run)", `{"op":"grants","run":"`+started.Token+`"}`)
	s.step(testbed.Launcher, "broker run end", started.Token)
	s.admin("broker run exec", append(run, "--", "/bin/sh", "-c", "exit 9")...)
}

func (s *story) wire() {
	const submit = `{"op":"submit","action":"stripe.refund","args":{"charge":"ch_3","amount":%q,"currency":"USD"},"key":%[1]q}`
	done := s.send("submit (done)", fmt.Sprintf(submit, "2.00"))
	pending := s.send("submit (pending)", fmt.Sprintf(submit, "33.00"))
	s.send("submit (denied)", fmt.Sprintf(submit, "400.00"))
	s.send("submit (list of values)", `{"op":"submit","action":"process.spawn","args":{"argv":["/usr/bin/echo","hello"]}}`)
	s.send("status", `{"op":"status","id":"`+done+`"}`)
	s.send("status (not found)", `{"op":"status","id":"nosuchid"}`)
	s.send("receipt", `{"op":"receipt","id":"`+done+`"}`)
	s.send("wait", `{"op":"wait","id":"`+pending+`","wait_ms":1}`)
	s.send("cancel", `{"op":"cancel","id":"`+pending+`"}`)
	s.send("list", `{"op":"list"}`)
	s.send("grants", `{"op":"grants"}`)
	s.send("grants (unknown field)", `{"op":"grants","subject":"helpdesk"}`)
}

func (s *story) mcp() {
	const start = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"story","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
`
	s.converse("mcp (list)", s.command(testbed.Agent, "mcp"), start+`{"jsonrpc":"2.0","id":2,"method":"tools/list"}`+"\n", 2)
	call := `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"fs_read","arguments":{"path":"status.txt"}}}`
	s.converse("mcp (call)", s.command(testbed.Agent, "mcp"), start+call+"\n", 2)
}

func (s *story) killSwitch() {
	s.step(testbed.Agent, "kill status (clear)")
	s.operator("kill (approver)", "--by", "oncall", "--subject", "helpdesk", "--reason", "it looks wrong").Want(0)
	s.admin("kill (root)", "--by", "admin", "--reason", "it looks wrong").Want(0)
	s.admin("kill status (engaged)")
	s.admin("broker health")
	s.operator("approve list (engaged)")
	s.refund("killed", "ch_1", "1.00")
	s.operator("kill resume (approver)", "--by", "oncall")
	s.admin("kill resume", "--by", "admin").Want(0)
}

func (s *story) policies() {
	s.admin("broker policy explain", "--subject", "support", "stripe.refund", "--charge", "ch_1", "--amount", "30", "--currency", "USD")
	s.admin("broker policy check (invalid)", s.Write("etc/invalid.toml", "version = 1\nsubjekt = 1\n", testbed.Admin, 0o644))
	s.Edit(s.Policy, `approve_above = "25.00"`, `approve_above = "1.00"`)
	s.admin("broker policy check")
	s.admin("broker policy check (against the log)", "--against-log")
	s.admin("broker policy apply", "--by", "admin").Want(0)
	s.admin("broker policy show")
	s.admin("broker policy history")
}

func (s *story) evidence() {
	_, err := s.Stripe.OutsideRefund("ch_1", 100)
	s.Must(err)
	s.admin("broker reconcile")
	s.admin("broker key rotate", "--by", "admin")
	s.admin("broker checkpoint")
	text := s.admin("broker export").Want(0).Stdout
	log := s.Write("log.jsonl", text, testbed.Admin, 0o644)
	edited := s.Write("edited.jsonl", strings.Replace(text, `"amount":500`, `"amount":100`, 1), testbed.Admin, 0o644)
	key := "--key=" + filepath.Join(s.Public, "broker.pub")
	s.admin("verify log", log, key)
	s.admin("verify log (edited)", edited, key)
	s.admin("verify log (since)", log, key, "--since", "receipt.json")
	s.admin("verify log (list)", log, key, "--list")
	s.admin("verify receipt", "receipt.json", key)
	s.admin("verify effects", log, key)
	s.admin("verify report", log, key, "--policy", s.Policy, "--output", "report.html")
	assessment := s.Write("assessment.json", s.admin("verify conformance").Stdout, testbed.Admin, 0o644)
	s.admin("verify conformance (check)", "--check", assessment)
	s.admin("verify conformance (invalid)", "--check", "receipt.json")
}

func (s *story) ledgers() {
	backup := filepath.Join(s.Mkdir("backups", testbed.Broker, 0o700), "backup")
	s.admin("broker backup", backup).Want(0)
	s.Stop(syscall.SIGTERM)
	s.admin("broker restore", backup, "--by", "admin").Want(0)
	url, err := s.Postgres().Database()
	s.Must(err)
	s.UseDatabase(url)
	s.admin("broker migrate").Want(0)
	s.admin("broker restore (in place)", "--in-place", "--by", "admin").Want(0)
}
