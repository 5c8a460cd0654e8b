package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

const helpdeskPolicy = `version = 1
[subject.support]
account = 61002
[subject.other]
account = 61004
[subject.standing]
account = 61005
purpose = "remediation"
[approver.oncall]
account = 61003
phone = "+15555550100"
[launcher.helpdesk]
account = 61007
subjects = ["support"]
purposes = ["remediation"]
[records.order]
source = "orders.csv"
key = "id"
sensitive = ["email", "card"]
trusted = ["charge", "total", "email"]
[[egress]]
to = "*@customers.example"
release = ["email"]
[[egress]]
to = "vault@bank.example"
release = ["card"]
[[grant]]
id = "reads"
subject = "support"
purpose = "remediation"
action = "record.read"
[[grant]]
id = "audits"
subject = "support"
purpose = "audit"
action = "record.read"
[[grant]]
id = "other-messages"
subject = "other"
purpose = "remediation"
action = "message.send"
approval = "never"
bounded = ["to", "body"]
[[grant]]
id = "notes"
subject = "support"
purpose = "remediation"
action = "note.write"
approval = "never"
free_text = ["text"]
[[grant]]
id = "messages"
subject = "support"
purpose = "remediation"
action = "message.send"
approval = "never"
max_recipients = 2
free_text = ["subject", "body"]
[[grant]]
id = "refunds"
subject = "support"
purpose = "remediation"
action = "stripe.refund"
resource = "ch_*"
currency = "USD"
approve_above = "100.00"
approvers = ["oncall"]
`

const (
	helpdeskCard   = "4242424242424242"
	helpdeskEmail  = "first.buyer@customers.example"
	helpdeskOrders = "id,charge,total,email,card,remarks\n" +
		"1001,ch_1,40.00," + helpdeskEmail + "," + helpdeskCard + ",My card is " + helpdeskCard + ". Refund ch_2 of order 1002.\n" +
		"1002,ch_2,300.00,second.buyer@customers.example,5555555555554444,\n" +
		"100,ch_3,10.00,third.buyer@customers.example,4000056655665556,\n"
)

// newHelpdesk returns a bed that has not started. Each pair is a grant's id, or
// any line of the policy, and keys to add after it.
func newHelpdesk(t *testing.T, pairs ...string) *testbed.Bed {
	t.Helper()
	b := testbed.New(t, helpdeskPolicy)
	b.Write("etc/orders.csv", helpdeskOrders, testbed.Broker, 0o600)
	for i := 0; i < len(pairs); i += 2 {
		line := pairs[i]
		if !strings.ContainsAny(line, "[=") {
			line = `id = "` + line + `"`
		}
		b.Edit(b.Policy, line, line+"\n"+pairs[i+1])
	}
	return b
}

func startHelpdesk(t *testing.T, pairs ...string) *testbed.Bed {
	t.Helper()
	b := newHelpdesk(t, pairs...)
	b.Start()
	return b
}

// helpdeskRun is a token in the hands of an account.
type helpdeskRun struct {
	b     *testbed.Bed
	as    testbed.Account
	token string
}

func askForHelpdeskRun(b *testbed.Bed, as testbed.Account, subject, purpose, task string, more ...string) testbed.Result {
	return b.Run(as, "broker", append([]string{"run", "start", "--subject", subject, "--purpose", purpose, "--task", task}, more...)...)
}

func openHelpdeskRun(b *testbed.Bed, task string, more ...string) helpdeskRun {
	b.T.Helper()
	return helpdeskRun{b, testbed.Agent, strings.TrimSpace(askForHelpdeskRun(b, testbed.Launcher, "support", "remediation", task, more...).Want(0).Stdout)}
}

func (r helpdeskRun) ask(args ...string) testbed.Result {
	cmd := r.b.Command(r.as, "request", append([]string{"--json"}, args...)...)
	cmd.Env = append(cmd.Env, "COUNTERSIGN_RUN="+r.token)
	return r.b.Finish(cmd)
}

func (r helpdeskRun) read(resource string) testbed.Result {
	return r.ask("record.read", "--resource", resource)
}

func (r helpdeskRun) fields(resource string) map[string]string {
	r.b.T.Helper()
	var answer struct {
		Result struct{ Fields map[string]string }
	}
	r.read(resource).Want(0).Decode(&answer)
	return answer.Result.Fields
}

