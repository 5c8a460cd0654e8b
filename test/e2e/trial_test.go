//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

// shellServer is an MCP server that answers tools/list with the file list, and a call of a tool with the file of that name.
const shellServer = `while read -r line; do
	id=${line#*\"id\":}
	case $line in
	*'"initialize"'*) file=hello ;;
	*'"tools/list"'*) file=list ;;
	*'"tools/call"'*) file=${line#*\"name\":\"}; file=${file%%\"*} ;;
	*) continue ;;
	esac
	printf '{%s,"id":%s}\n' "$(cat "$file")" "${id%%,*}"
done
`

// shellPluginBed has shellServer in a folder that only the broker can read, with a tool for each of the answers.
func shellPluginBed(t *testing.T, grants string, answers map[string]string) pluginBed {
	t.Parallel()
	needBubblewrap(t)
	b := newPluginBed(t, grants)
	b.code = b.Mkdir("code/private", testbed.Broker, 0o700)
	var tools []string
	for name, answer := range answers {
		b.put(name, answer)
		tools = append(tools, fmt.Sprintf(`{"name":%q}`, name))
	}
	b.put("server.sh", shellServer)
	b.put("hello", `"result":{}`)
	b.put("list", `"result":{"tools":[`+strings.Join(tools, ",")+`]}`)
	return b
}

func (b pluginBed) put(name, content string) {
	b.Write("code/private/"+name, content, testbed.Broker, 0o600)
}

func (b pluginBed) installShell(argv ...string) testbed.Result {
	return b.Request(append([]string{"plugin.install", "--name", "p", "--dir", b.code, "--", "sh"}, argv...)...)
}

func (b pluginBed) trials() []audit.Record {
	return slices.DeleteFunc(b.Records(audit.Plugin), func(r audit.Record) bool { return r.Reason != "trial" })
}

func TestNoTrialStartsUntilItsGrantIsAdmitted(t *testing.T) {
	const limit = "[[limit]]\nsubject = \"support\"\nonly_actions = \"fs.*\"\n"
	for name, c := range map[string]struct {
		reason string
		deny   func(pluginBed)
	}{
		"admitted":  {"invalid_plugin", func(pluginBed) {}},
		"expired":   {"grant_expired", func(b pluginBed) { b.Edit(b.Policy, "dirs =", "not_after = 2020-01-01\ndirs =") }},
		"limited":   {"no_grant", func(b pluginBed) { b.Edit(b.Policy, "[[grant]]", limit+"[[grant]]") }},
		"ungranted": {"no_grant", func(b pluginBed) { b.Edit(b.Policy, `code**"`, `other**"`) }},
		"killed":    {"killed", func(b pluginBed) { b.Run(testbed.Admin, "kill", "--by", "admin", "--subject", "support").Want(0) }},
	} {
		t.Run(name, func(t *testing.T) {
			b := shellPluginBed(t, "", nil)
			b.put("notes", "only-for-the-broker")
			c.deny(b)
			applyAsAdmin(b.Bed).Want(0)
			if r := b.installShell("-c", "cat notes >&2"); r.Reason != c.reason {
				t.Fatal(r.Stdout)
			}
			trials := b.trials()
			b.Stop(syscall.SIGTERM) // So that its log is whole.
			ran := strings.Contains(b.BrokerLog(), "only-for-the-broker")
			if ran != (name == "admitted") || ran != (len(trials) == 1) {
				t.Fatalf("it ran: %v, and the log has the trials %+v", ran, trials)
			}
		})
	}
}

func TestNothingThatATrialSaysOrReadsReachesTheAgent(t *testing.T) {
	b := shellPluginBed(t, "", nil)
	refused := func(logged string, argv ...string) {
		t.Helper()
		r := b.installShell(argv...).Want(4, "invalid_plugin", "broker's log")
		told := r.Stdout + b.Request("status", r.ID).Stdout + b.Request("list").Stdout + b.Request("receipt", r.ID).Want(0).Stdout
		if strings.Contains(told, "private-") || len(r.Message) > 1024 {
			t.Fatalf("the agent is told: %s", told)
		}
		b.Eventually("the broker's log has "+logged, func() bool { return strings.Contains(b.BrokerLog(), logged) })
	}
	b.put("notes", "private-stderr\x1b[2J"+strings.Repeat("x", 100_000))
	refused(`private-stderr\\x1b[2J`, "-c", "cat notes >&2")
	b.put("list", `"error":{"code":1,"message":"private-error`+strings.Repeat("x", 100_000)+`"}`)
	refused("private-error", "server.sh")
	b.put("list", `"result":{"tools":[{"name":"private-tool"},{"name":"private-tool"}]}`)
	refused("a name of its own", "server.sh")
	b.put("list", `"result":{"tools":[{"name":"private-tool"}]}`)
	b.Must(syscall.Mkfifo(b.code+"/private-file", 0o600))
	refused("private-file", "server.sh")
	if strings.Contains(b.BrokerLog(), strings.Repeat("x", 1000)) {
		t.Fatal("the broker's log has a plugin's words uncut")
	}
	b.Must(os.Remove(b.code + "/private-file"))
	if held := b.installShell("server.sh").Want(5); strings.Contains(held.Stdout+b.Request("list").Stdout, "private-") {
		t.Fatal(held.Stdout)
	}
}

