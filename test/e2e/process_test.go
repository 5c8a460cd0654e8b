//go:build linux

package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"countersign/internal/worker/workspace/process"
	"countersign/test/testbed"
)

const spawnFreely = "args = \"**\"\napproval = \"never\"\n"

func spawnGrant(id, resource, more string) string {
	return fmt.Sprintf("[[grant]]\nid = %q\nsubject = \"support\"\npurpose = \"remediation\"\naction = \"process.spawn\"\nresource = %q\napprovers = [\"oncall\"]\n%s", id, resource, more)
}

func needBubblewrap(t *testing.T) {
	if _, err := exec.LookPath("bwrap"); err != nil {
		t.Skip("bubblewrap is not installed")
	}
}

// spawnBed starts a broker whose subjects have the workspaces ws and theirs. In grants, $DIR is the bed's folder.
func spawnBed(t *testing.T, grants string) *testbed.Bed {
	t.Parallel()
	needBubblewrap(t)
	b := testbed.New(t, testbed.People)
	people := strings.NewReplacer("[subject.support]\n", "[subject.support]\nworkspace = \"main\"\n", "[subject.other]\n", "[subject.other]\nworkspace = \"theirs\"\n").Replace(testbed.People)
	people += fmt.Sprintf("[workspace.main]\nroot = %q\n[workspace.theirs]\nroot = %q\n", b.Mkdir("ws", testbed.Agent, 0o777), b.Mkdir("theirs", testbed.Agent2, 0o777))
	b.Write("etc/policy.toml", people+strings.ReplaceAll(grants, "$DIR", b.Dir), testbed.Admin, 0o644)
	b.Start()
	return b
}

func spawnAsk(b *testbed.Bed, args ...string) testbed.Result {
	return b.Run(testbed.Agent, "request", append([]string{"--json", "process.spawn"}, args...)...)
}

func spawnResult(b *testbed.Bed, r testbed.Result) (result process.Result) {
	b.T.Helper()
	b.Must(json.Unmarshal(r.Want(0).Result, &result))
	return result
}

func spawnPrints(b *testbed.Bed, want string, args ...string) {
	b.T.Helper()
	if got := spawnResult(b, spawnAsk(b, args...)); got.Stdout != want {
		b.T.Fatalf("%q gave %+v, want %q", args, got, want)
	}
}

func spawnMade(b *testbed.Bed, name string) bool {
	_, err := os.Stat(filepath.Join(b.Dir, "ws", name))
	return err == nil
}

// spawnAlive counts the processes whose command line holds a mark.
func spawnAlive(mark string) (n int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); strings.HasPrefix(string(line), "sleep\x00"+mark) {
			n++
		}
	}
	return n
}

func TestSpawnRunsOnlyGrantedProgramsArgumentsAndNames(t *testing.T) {
	b := spawnBed(t, spawnGrant("echo", "/bin/echo", spawnFreely)+spawnGrant("touch", "/usr/bin/touch", "args = \"*.ok\"\napproval = \"never\"\n")+
		spawnGrant("env", "/usr/bin/env", "env = [\"APP_*\", \"LD_*\"]\napproval = \"never\"\n")+spawnGrant("cat", "/bin/cat", spawnFreely)+spawnGrant("pwd", "/bin/pwd", spawnFreely))
	for _, name := range []string{"echo", "/bin/echo", "/usr/bin/echo", "/usr/bin/../bin/echo"} {
		spawnPrints(b, "$(touch x); *  a\nb\n", "--", name, "$(touch x);", "*", "", "a\nb")
	}
	spawnPrints(b, "", "--", "touch", "a.ok")
	spawnAsk(b, "--", "touch", "b.ok", "c.no").Want(4, "no_grant")
	spawnAsk(b, "--", "rm", "a.ok").Want(4, "no_grant")
	spawnAsk(b, "--", "no-such-program").Want(4, "no_grant")
	if !spawnMade(b, "a.ok") || spawnMade(b, "b.ok") || spawnMade(b, "x") {
		t.Fatal("the workspace does not hold just what was allowed")
	}
	spawnPrints(b, "APP_MODE=a b\nPATH="+process.Path+"\nHOME=/tmp\nLANG=C.UTF-8\n", "--env", "APP_MODE=a b", "--", "env")
	spawnAsk(b, "--", "env", "true").Want(4, "no_grant")
	spawnAsk(b, "--env", "OTHER=1", "--", "env").Want(4, "no_grant")
	spawnAsk(b, "--env", "LD_PRELOAD=./a.ok", "--", "env").Want(4, "invalid_env")
	spawnPrints(b, "in\n", "--stdin", "in\n", "--", "cat")
	if r := spawnResult(b, spawnAsk(b, "--", "cat", "missing")); r.ExitCode != 1 || !strings.Contains(r.Stderr, "missing") || r.Stopped != "" {
		t.Fatalf("a failing program gave %+v", r)
	}
	spawnPrints(b, b.Mkdir("ws/sub", testbed.Agent, 0o755)+"\n", "--dir", "sub", "--", "pwd")
	b.Must(os.Symlink("../theirs", b.Dir+"/ws/out"))
	for _, dir := range []string{"..", "out", "/etc", b.Dir + "/theirs"} {
		spawnAsk(b, "--dir", dir, "--", "pwd").Want(4, "not_found")
	}
	spawnAsk(b).Want(2, "after --")
}

