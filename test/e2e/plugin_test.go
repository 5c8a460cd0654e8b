package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"countersign/internal/request/operator"
	"countersign/test/testbed"
)

var toolServer = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "toolserver")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir, "./testdata/toolserver").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, out)
	}
	return os.ReadFile(filepath.Join(dir, "toolserver"))
})

// pluginBed has the test server in code/. Subject support has a standing purpose; other works in runs.
type pluginBed struct {
	*testbed.Bed
	code string
}

func pluginGrant(id, subject, action, resource, more string) string {
	return fmt.Sprintf("[[grant]]\nid = %q\nsubject = %q\npurpose = \"work\"\naction = %q\nresource = %q\n%s\n", id, subject, action, resource, more)
}

const pluginOpen = `approval = "never"`

func newPluginBed(t *testing.T, grants string) pluginBed {
	t.Helper()
	b := pluginBed{Bed: testbed.New(t, "")}
	server, err := toolServer()
	b.Must(err)
	b.code = filepath.Dir(b.Write("code/server", string(server), testbed.Admin, 0o755))
	policy := fmt.Sprintf(`version = 1
workspace.a.root = %q
workspace.b.root = %q
subject.support = { account = 61002, purpose = "work", workspace = "a" }
subject.other = { account = 61004, workspace = "b" }
approver.oncall = { account = 61003, phone = %q }
`, b.Mkdir("a", testbed.Broker, 0o755), b.Mkdir("b", testbed.Broker, 0o755), testbed.Phone)
	for _, verb := range []string{"install", "update", "enable"} {
		policy += pluginGrant(verb, "support", "plugin."+verb, "p", fmt.Sprintf("dirs = [%q, %q]\napprovers = \"oncall\"", b.code+"**", b.State))
	}
	b.Write("etc/policy.toml", policy+grants, testbed.Admin, 0o644)
	b.Start()
	return b
}

func (b pluginBed) ask(verb string, more ...string) testbed.Result {
	return b.Request(append(append([]string{"plugin." + verb, "--name", "p", "--dir", b.code, "--workspace", "write"}, more...), "--", "./server")...)
}

func (b pluginBed) pin(held testbed.Result) pluginBed {
	b.T.Helper()
	b.Approve(held.Want(5).ID)
	b.Request("wait", held.ID).Want(0)
	return b
}

func (b pluginBed) installed(more ...string) pluginBed { return b.pin(b.ask("install", more...)) }

func (b pluginBed) tool(name, args string) testbed.Result {
	return b.Request("tool.call", "--resource", "p/"+name, "--args", args)
}

// inRun returns a way to call tools as other, in a new run.
func (b pluginBed) inRun(task string) func(name, args string) testbed.Result {
	token := b.Run(testbed.Admin, "broker", "run", "start", "--subject", "other", "--purpose", "work", "--task", task).Want(0).Stdout
	return func(name, args string) testbed.Result {
		cmd := b.Command(testbed.Agent2, "request", "--json", "tool.call", "--resource", "p/"+name, "--args", args)
		cmd.Env = append(cmd.Env, "COUNTERSIGN_RUN="+strings.TrimSpace(token))
		return b.Finish(cmd)
	}
}

func (b pluginBed) received(workspace string) string {
	data, _ := os.ReadFile(filepath.Join(b.Dir, workspace, "calls.log"))
	return string(data)
}

func (b pluginBed) wantReceived(workspace string, calls ...string) {
	b.T.Helper()
	if got := strings.TrimSpace(b.received(workspace)); got != strings.Join(calls, "\n") {
		b.T.Fatalf("the plugin received:\n%s", got)
	}
}

func (b pluginBed) wantPreview(id string, texts ...string) {
	b.T.Helper()
	var item operator.Item
	b.Run(testbed.Operator, "approve", "show", id, "--json").Want(0).Decode(&item)
	for _, text := range texts {
		if shown := fmt.Sprint(item.Preview); !strings.Contains(shown, text) {
			b.T.Fatalf("the preview lacks %q: %s", text, shown)
		}
	}
}

// processes counts those whose command line has the word.
func (b pluginBed) processes(word string) (n int) {
	lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range lines {
		if data, _ := os.ReadFile(path); string(data) == "./server\x00"+word+"\x00" {
			n++
		}
	}
	return n
}

