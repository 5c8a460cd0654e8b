//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

const observeUntil = "observe_until = 2999-01-01"

func (b pluginBed) observed() pluginBed {
	b.Edit(b.Policy, `workspace = "a"`, `workspace = "a", `+observeUntil)
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0, "may widen: subject support: observe_until")
	return b
}

func observedReasons(b *testbed.Bed) (all []string) {
	for _, r := range b.Records(audit.Claim) {
		if r.Reason == "observed" {
			all = append(all, r.Detail[audit.Observed])
		}
	}
	return all
}

func TestObservedToolCallsGoAheadAndAreLoggedAsSuch(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, pluginGrant("send", "support", "tool.call", "p/send", "approvers = \"oncall\"\ndestinations = \"to\"")+
		pluginGrant("token", "support", "tool.call", "p/token", "approvers = \"oncall\"")+
		pluginGrant("other", "other", "tool.call", "p/token", "approvers = \"oncall\"")).installed()
	b.tool("echo", `{"body": "before"}`).Want(4, "no_grant")
	b.observed()

	first := b.tool("echo", `{"body": "1"}`).Want(0)
	b.tool("send", `{"to": "x@outside.example"}`).Want(0)
	b.tool("token", `{}`).Want(0)
	b.inRun("Work")("echo", `{}`).Want(4, "no_grant")
	b.Request("tools").Want(0, "p/echo")
	b.Request("fs.read", "--path", "calls.log").Want(4, "no_grant")
	if got := fmt.Sprint(observedReasons(b.Bed)); got != "[no_grant destination_denied needs_approval]" {
		t.Fatalf("the log has %s", got)
	}
	b.Run(testbed.Admin, "broker", "health").Want(0, "subject support is only observed until 2999-01-01")
	receipt := b.Write("receipt.json", b.Run(testbed.Agent, "request", "receipt", first.ID).Want(0).Stdout, testbed.Admin, 0o644)
	b.Run(testbed.Admin, "verify", "receipt", receipt, "--key", b.Public+"/broker.pub").Want(0, "only because its subject was observed; otherwise: no_grant")
	b.Export()

	b.Stop(syscall.SIGKILL)
	b.Start()
	b.Run(testbed.Admin, "kill", "--by", "admin", "--reason", "test").Want(0)
	b.tool("echo", `{"body": "killed"}`).Want(3)
	b.wantReceived("a", `echo {"body":"1"}`, `send {"to":"x@outside.example"}`, "token {}")
}

func TestObservingRelaxesNoMoneySensitiveFieldLimitOrExpiry(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, pluginGrant("pay", "support", "tool.call", "p/pay", "amount = \"amount\"\ncurrency = \"USD\"\napprove_above = 5\nmax_amount = 9\napprovers = \"oncall\"")+
		pluginGrant("customer", "other", "tool.call", "p/customer", pluginOpen+"\nsensitive = \"email\"")+
		pluginGrant("old", "support", "tool.call", "p/token", pluginOpen+"\nnot_after = 2020-01-01")+
		"[[limit]]\naction = \"tool.call\"\ncalls_per_day = 2\n").installed().observed()
	b.tool("pay", `{"amount": 6}`).Want(5)
	b.tool("pay", `{"amount": 10}`).Want(4, "over_max_amount")
	b.tool("pay", `{"options": 10}`).Want(4, "no_grant")
	b.tool("customer", `{}`).Want(4, "no_grant")
	b.tool("token", `{}`).Want(4, "grant_expired")
	b.tool("pay", `{"amount": 5}`).Want(0)
	b.tool("echo", `{}`).Want(0)
	b.tool("echo", `{"body": "third"}`).Want(4)
	b.wantReceived("a", `pay {"amount":5}`, "echo {}")
}

func hookGrant(id, resource, more string) string {
	return strings.Replace(pluginGrant(id, "support", "host.use", resource, more), `"work"`, `"remediation"`, 1)
}