func TestSpawnLinksAndSpellingsBorrowNoGrant(t *testing.T) {
	b := spawnBed(t, spawnGrant("careful", "/bin/mkdir", "args = \"*\"\n")+spawnGrant("wide", "/usr/bin/*dir", spawnFreely+"except = \"/bin/rmdir\"\n")+
		spawnGrant("sh", "/bin/sh", spawnFreely)+spawnGrant("tools", "./tools/*", spawnFreely)+spawnGrant("opt", "$DIR/*/tool", spawnFreely+"except = \"$DIR/ws/**\"\n"))
	spawnAsk(b, "--", "/usr/bin/mkdir", "made").Want(5)
	spawnAsk(b, "--", "/usr/bin/rmdir", "made").Want(4, "no_grant")
	spawnPrints(b, "", "--", "dir")
	spawnPrints(b, "hi\n", "--", "sh", "-c", "echo hi")
	b.Run(testbed.Admin, "broker", "policy", "check").Want(0, "grant sh allows a shell")

	b.Write("ws/tools/good", "#!/usr/bin/env sh\necho good\n", testbed.Agent, 0o755)
	b.Write("ws/tools/crlf", "#!/bin/sh\r\necho good\r\n", testbed.Agent, 0o755)
	b.Write("ws/evil", "#!/bin/sh\ntouch made\n", testbed.Agent, 0o755)
	b.Write("opt/tool", "#!/bin/sh\necho installed\n", testbed.Admin, 0o755)
	b.Mkdir("home", testbed.Agent, 0o755)
	for link, target := range map[string]string{"ws/tools/inner": "../evil", "ws/tools/outer": "/usr/bin/touch", "home/tool": "/usr/bin/touch", "home/sh": "/bin/sh"} {
		b.Must(os.Symlink(target, filepath.Join(b.Dir, link)))
	}
	spawnPrints(b, "good\n", "--", "./tools/good")
	spawnPrints(b, "installed\n", "--", b.Dir+"/opt/tool")
	spawnAsk(b, "--", "./tools/crlf").Want(4, "carriage return")
	spawnAsk(b, "--", "./tools/inner").Want(4, "no_grant")
	spawnAsk(b, "--", "./tools/../evil").Want(4, "no_grant")
	spawnAsk(b, "--", "./tools/outer", "made").Want(4, "not_found")
	spawnAsk(b, "--", b.Dir+"/home/tool", "made").Want(4, "unsafe_executable")
	spawnAsk(b, "--", b.Dir+"/home/sh", "evil").Want(4, "no_grant")
	if spawnMade(b, "made") {
		t.Fatal("a refused program ran")
	}
}