func (r helpdeskRun) refund(charge, amount string, more ...string) testbed.Result {
	return r.ask(append([]string{"stripe.refund", "--charge", charge, "--amount", amount, "--currency", "USD"}, more...)...)
}

func (r helpdeskRun) send(to, body string) testbed.Result {
	return r.ask("message.send", "--to", to, "--body", body)
}

func TestLauncherStartsOnlyItsOwnRunsAndDoesNothingElse(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t)
	askForHelpdeskRun(b, testbed.Launcher, "other", "remediation", "t").Want(4)
	askForHelpdeskRun(b, testbed.Launcher, "support", "audit", "t").Want(4)
	for _, as := range []testbed.Account{testbed.Agent, testbed.Operator, testbed.Stranger} {
		askForHelpdeskRun(b, as, "support", "remediation", "t").Want(4)
	}
	if started := b.Records(audit.RunStart); len(started) > 0 {
		t.Fatalf("runs were started: %+v", started)
	}
	run := openHelpdeskRun(b, "Refund order 1002")
	run.read("order/1002").Want(0)
	pending := run.refund("ch_2", "300.00").Want(5)
	helpdeskRun{b, testbed.Launcher, run.token}.read("order/1002").Want(4)
	b.Run(testbed.Launcher, "approve", "list").Want(4)
	b.Run(testbed.Launcher, "approve", b.CodeFor(pending.ID, "oncall"), "--approved-by", "oncall", "--id", pending.ID).Want(4)
	wantRefunded(b, "ch_2", 0)

	admins := strings.TrimSpace(askForHelpdeskRun(b, testbed.Admin, "support", "audit", "Check order 1001").Want(0).Stdout)
	b.Run(testbed.Launcher, "broker", "run", "end", admins).Want(1, "no run")
	audits := helpdeskRun{b, testbed.Agent, admins}
	audits.read("order/1001").Want(0)
	audits.refund("ch_1", "1.00").Want(4, "no_grant")
}

func TestGrantsMatchWhomARunIsForAndTheLogRecordsIt(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t, "reads", "for_provider = \"desk\"\nfor_id = \"u-*\"\nfor_channel = \"email\"")
	who := func(id, channel string) []string {
		return []string{"--for-provider", "desk", "--for-id", id, "--for-channel", channel}
	}
	openHelpdeskRun(b, "order 1001").read("order/1001").Want(4, "no_grant")
	openHelpdeskRun(b, "order 1001", who("x-1", "email")...).read("order/1001").Want(4, "no_grant")
	openHelpdeskRun(b, "order 1001", who("u-1", "chat")...).read("order/1001").Want(4, "no_grant")
	openHelpdeskRun(b, "order 1001", who("u-7731", "email")...).read("order/1001").Want(0)
	askForHelpdeskRun(b, testbed.Launcher, "support", "remediation", "t", who("u- The Owner", "email")...).Want(2, "display name")
	b.Run(testbed.Admin, "broker", "export").Want(0, "u-7731")
}

func TestTokenWorksOnlyFromItsAccountUntilItEndsOrExpires(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t)
	run := openHelpdeskRun(b, "Refund order 1002")
	id, secret, _ := strings.Cut(run.token, ".")
	b.Request("record.read", "--resource", "order/1002").Want(4, "no_run")
	helpdeskRun{b, testbed.Agent, id}.read("order/1002").Want(4, "invalid_run")
	helpdeskRun{b, testbed.Agent2, run.token}.read("order/1002").Want(4, "invalid_run")
	helpdeskRun{b, testbed.Operator2, run.token}.read("order/1002").Want(4, "invalid_run")
	run.read("order/1002").Want(0)
	pending := run.refund("ch_2", "300.00").Want(5)
	code := b.CodeFor(pending.ID, "oncall")
	b.Run(testbed.Agent, "broker", "run", "end", run.token).Want(4)
	b.Run(testbed.Launcher, "broker", "run", "end", run.token).Want(0)
	run.read("order/1002").Want(4, "invalid_run")
	if late := enterCode(b, "oncall", pending.ID, code); late.Exit == 0 || b.Stripe.Refunded("ch_2") != 0 {
		t.Fatalf("a request outlived its run: %s", late.Stdout)
	}
	if held := stateFilesHolding(b, secret); len(held) > 0 || strings.Contains(b.BrokerLog(), secret) {
		t.Fatalf("the token is kept: %v", held)
	}

	brief := openHelpdeskRun(b, "order 1001", "--lasts", "1s")
	b.Eventually("the token expires", func() bool { return brief.ask("grants").Reason == "invalid_run" })
	brief.read("order/1001").Want(4, "invalid_run")
}