func TestATrialIsLoggedFirstStarvesNobodyAndDiesOnKill(t *testing.T) {
	b := shellPluginBed(t, pluginGrant("theirs", "other", "plugin.install", "q", "dirs = \"/**\"\napprovers = \"oncall\""), nil)
	token := b.Run(testbed.Admin, "broker", "run", "start", "--subject", "other", "--purpose", "work", "--task", "Install q").Want(0).Stdout
	mine, theirs := fmt.Sprintf("901.%d10", os.Getpid()), fmt.Sprintf("901.%d20", os.Getpid())
	hang := func(mark string) string { return "trap '' TERM; (setsid sleep " + mark + " &); sleep " + mark }
	answers := make(chan testbed.Result, 3)
	var asking sync.WaitGroup
	for range 2 {
		asking.Go(func() { answers <- b.installShell("-c", hang(mine)) })
	}
	b.Eventually("a trial runs", func() bool { return spawnAlive(mine) == 2 })
	if trials := b.trials(); len(trials) == 0 || trials[0].Subject != "support" || trials[0].Detail["plugin"] != "p" {
		t.Fatalf("while a trial runs, the log has %+v", trials)
	}
	cmd := b.Command(testbed.Agent2, "request", "--json", "plugin.install", "--name", "q", "--dir", b.code, "--", "sh", "-c", hang(theirs))
	cmd.Env = append(cmd.Env, "COUNTERSIGN_RUN="+strings.TrimSpace(token))
	asking.Go(func() { answers <- b.Finish(cmd) })
	b.Eventually("each subject has one trial", func() bool { return spawnAlive(mine) == 2 && spawnAlive(theirs) == 2 })

	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	asking.Wait()
	var ids []string
	for range 3 {
		r := <-answers
		ids = append(ids, r.ID)
		if r.Status != "denied" {
			t.Errorf("got %s", r.Stdout)
		}
	}
	if left := spawnAlive(mine) + spawnAlive(theirs); left != 0 {
		t.Fatalf("%d processes are left", left)
	}
	b.Stop(syscall.SIGTERM)
	if strings.Count(b.BrokerLog(), "did not list its tools") == 2 {
		t.Fatal("the trials ran until their own time was up")
	}
	killed := b.Records(audit.Kill)[0].Seq
	for _, r := range b.trials() {
		if r.Seq > killed || !slices.Contains(ids, r.Request) {
			t.Errorf("the switch is record %d, and the log has %+v", killed, r)
		}
	}
}

func TestARequestHasOneTrialAndExplainHasNone(t *testing.T) {
	b := shellPluginBed(t, pluginGrant("all", "support", "tool.call", "p/*", pluginOpen), map[string]string{"say": `"result":{"content":[{"type":"text","text":"said"}]}`})
	b.Run(testbed.Admin, "broker", "policy", "explain", "--subject", "support", "plugin.install", "--name", "p", "--dir", b.code, "--", "sh", "-c", "echo explained >&2").
		Want(0, "need approval")
	held := b.installShell("server.sh").Want(5)
	b.Stop(syscall.SIGKILL)
	b.Start()
	b.pin(held).tool("say", "{}").Want(0, "said")
	if trials := b.trials(); len(trials) != 1 || trials[0].Request != held.ID {
		t.Fatalf("the log has the trials %+v", trials)
	}
	log, key := b.Export(), filepath.Join(b.Public, "broker.pub")
	b.Run(testbed.Stranger, "verify", "log", log, "--key", key, "--list", "--type", "plugin").Want(0, "trial", held.ID)
	b.Run(testbed.Stranger, "verify", "effects", log, "--key", key).Want(0)
	b.Run(testbed.Admin, "verify", "report", log, "--key", key).Want(0)
	receipt := b.Write("receipt.json", b.Run(testbed.Agent, "request", "receipt", held.ID).Want(0).Stdout, testbed.Admin, 0o644)
	b.Run(testbed.Stranger, "verify", "receipt", receipt, "--key", key).Want(0)
}