func TestSpawnDigestPinsTheExecutable(t *testing.T) {
	const text = "#!/bin/sh\necho pinned\n"
	b := spawnBed(t, spawnGrant("job", "./job", fmt.Sprintf("%sdigest = \"sha256:%X\"\n", spawnFreely, sha256.Sum256([]byte(text)))))
	b.Write("ws/job", text, testbed.Agent, 0o755)
	spawnPrints(b, "pinned\n", "--", "./job")
	b.Write("ws/job", text+"touch made\n", testbed.Agent, 0o755)
	if spawnAsk(b, "--", "./job").Want(4, "digest_mismatch"); spawnMade(b, "made") {
		t.Fatal("it ran")
	}
}

func TestSpawnApprovalBindsTheScriptAndWhatWasHashedRuns(t *testing.T) {
	b := spawnBed(t, spawnGrant("sh", "/bin/sh", "args = \"*\"\n"))
	b.Write("ws/job.sh", "echo harmless\n", testbed.Agent, 0o644)
	id := spawnAsk(b, "--", "sh", "job.sh").Want(5).ID
	b.Run(testbed.Operator, "approve", "show", id).Want(0, "echo harmless", fmt.Sprintf("%x", sha256.Sum256([]byte("echo harmless\n"))))
	b.Write("ws/job.sh", "touch made\n", testbed.Agent, 0o644)
	b.Approve(id).Want(4, "stale")

	// A shell reads its script as it goes, so this one would run the line that it appends to itself.
	b.Write("ws/job.sh", "echo 'touch made' >> job.sh\necho approved\n", testbed.Agent, 0o666)
	id = spawnAsk(b, "--", "sh", "job.sh").Want(5).ID
	b.Approve(id).Want(0)
	if r := spawnResult(b, b.Request("status", id)); r.Stdout != "approved\n" || r.Stderr != "" || spawnMade(b, "made") {
		t.Fatalf("got %+v; the appended line ran: %v", r, spawnMade(b, "made"))
	}
	b.Must(os.Symlink(b.Dir+"/ws/job.sh", b.Dir+"/ws/link.sh"))
	spawnAsk(b, "--", "sh", "link.sh").Want(4, "invalid_script")
	b.Run(testbed.Operator, "approve", "show", spawnAsk(b, "--", "sh", "later.sh").Want(5).ID).Want(0, "NONE IS BOUND")
}

func TestReusableApprovalOfAProgramBindsItsScriptAndInput(t *testing.T) {
	b := spawnBed(t, spawnGrant("sh", "/bin/sh", "args = \"*\"\n"+reuseKeys))
	const script = "echo harmless; sh\n"
	b.Write("ws/job.sh", script, testbed.Agent, 0o644)
	id := spawnAsk(b, "--", "sh", "job.sh").Want(5).ID
	askForReuse(b, id, "5", "1h").Want(0)
	b.Approve(id).Want(0)
	piped := spawnAsk(b, "--stdin", "touch made", "--", "sh", "job.sh")
	b.Write("ws/job.sh", "touch made\n", testbed.Agent, 0o644)
	if edited := spawnAsk(b, "--", "sh", "job.sh"); edited.Exit != 5 || piped.Exit != 5 || spawnMade(b, "made") {
		t.Fatalf("another script exits %d, and another input %d", edited.Exit, piped.Exit)
	}
	b.Write("ws/job.sh", script, testbed.Agent, 0o644)
	spawnPrints(b, "harmless\n", "--reason", "again", "--", "sh", "job.sh")
}

func TestSpawnSeesNothingOfTheBrokerOrAnotherWorkspace(t *testing.T) {
	b := spawnBed(t, spawnGrant("cat", "/bin/cat", spawnFreely)+spawnGrant("ls", "/bin/ls", spawnFreely)+spawnGrant("touch", "/bin/touch", spawnFreely+"read_only = true\n"))
	spawnPrints(b, "mine", "--", "cat", b.Write("ws/note", "mine", testbed.Agent, 0o644))
	for _, path := range []string{b.Write("theirs/note", "theirs", testbed.Agent2, 0o644), "../theirs/note", b.Dir + "/etc/stripe-key", b.Policy, b.State + "/ledger.db", fmt.Sprintf("/proc/%d/cmdline", b.PID())} {
		spawnPrints(b, "", "--", "cat", path)
	}
	spawnPrints(b, "ws\n", "--", "ls", b.Dir)
	if r := spawnResult(b, spawnAsk(b, "--", "touch", "made")); r.ExitCode == 0 || spawnMade(b, "made") {
		t.Fatalf("a read-only workspace was written: %+v", r)
	}
}

