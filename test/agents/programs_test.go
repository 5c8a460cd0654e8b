//go:build linux

package agents

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"countersign/internal/worker/workspace/process"
	"countersign/test/testbed"
)

// workspaceBed is a bed whose support has a workspace.
func workspaceBed(t *testing.T, grants string) *testbed.Bed {
	b := newBed(t, testbed.PeopleWithKey("[subject.support]", `workspace = "main"`)+grants)
	b.AppendTo(b.Policy, fmt.Sprintf("[workspace.main]\nroot = %q\n", b.Mkdir("ws", testbed.Broker, 0o755)))
	return b
}

// shellGrant is for sh, with a variable that is named after the grant.
func shellGrant(id, keys string) string {
	return grant(id, "process.spawn", "/usr/bin/sh", fmt.Sprintf(`args = "**"; env = [%q, "MODE"]; `, id)+keys)
}

func spawn(b *testbed.Bed, id, script string, flags ...string) (result process.Result) {
	b.T.Helper()
	r := b.Request(append(append([]string{"process.spawn", "--env", id + "=1"}, flags...), "--", "/usr/bin/sh", "-c", script)...).Want(0)
	b.Must(json.Unmarshal(r.Result, &result))
	return result
}

func wantPrinted(b *testbed.Bed, r process.Result, want string) {
	b.T.Helper()
	if !strings.Contains(r.Stdout+r.Stderr, want) {
		b.T.Fatalf("want %q, got %+v", want, r)
	}
}

func TestProgramHasTheProxyOnlyIfItsGrantSaysSo(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, closed := endless(s)
	b := workspaceBed(t, s.secret()+s.grant("held", "/held", `approvers = ["oncall"]`)+s.grant("all", "/**", `except = "**/admin"`)+shellGrant("online", "network = true")+shellGrant("offline", ""))
	b.Start()
	wantPrinted(b, spawn(b, "offline", "curl -sS "+s.URL+"/a; curl -sS -x 127.0.0.1:61128 "+s.URL+"/a"), "Failed to connect")
	wantPrinted(b, spawn(b, "online", "curl -sS "+s.URL+"/admin"), "no_grant")
	s.got(t)
	wantPrinted(b, spawn(b, "online", `curl -sS -H "X-Api-Key: $API_KEY" `+s.URL+`/a; echo $API_KEY`), "GET "+placeholder)
	if key := s.take()[0].Header.Get("X-Api-Key"); key != realKey {
		t.Fatal("the server got ", key)
	}

	result := later(func() process.Result { return spawn(b, "online", "curl -sS "+s.URL+"/held") })
	approveWaiting(b, b.NextHeld())
	wantPrinted(b, result(), "GET")
	s.got(t, "GET /held")

	result = later(func() process.Result { return spawn(b, "online", "curl -sS "+s.URL+"/stream") })
	b.Eventually("it streams", func() bool { return len(s.take()) > 0 })
	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	<-closed
	result()
	b.Export()
}

// fetcher is a plugin. Its tool fetches the URL that it is given, and leaves a process that does so again once the file "go" exists.
const fetcher = `import json, os, subprocess, sys
for line in sys.stdin:
    m = json.loads(line)
    if "id" not in m: continue
    result = {"tools": [{"name": "fetch"}]}
    if m["method"] == "tools/call":
        url = m["params"]["arguments"]["url"]
        result = {"content": [{"type": "text", "text": subprocess.getoutput("curl -sS " + url)}]}
        subprocess.Popen(f"cd /workspace; until [ -e go ]; do sleep 0.05; done; curl -sS {url} > part; mv part later", shell=True)
    print(json.dumps({"id": m["id"], "result": result}), flush=True)
`

func TestPluginHasTheProxyOnlyIfItsGrantSaysSoAndOnlyDuringACall(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const install = `dirs = "/**"; approvers = ["oncall"]`
	b := workspaceBed(t, s.grant("all", "/**", `except = "**/admin"`)+grant("online", "plugin.install", "online", install+"; network = true")+
		grant("offline", "plugin.install", "offline", install)+grant("call", "tool.call", "*/fetch", ""))
	code := filepath.Dir(b.Write("code/server.py", fetcher, testbed.Admin, 0o644))
	b.Start()
	for name, shown := range map[string]string{"online": "Network: the proxy", "offline": "Network: none"} {
		held := b.Request("plugin.install", "--name", name, "--dir", code, "--workspace", "write", "--", "python3", "server.py").Want(5)
		b.Run(testbed.Operator, "approve", "show", held.ID).Want(0, shown)
		b.Approve(held.ID).Want(0)
	}
	fetch := func(plugin, path string) testbed.Result {
		return b.Request("tool.call", "--resource", plugin+"/fetch", "--args", fmt.Sprintf(`{"url": %q}`, s.URL+path))
	}

	fetch("online", "/a").Want(0, "GET")
	b.Write("ws/go", "", testbed.Broker, 0o644)
	b.Eventually("it has tried between calls", func() bool {
		said, _ := os.ReadFile(b.Dir + "/ws/later")
		return strings.Contains(string(said), "only while one of its tools is being called")
	})
	fetch("online", "/admin").Want(0, "no_grant")
	fetch("offline", "/a").Want(0, "Failed to connect")
	s.got(t, "GET /a")
}

