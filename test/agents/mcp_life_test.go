//go:build linux

package agents

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"countersign/test/testbed"
)

// odd is a plugin that lists its tools on two pages, the second behind an empty cursor, and saves when its stdin ends.
const odd = `import json, os, sys, time
me = os.urandom(8).hex()
loop = {"properties": 5}
pages = {None: {"tools": [{"name": "a/b"}, {"name": "loop", "inputSchema": loop}], "nextCursor": ""},
         "": {"tools": [{"name": "run", "inputSchema": {"properties": {"code": {"type": "string", "pattern": "^(?!x)"}}}}]}}
for line in sys.stdin:
    m = json.loads(line)
    if "id" not in m: continue
    result = pages[m["params"].get("cursor")] if m["method"] == "tools/list" else {}
    if m["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": str(eval(m["params"]["arguments"]["code"]))}]}
    print(json.dumps({"id": m["id"], "result": result}), flush=True)
time.sleep(0.3)
open("/workspace/saved-" + me, "w")
`

func oddBed(t *testing.T, keys string) (b *testbed.Bed, run func(code string) testbed.Result) {
	t.Parallel()
	b = workspaceBed(t, mayInstall("odd", keys)+grant("all", "tool.call", "odd/*", ""))
	code := filepath.Dir(b.Write("code/odd.py", odd, testbed.Admin, 0o644))
	b.Start()
	install(b, "odd", "--dir", code, "--workspace", "write", "--", "python3", "odd.py")
	return b, func(code string) testbed.Result {
		return b.Request("tool.call", "--resource", "odd/run", "--args", encode(object{"code": code}))
	}
}

func TestOddToolsAreLeftOutOrRefusedAndTheRestWork(t *testing.T) {
	b, run := oddBed(t, "")
	answer{t, b.Run(testbed.Agent, "request", "tools").Want(0, "odd/run", "odd/loop").Stdout}.has("!a/b")
	b.Request("tool.call", "--resource", "odd/loop").Want(4, "could not be applied")
	run("6 * 7").Want(0, "42")
	b.Request("tool.call", "--resource", "odd/run", "--args", `{"code": ["private-value"]}`).Want(4, "invalid_arguments")
	if log, _ := os.ReadFile(b.Export()); strings.Contains(string(log), "private-value") {
		t.Fatal("the refusal quotes an argument")
	}
}

func TestPluginSavesBeforeItIsStoppedExceptByTheSwitch(t *testing.T) {
	b, run := oddBed(t, "")
	process := func() string { return answer{t, run("me").Want(0).Stdout}.find(`"data":"(\w+)"`) }
	saved := func(me string) bool {
		_, err := os.Stat(b.Dir + "/ws/saved-" + me)
		return err == nil
	}
	old := process()
	for i := range 6 {
		b.AppendTo(b.Policy, fmt.Sprintf("[[limit]]\nmax_result = %d\n", 9000-i))
		apply(b)
		now := process()
		if now == old || !saved(old) {
			t.Fatalf("after a new policy: the same process: %v; saved: %v", now == old, saved(old))
		}
		old = now
	}
	b.Stop(syscall.SIGTERM)
	b.Start()
	last := process()
	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	b.Eventually("it is gone", func() bool { return testbed.Descendant(fmt.Sprint(b.PID()), "python3") == "" })
	if !saved(old) || saved(last) {
		t.Fatalf("saved at the broker's stop: %v; under the switch: %v", saved(old), saved(last))
	}
}

func TestPluginKeepsToTheLimitsOfItsGrant(t *testing.T) {
	b, run := oddBed(t, `max_cpu = "1s"; max_memory = "128MiB"; max_disk = "4MiB"`)
	run("len(bytearray(16 << 20))").Want(0)
	for _, greedy := range []string{"all(iter(lambda: 1, 0))", "len(bytearray(512 << 20))", `[open("/tmp/a", "w").write("a" * (8 << 20)), time.sleep(30)]`} {
		run(greedy).Want(7)
		run("1").Want(0)
	}

	run(`[open("/data/a", "w").write("a" * (8 << 20)), time.sleep(30)]`).Want(7)
	run(`open("/workspace/ran", "w")`).Want(6, "plugin_unavailable")
	answer{t, shell(b, "ws", "ls")}.has("!ran")
	shell(b, ".", "rm "+answer{t, b.BrokerLog()}.find(`remove files from ([^,]*)`)+"/a")
	b.Eventually("it works again", func() bool { return run("1").Exit == 0 })
}

func TestCodeThatAPluginWritesToItsHomeDoesNotRunAtItsNextStart(t *testing.T) {
	b, run := oddBed(t, "")
	const folder = `__import__("site").getusersitepackages()`
	run(`[os.makedirs(` + folder + `), open(` + folder + ` + "/usercustomize.py", "w").write("open('/workspace/ran', 'w')"), open("/data/kept", "w")]`).Want(0)
	b.Stop(syscall.SIGTERM)
	b.Start()
	answer{t, run(`os.listdir("/data") + os.listdir("/workspace")`).Want(0).Stdout}.has("kept", "!'ran'")
}

func TestPlainTCPGoesOnlyToItsHostAndNotInATrial(t *testing.T) {
	t.Parallel()
	named, other := newSite(t), newSite(t)
	b := workspaceBed(t, mayInstall("odd", fmt.Sprintf("connect = %q", named.Listener.Addr()))+grant("all", "tool.call", "odd/*", ""))
	early := fmt.Sprintf("import os; os.system('curl -sk -o /dev/null %s/start %s/start')\n", named.URL, other.URL)
	code := filepath.Dir(b.Write("code/odd.py", early+odd, testbed.Admin, 0o644))
	b.Start()
	install(b, "odd", "--dir", code, "--", "python3", "odd.py")
	named.got(t)
	b.Request("tool.call", "--resource", "odd/run", "--args", `{"code": "1"}`).Want(0)
	named.got(t, "GET /start")
	other.got(t)
	b.Edit(b.Policy, "127.0.0.1:", "10.0.0.5:")
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1, "db.internal:5432")
}