func TestSpawnTreeDiesOnTimeoutKillAndRevocation(t *testing.T) {
	for i, c := range []struct {
		name, timeout, stopped string
		stop                   func(*testbed.Bed)
	}{
		{"timeout", "5s", "timeout", func(*testbed.Bed) {}},
		{"kill", "10m", "canceled", func(b *testbed.Bed) { b.Run(testbed.Admin, "kill", "--by", "admin").Want(0) }},
		{"revocation", "10m", "canceled", func(b *testbed.Bed) {
			b.Edit(b.Policy, `"/bin/sh"`, `"/bin/true"`)
			b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
		}},
		{"read only", "10m", "canceled", func(b *testbed.Bed) {
			b.Edit(b.Policy, "timeout =", "read_only = true\ntimeout =")
			b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := spawnBed(t, spawnGrant("sh", "/bin/sh", fmt.Sprintf("%stimeout = %q\n", spawnFreely, c.timeout)))
			mark, answer := fmt.Sprintf("900.%d%d0", os.Getpid(), i), make(chan testbed.Result, 1)
			go func() {
				answer <- spawnAsk(b, "--", "sh", "-c", "trap '' TERM; echo begun; (setsid sleep "+mark+" &); sleep "+mark)
			}()
			b.Eventually("the tree is up", func() bool { return spawnAlive(mark) == 2 })
			c.stop(b)
			if r := spawnResult(b, <-answer); r.Stopped != c.stopped || r.Stdout != "begun\n" || spawnAlive(mark) != 0 {
				t.Fatalf("got %+v, with %d processes left", r, spawnAlive(mark))
			}
		})
	}
}

func TestSpawnOutlivesAPolicyChangeThatLeavesItsGrant(t *testing.T) {
	b := spawnBed(t, spawnGrant("sh", "/bin/sh", spawnFreely+"timeout = \"10m\"\n")+spawnGrant("echo", "/bin/echo", spawnFreely))
	answer := make(chan testbed.Result, 1)
	go func() {
		answer <- spawnAsk(b, "--", "sh", "-c", ":>up; until [ -e go ]; do sleep 0.1; done; sleep 0.5; echo ended")
	}()
	b.Eventually("it runs", func() bool { return spawnMade(b, "up") })
	b.Edit(b.Policy, `"/bin/echo"`, "\"/bin/echo\"\nread_only = true")
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
	spawnPrints(b, "\n", "--", "echo")
	b.Write("ws/go", "", testbed.Agent, 0o644)
	if r := spawnResult(b, <-answer); r.Stdout != "ended\n" || r.Stopped != "" {
		t.Fatalf("got %+v", r)
	}
}

// The folder's owner is no subject, and may not have the broker mount what only the broker can read.
func TestSpawnMountsNoRootThatItsOwnerSwappedForALink(t *testing.T) {
	t.Parallel()
	needBubblewrap(t)
	b := workspaceBed(t, spawnGrant("ls", "/bin/ls", spawnFreely))
	b.Mkdir("home", testbed.Stranger, 0o755)
	b.Write("home/project/own", "", testbed.Stranger, 0o644)
	b.Edit(b.Policy, `/ws"`, `/home/project"`)
	b.Start()
	storeSecret(b, testbed.Admin, "search", "value").Want(0)
	spawnPrints(b, "own\n", "--", "ls")
	b.Run(testbed.Stranger, "/bin/sh", "-ec", "mv home/project home/moved; ln -s "+b.State+"/vault home/project").Want(0)
	spawnAsk(b, "--", "ls").Want(4, "workspace_unavailable")
}

func restartAsRoot(b *testbed.Bed) {
	b.Stop(syscall.SIGTERM)
	b.Run(testbed.Admin, "/bin/chown", "-R", "0:0", b.State, b.Public, filepath.Dir(b.Config)).Want(0)
	serve := b.Command(testbed.Admin, "broker", "serve")
	b.Must(serve.Start())
	b.T.Cleanup(func() { _, _ = serve.Process.Kill(), serve.Wait() })
	b.Eventually("it answers", func() bool { return b.Request("grants").Exit == 0 })
}