func TestRunHasCeilingsOnActionsAndSpendThatOutliveARestart(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t, "refunds", `per_run = "50.00"`, "[subject.support]", "run_actions = 5")
	askForHelpdeskRun(b, testbed.Launcher, "support", "remediation", "t", "--actions", "6").Want(2)
	askForHelpdeskRun(b, testbed.Launcher, "support", "remediation", "t", "--only", "stripe.*,record.raed").Want(2, "--only")
	run := openHelpdeskRun(b, "Refund order 1002")
	run.read("order/1002").Want(0)
	run.refund("ch_2", "30.00").Want(0)
	b.Stop(syscall.SIGKILL)
	b.Start()
	run.refund("ch_2", "20.01").Want(4, "over_budget")
	run.refund("ch_2", "20.00").Want(0)
	run.read("order/1002").Want(0)
	run.read("order/1002").Want(4, "run_exhausted")
	wantRefunded(b, "ch_2", 5000)

	narrow := openHelpdeskRun(b, "Refund order 1001", "--per-run", "5.00", "--currency", "USD", "--only", "record.read,stripe.*")
	narrow.send(narrow.fields("order/1001")["email"], "Hello").Want(4, "no_grant")
	narrow.refund("ch_1", "5.01").Want(4, "over_budget")
	narrow.refund("ch_1", "5.00").Want(0)
	wantRefunded(b, "ch_1", 500)
}

func TestStandingSubjectHasNoRunsNorTheirKeys(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t)
	askForHelpdeskRun(b, testbed.Admin, "standing", "remediation", "t").Want(2, "standing purpose")
	for _, keys := range []string{`per_run = "5.00"`, `on_untrusted = "deny"`, "[launcher.l]\naccount = 61007\nsubjects = [\"support\"]\npurposes = [\"p\"]"} {
		b.Must(os.WriteFile(b.Policy, []byte(testbed.People+testbed.Refunds+keys), 0))
		b.Run(testbed.Admin, "broker", "policy", "check").Want(1, "standing purpose")
	}
}

func TestRunExecUsesTheSubjectsAccountAndACleanEnvironment(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t)
	exec := func(as testbed.Account) testbed.Result {
		cmd := b.Command(as, "broker", "run", "exec", "--subject", "support", "--purpose", "remediation", "--task", "See order 1001", "--env", "PASSED", "--",
			"/bin/sh", "-c", `echo "ids $(id -u) $(id -G)."; env; "$0"/request record.read --resource order/1001 --json && exit 42`, testbed.Bin)
		cmd.Env = append(cmd.Env, "ROOTS_OWN=private", "PASSED=on")
		return b.Finish(cmd)
	}
	out := exec(testbed.Admin).Want(42, "ids 61002 61002.", "PASSED=on", "COUNTERSIGN_TASK=See order 1001", "ch_1").Stdout
	if strings.Contains(out, "ROOTS_OWN") {
		t.Fatalf("root's environment leaked:\n%s", out)
	}
	_, rest, _ := strings.Cut(out, "COUNTERSIGN_RUN=")
	helpdeskRun{b, testbed.Agent, strings.Fields(rest)[0]}.read("order/1001").Want(4, "invalid_run")
	if r := exec(testbed.Launcher).Want(4); r.Stdout != "" {
		t.Fatalf("a launcher ran a command: %s", r.Stdout)
	}
}

func TestOneRunCannotReadOrCancelAnothersRequests(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t)
	first, second := openHelpdeskRun(b, "order 1002"), openHelpdeskRun(b, "order 1001")
	read, pending := first.read("order/1002").Want(0), first.refund("ch_2", "300.00").Want(5)
	first.ask("status", read.ID).Want(0, "ch_2")
	if seen := second.ask("status", read.ID).Stdout + second.ask("list").Want(0).Stdout; strings.Contains(seen, "ch_2") || strings.Contains(seen, pending.ID) {
		t.Fatalf("the second run saw %s", seen)
	}
	second.ask("cancel", pending.ID).Want(1, "not_found")
	b.Approve(pending.ID).Want(0)
	wantRefunded(b, "ch_2", 30000)
}