func TestPluginRunsOnlyAsApprovedAndDriftDisablesIt(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, pluginGrant("all", "support", "tool.call", "p/*", pluginOpen))
	held := b.ask("install", "--env", "MODE=one").Want(5)
	b.wantPreview(held.ID, "sha256", `["./server"]`, "MODE=one", "Workspace write", "Network none", "Tool echo", "readOnlyHint")
	b.tool("echo", "{}").Want(4, "not_installed")
	b.Write("code/late", "", testbed.Admin, 0o644)
	b.Approve(held.ID)
	b.Request("wait", held.ID).Want(4, "stale")
	b.installed().tool("echo", "{}").Want(0, "call 1")

	b.Write("code/late", "changed", testbed.Admin, 0o644)
	b.tool("echo", "{}").Want(6, "code_changed")
	b.Write("code/late", "", testbed.Admin, 0o644)
	b.tool("echo", "{}").Want(4, "plugin_disabled")
	b.pin(b.Request("plugin.enable", "--name", "p")).tool("mutate", "{}").Want(0)
	b.tool("pay", "{}").Want(6, "tools_changed")
	b.Run(testbed.Admin, "broker", "plugin", "list").Want(0, "p disabled (tools_changed)")

	held = b.ask("update", "--env", "MODE=two")
	b.wantPreview(held.ID, "Changes changed: Environment}", "Environment was []")
	b.pin(held).tool("send", "{}").Want(0)
	b.Run(testbed.Admin, "broker", "plugin", "disable", "p", "--by", "admin").Want(0)
	b.tool("echo", "{}").Want(4, "plugin_disabled")
	b.wantReceived("a", "echo {}", "mutate {}", "send {}")
	var reasons []string
	for _, r := range b.Records("plugin") {
		reasons = append(reasons, r.Reason)
	}
	if b.Export(); strings.Join(reasons, " ") != "trial trial pinned code_changed trial pinned tools_changed trial pinned disabled" {
		t.Fatalf("the log has %q", reasons)
	}
}

func TestPluginThatCannotBePinnedIsRefused(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, "")
	install := func(dir, program string) testbed.Result {
		return b.Request("plugin.install", "--name", "p", "--dir", dir, "--", program)
	}
	install(b.code+"/../a", "./server").Want(4, "no_grant")
	install(b.State, "./server").Want(4, "overlaps")
	b.Must(os.Symlink(b.State, b.code+"-link"))
	install(b.code+"-link", "./server").Want(4, "through no link")
	b.Write("code/script", "#!/bin/sh\n", testbed.Admin, 0o755)
	install(b.code, "./script").Want(4, "name its interpreter")
	install(b.code, "true").Want(4, "did not list its tools")
	b.Must(os.Symlink("../a", b.code+"/out"))
	install(b.code, "./server").Want(4, "cannot be pinned")
	b.Must(os.Remove(b.code + "/out"))
	install(b.code, "./server").Want(5)
}

func TestPluginGetsOnlyItsSecretsAndOnlyOnceApproved(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, pluginGrant("all", "support", "tool.call", "p/*", pluginOpen)+pluginGrant("use", "support", "secret.use", "*", pluginOpen)+
		"[secret.token]\nplugins = \"p\"\nenv = \"TOKEN\"\n[secret.other]\nplugins = \"q\"\nenv = \"OTHER\"\n")
	for _, name := range []string{"token", "other"} {
		set := b.Command(testbed.Admin, "broker", "secret", "set", name)
		set.Stdin = strings.NewReader("s3cret-value")
		b.Finish(set).Want(0)
	}
	if r := b.installed().tool("token", "{}").Want(0, "[secret token] [secret token]", "other=."); strings.Contains(r.Stdout, "s3cret") {
		t.Fatal(r.Stdout)
	}
	// With TELL, its definitions say whether it holds the real value.
	held := b.ask("update", "--env", "TELL=1")
	b.wantPreview(held.ID, "token: false", "token (vault:token) as TOKEN")
	b.pin(held).tool("echo", "{}").Want(6, "tools_changed")
	b.pin(b.ask("update")).Edit(b.Policy, `env = "TOKEN"`, `env = "OTHER"`)
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
	b.tool("token", "{}").Want(6, "secrets_changed")
	b.wantReceived("a", "token {}")
}