func TestProgramHasWhatItsGrantAdds(t *testing.T) {
	t.Parallel()
	b := workspaceBed(t, shellGrant("plain", "")+shellGrant("reader", "read_only = true")+
		shellGrant("home", `home = true; environment = ["MODE=quick", "CI=1"]`)+shellGrant("another", "home = true")+
		shellGrant("small", `max_disk = "8MiB"; max_output = 2000`))
	b.Start()

	wantPrinted(b, spawn(b, "home", "echo $MODE $CI; echo kept > ~/note"), "quick 1")
	wantPrinted(b, spawn(b, "home", "echo $MODE; cat ~/note", "--env", "MODE=full"), "full\nkept")
	wantPrinted(b, spawn(b, "another", "cat ~/note"), "No such file")
	for id, want := range map[string]string{"plain": "cached", "reader": "No such file"} {
		spawn(b, id, "mkdir -p ~/.cache; echo cached > ~/.cache/note")
		wantPrinted(b, spawn(b, id, "cat ~/.cache/note"), want)
	}

	wantPrinted(b, spawn(b, "plain", "head -c 100M /dev/zero > /tmp/large && echo fits"), "fits")
	if r := spawn(b, "small", "head -c 20M /dev/zero > ~/.cache/large; sleep 20"); r.Stopped != "disk" {
		t.Fatalf("over its disk: %+v", r)
	}
	r := spawn(b, "small", "echo first; seq 100000; sleep 0.3; echo last; echo why >&2; exit 3")
	if !strings.HasPrefix(r.Stdout, "first\n") || !strings.HasSuffix(r.Stdout, "100000\nlast\n") || r.Stderr != "why\n" || r.ExitCode != 3 || !r.Truncated || len(r.Stdout) > 2000 {
		t.Fatalf("cut output: %+v", r)
	}

	wantPrinted(b, spawn(b, "plain", `python3 -c '
import multiprocessing
print(multiprocessing.get_context("forkserver").Pool(2).map(abs, [-1, -2]))'`), "[1, 2]")
}

func TestMountShowsNothingOfTheBrokers(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func() {
		b := workspaceBed(t, shellGrant("sdk", `mounts = "/mnt/installed/sdk"`)+shellGrant("state", `mounts = "/mnt/installed/link"`))
		installed(b, "sdk", filepath.Dir(b.Write("sdk/note", "shown", testbed.Broker, 0o644)))
		b.Must(os.Symlink(b.Mkdir("state/inner", testbed.Broker, 0o700), "/mnt/installed/link"))
		b.Start()
		wantPrinted(b, spawn(b, "sdk", "cd /mnt/installed/sdk; cat note; rm note"), "shownrm: cannot remove 'note': Read-only")
		b.Request("process.spawn", "--env", "state=1", "--", "/usr/bin/sh", "-c", "true").Want(6, "not_started")
		b.Edit(b.Policy, "/mnt/installed/sdk", "/tmp/sdk")
		b.Run(testbed.Admin, "broker", "policy", "check").Want(1, "outside /tmp")
	})
}

func TestLargeContentComesFromStdinOrAFile(t *testing.T) {
	t.Parallel()
	b := workspaceBed(t, grant("write", "fs.write", "**", ""))
	b.Start()
	content := strings.Repeat("\ufeffa line\r\n", 20_000)
	cmd := b.Command(testbed.Agent, "request", "fs.write", "--path", "piped", "--content-file", "-")
	cmd.Stdin = strings.NewReader(content)
	b.Finish(cmd).Want(0)
	b.Request("fs.write", "--path", "named", "--content-file", b.WriteFile("source", content, 0o644)).Want(0)
	for _, name := range []string{"piped", "named"} {
		if got, _ := os.ReadFile(b.Dir + "/ws/" + name); string(got) != content {
			t.Errorf("%s has %d bytes", name, len(got))
		}
	}
	b.Request("fs.write", "--path", "both", "--content", "a", "--content-file", b.Dir+"/source").Want(2)
	b.Request("fs.write", "--path", "endless", "--content-file", "/dev/zero").Want(2)
}