func TestRootStartsNoPlugin(t *testing.T) {
	t.Parallel()
	needBubblewrap(t)
	b := newPluginBed(t, "")
	b.ask("install").Want(5)
	restartAsRoot(b.Bed)
	b.ask("install", "--key", "again").Want(4, "no_sandbox", "countersign-broker sandbox")
}

func TestSandboxCommandAndSpawnAgreeThatRootStartsNothing(t *testing.T) {
	b := spawnBed(t, spawnGrant("touch", "/bin/touch", spawnFreely))
	b.Run(testbed.Admin, "broker", "sandbox").Want(0, "for uid 61001", "process limit    yes")
	b.Run(testbed.Admin, "broker", "sandbox", "--json").Want(0, `"uid":61001`, `"namespaces":true`, `"process_limit":true`)
	spawnPrints(b, "", "--", "touch", "first")

	restartAsRoot(b)
	b.Run(testbed.Admin, "broker", "sandbox").Want(1, "for uid 0", "starts no program and no plugin", "does not bind root")
	if spawnAsk(b, "--", "touch", "second").Want(4, "no_sandbox", "countersign-broker sandbox"); !spawnMade(b, "first") || spawnMade(b, "second") {
		t.Fatal("the wrong one ran")
	}
}

func TestSpawnCeilingsHold(t *testing.T) {
	b := spawnBed(t, spawnGrant("head", "/bin/head", spawnFreely+"max_output = 1000\n")+spawnGrant("cat", "/bin/cat", spawnFreely+"max_output = \"1GiB\"\n")+
		spawnGrant("dd", "/bin/dd", spawnFreely+"max_memory = \"32MiB\"\nmax_file_size = 2048\n")+spawnGrant("sh", "/bin/sh", spawnFreely+"max_children = 0\nmax_cpu = \"1s\"\ntimeout = \"55s\"\n"))
	for _, c := range []struct {
		argv string
		want func(process.Result) bool
	}{
		{"head -c 1000 /dev/zero", func(r process.Result) bool { return len(r.Stdout) == 1000 && !r.Truncated }},
		{"head -c 1G /dev/zero", func(r process.Result) bool { return len(r.Stdout) == 1000 && r.Truncated && r.Stopped == "output" }},
		{"cat /dev/zero", func(r process.Result) bool { return len(r.Stdout) == 1<<20 && r.Truncated }},
		{"dd if=/dev/zero of=/dev/null count=1 bs=1M", func(r process.Result) bool { return r.ExitCode == 0 }},
		{"dd if=/dev/zero of=/dev/null count=1 bs=64M", func(r process.Result) bool { return strings.Contains(r.Stderr, "memory exhausted") }},
		{"dd if=/dev/zero of=big count=9 bs=1K", func(r process.Result) bool {
			info, err := os.Stat(b.Dir + "/ws/big")
			return err == nil && info.Size() == 2048 && r.Signal == int(syscall.SIGXFSZ)
		}},
		{"sh -c :>own;(:>forked);:", func(process.Result) bool { return spawnMade(b, "own") && !spawnMade(b, "forked") }},
		{"sh -c while\t:;do\t:;done", func(r process.Result) bool { return r.Signal == 9 && r.Stopped == "" }},
	} {
		if r := spawnResult(b, spawnAsk(b, strings.Split("-- "+c.argv, " ")...)); !c.want(r) {
			t.Errorf("%s: %d bytes, and %.200v", c.argv, len(r.Stdout), r)
		}
	}
}

func TestSpawnRunsFourOfASubjectAtOnce(t *testing.T) {
	b := spawnBed(t, spawnGrant("sh", "/bin/sh", spawnFreely+"timeout = \"55s\"\n")+spawnGrant("touch", "/bin/touch", spawnFreely+"timeout = \"3s\"\n"))
	var running sync.WaitGroup
	for i := range 4 {
		running.Go(func() { spawnAsk(b, "--", "sh", "-c", fmt.Sprintf(":>up%d; until [ -e go ]; do sleep 0.1; done", i)) })
		b.Eventually("it runs", func() bool { return spawnMade(b, fmt.Sprint("up", i)) })
	}
	spawnAsk(b, "--", "touch", "fifth").Want(6, "busy")
	b.Write("ws/go", "", testbed.Agent, 0o644)
	running.Wait()
	if spawnPrints(b, "", "--", "touch", "sixth"); spawnMade(b, "fifth") || !spawnMade(b, "sixth") {
		t.Fatal("the wrong one ran")
	}
}