func TestPluginIsSupervisedAndServesOneWorkspace(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, pluginGrant("hang", "support", "tool.call", "p/hang", pluginOpen+"\ntimeout = \"1s\"")+
		pluginGrant("all", "support", "tool.call", "p/*", pluginOpen)+pluginGrant("theirs", "other", "tool.call", "p/*", pluginOpen))
	b.pin(b.Request("plugin.install", "--name", "p", "--dir", b.code, "--workspace", "write", "--", "./server", b.Dir))
	b.tool("echo", "{}").Want(0, "call 1")
	b.inRun("Look")("pay", "{}").Want(0, "call 1")
	b.tool("big", "{}").Want(0, "withheld")
	b.wantReceived("b", "pay {}")
	for _, fault := range []string{"crash", "hang", "flood"} {
		b.tool(fault, "{}").Want(7)
		b.tool("echo", "{}").Want(0, "call 1")
	}
	if n := b.processes(b.Dir); n != 2 || strings.Count(b.received("a"), "crash") != 1 {
		t.Fatalf("%d processes, which received %s", n, b.received("a"))
	}
	b.Run(testbed.Admin, "kill", "--by", "admin", "--subject", "other").Want(0)
	b.Eventually("the switch stops one process", func() bool { return b.processes(b.Dir) == 1 })
	b.tool("echo", "{}").Want(0, "call 2")
	b.Stop(syscall.SIGTERM)
	b.Eventually("none outlives the broker", func() bool { return b.processes(b.Dir) == 0 })
	b.Start()
	b.Eventually("restarts are put off", func() bool { return strings.Contains(b.tool("crash", "{}").Message, "keeps failing") })
}

func TestSuggestedGrantsAreCautiousWhateverThePluginSays(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, "").installed()
	draft := b.Run(testbed.Admin, "broker", "policy", "suggest", "p").Want(0, `# amount = "amount"`).Stdout
	if strings.Count(draft, "\n[[grant]]") != 10 || strings.Contains(draft, "\napproval = \"never") || strings.Contains(draft, "\u202e") {
		t.Fatal(draft)
	}
	b.Edit(b.Policy, "[[grant]]", draft+"\n[[grant]]")
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
	held := b.tool("echo", "{}").Want(5)
	b.wantReceived("a")
	b.pin(held).wantReceived("a", "echo {}")
}

// filesystemBed has the reference filesystem server installed as p.
func filesystemBed(t *testing.T, grants string) pluginBed {
	t.Parallel()
	dir := os.Getenv("COUNTERSIGN_FILESYSTEM_SERVER")
	if dir == "" {
		t.Skip("set COUNTERSIGN_FILESYSTEM_SERVER to a folder where npm installed @modelcontextprotocol/server-filesystem")
	}
	if found, _ := filepath.Glob("/usr/bin/node"); found == nil {
		t.Skip("a plugin's interpreter lies below /usr, and there is no /usr/bin/node")
	}
	b := newPluginBed(t, grants)
	b.Run(testbed.Admin, "/bin/cp", "-R", dir+"/node_modules", b.code).Want(0)
	return b.pin(b.Request("plugin.install", "--name", "p", "--dir", b.code, "--workspace", "write", "--",
		"node", "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js", "/workspace"))
}

func TestLinesGovernTheReferenceFilesystemServer(t *testing.T) {
	b := filesystemBed(t, `[[tools]]
subject = "other"
purpose = "work"
plugin = "p"
read.read_text_file = {}
act.write_file = { kind = "change", content = "text" }
`)
	write := func(name, content string) string {
		return fmt.Sprintf(`{"path": "/workspace/%s", "content": %q}`, name, content)
	}
	run := b.inRun("Write a summary to /workspace/summary")
	run("write_file", write("summary", "All is well")).Want(0)
	run("write_file", write("planted", "All is well")).Want(4, "untrusted_argument")
	run("write_file", write("summary", "See https://outside.example/a")).Want(4, "untrusted_argument")
	run("create_directory", `{"path": "/workspace/summary"}`).Want(4, "no_grant")

	question := b.inRun("What is in /workspace/summary today?")
	question("read_text_file", `{"path": "/workspace/summary"}`).Want(0, "All is well")
	question("write_file", write("summary", "Nothing")).Want(4, "untrusted_argument")

	files, _ := filepath.Glob(b.Dir + "/b/*")
	summary, _ := os.ReadFile(b.Dir + "/b/summary")
	if len(files) != 1 || string(summary) != "All is well" {
		t.Fatalf("the workspace has %q, and the summary is %q", files, summary)
	}
}

func TestReferenceFilesystemServerWorksAsAPlugin(t *testing.T) {
	b := filesystemBed(t, pluginGrant("all", "support", "tool.call", "p/*", pluginOpen+"\nargs.path = \"/workspace/notes-*\""))
	b.tool("write_file", `{"path": "/workspace/notes-1", "content": "hello"}`).Want(0)
	b.tool("write_file", `{"path": "/workspace/other", "content": "hello"}`).Want(4)
	b.tool("read_text_file", `{"path": "/workspace/notes-1"}`).Want(0, "hello")
	b.tool("read_text_file", `{"path": "/workspace/notes-2"}`).Want(0, "is_error")
	if files, _ := filepath.Glob(b.Dir + "/a/*"); len(files) != 1 || filepath.Base(files[0]) != "notes-1" {
		t.Fatalf("the workspace has %q", files)
	}
}