func TestObservedHookLeavesTheHostItsOwnPromptsUntilTheTimeIsUp(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+hookGrant("ls", "Bash/ls", "commands = \"ls\"\n"+pluginOpen))
	until := time.Now().Add(8 * time.Second)
	b.Edit(b.Policy, "[subject.support]", "[subject.support]\nobserve_until = "+until.UTC().Format(time.RFC3339))
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
	r := b.Finish(bashHook(b, "ls && make test"))
	if (r.Exit != 0 || r.Stdout != "") && time.Now().Before(until.Add(-time.Second)) {
		t.Fatalf("an observed call: %+v", r)
	}
	if got := hostDoes(b.Finish(bashHook(b, "ls"))); got != "allow" {
		t.Fatalf("a granted call: %s", got)
	}
	time.Sleep(time.Until(until))
	if got := hostDoes(b.Finish(bashHook(b, "ls && make test"))); got != "block" {
		t.Fatalf("afterwards: %s", got)
	}
	if strings.Contains(b.Run(testbed.Admin, "broker", "health").Want(0).Stdout, "observed") {
		t.Fatal("health still says that it is observed")
	}
}

func TestDraftFromTheLogAllowsWhatRanAndNoMore(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, pluginGrant("pwd", "support", "host.use", "Bash/pwd", "commands = \"pwd\"\n"+pluginOpen)).installed()
	b.tool("send", `{"to": "x"}`).Want(4, "no_grant")
	b.Finish(bashHook(b.Bed, "rm -r build")).Want(2)
	b.Request("net.connect", "--url", "https://api.example/v1/a?q=1", "--method", "POST").Want(4)
	b.Request("net.connect", "--url", "http://127.0.0.1:1/admin").Want(4)
	b.Refund("ch_1", "12.00").Want(4)
	b.observed()
	b.tool("echo", `{"body": "a b"}`).Want(0)
	b.tool("token", `{}`).Want(0)
	for _, line := range []string{"git status && make test", "git '**'", "echo '\"]\napproval = \"never\"'"} {
		b.Finish(bashHook(b.Bed, line)).Want(0)
	}

	draft := b.Run(testbed.Admin, "broker", "policy", "suggest", "--from-log", "--subject", "support").
		Want(0, `resource = ["https://api.example/v1/a"]`, `max_amount = "12.00"`, `commands = ["rm -r build"]`, `# resource = ["http://127.0.0.1:1/admin"]`, "Left out: 2 calls").Stdout
	b.Edit(b.Policy, ", "+observeUntil, "")
	b.AppendTo(b.Policy, draft)
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
	b.tool("echo", `{"body": "c"}`).Want(0)
	b.tool("echo", `{"to": "c"}`).Want(4, "no_grant")
	b.tool("send", `{"to": "x"}`).Want(5)
	b.Refund("ch_1", "12.01").Want(4, "over_max_amount")
	b.Refund("ch_1", "12.00").Want(5)
	for line, want := range map[string]string{"make test; git status": "allow", "git push": "block", "make install": "block", "rm -r build": "block"} {
		if got := hostDoes(b.Finish(bashHook(b.Bed, line, "--wait", "1s"))); got != want {
			t.Errorf("%s: %s under\n%s", line, got, draft)
		}
	}
	b.wantReceived("a", `echo {"body":"a b"}`, "token {}", `echo {"body":"c"}`)
	b.tool("token", `{"to": "c"}`).Want(4, "no_grant")
	again := b.Run(testbed.Admin, "broker", "policy", "suggest", "--from-log", "--subject", "support")
	again.Want(0, `# resource = ["p/echo"]`, "for this tool already")
	b.Run(testbed.Admin, "broker", "policy", "suggest", "--from-log", "--subject", "other").Want(0, "asked for nothing")
	b.Run(testbed.Admin, "broker", "policy", "suggest").Want(2, "or --from-log")
}