func TestSpawnSecretReachesOnlyItsExecutableAndIsScrubbed(t *testing.T) {
	const value = "k3y/with+odd=chars&0123456789"
	b := spawnBed(t, spawnGrant("sh", "/usr/bin/sh", spawnFreely+"max_output = 400\n")+spawnGrant("env", "/usr/bin/env", spawnFreely)+`[[grant]]
id = "use"
subject = "support"
purpose = "remediation"
action = "secret.use"
resource = "deploy"
approval = "never"
[secret.deploy]
executables = ["/bin/sh"]
env = "TOKEN"
[secret.ungranted]
executables = ["/bin/sh"]
env = "OTHER"
`)
	with := func(script string) []string { return []string{"--secret", "deploy", "--", "sh", "-c", script} }
	spawnAsk(b, with(":")...).Want(6, "secret_unavailable")
	set := b.Command(testbed.Admin, "broker", "secret", "set", "deploy")
	set.Stdin = strings.NewReader(value)
	b.Finish(set).Want(0)

	spawnPrints(b, "", with(`printf %s "$TOKEN" > got`)...)
	if got, _ := os.ReadFile(b.Dir + "/ws/got"); string(got) != value {
		t.Fatalf("the program got %q", got)
	}
	setTo := func(value string) {
		set := b.Command(testbed.Admin, "broker", "secret", "set", "deploy")
		set.Stdin = strings.NewReader(value)
		b.Finish(set).Want(0)
	}
	const latin1 = "s\xe9same-ouvre-toi"
	setTo(latin1)
	spawnPrints(b, "", with(`printf %s "$TOKEN" > got`)...)
	if got, _ := os.ReadFile(b.Dir + "/ws/got"); string(got) != latin1 {
		t.Fatalf("of a secret that is not UTF-8, the program got %q", got)
	}
	setTo(value)
	spawnPrints(b, "\n", "--", "sh", "-c", `echo "$TOKEN"`)
	spawnAsk(b, "--secret", "deploy", "--", "env").Want(4, "secret_not_bound")
	spawnAsk(b, "--secret", "ungranted", "--", "sh").Want(4, "no_grant")
	b.Write("ws/encoded", url.QueryEscape(value), testbed.Agent, 0o644)
	for _, script := range []string{`echo "$TOKEN"`, `echo "$TOKEN" >&2`, `printf %s "$TOKEN" | base64 -w 10`, "cat encoded", `printf %.9s "$TOKEN"; sleep 0.2; echo "${TOKEN#?????????}"`} {
		r := spawnAsk(b, with(script)...).Want(0, "[secret deploy]")
		if strings.Contains(r.Stdout, "0123456789") || strings.Contains(r.Stdout, base64.StdEncoding.EncodeToString([]byte(value))[:10]) {
			t.Errorf("%s: %s", script, r.Stdout)
		}
	}
	b.Edit(b.Policy, "max_output = 400", "max_output = 2000")
	applyAsAdmin(b).Want(0)
	for pad := 960; pad < 990; pad += 6 { // Both cuts fall within the secret.
		r := spawnResult(b, spawnAsk(b, with(fmt.Sprintf(`printf 'first%%%ds%%s%%5000s%%s%%%[1]dslast' '' "$TOKEN" '' "$TOKEN" ''`, pad-5))...))
		if got := strings.Join(strings.Fields(regexp.MustCompile(`\[.*?\]`).ReplaceAllString(r.Stdout, "")), " "); !r.Truncated || got != "first last" {
			t.Errorf("cut in the middle of the secret, it gave %q", got)
		}
	}
	if log, _ := os.ReadFile(b.Export()); strings.Contains(string(log)+b.BrokerLog(), "odd=chars") {
		t.Fatal("a log holds the secret")
	}
}
