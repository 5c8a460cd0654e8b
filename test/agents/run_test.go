//go:build linux

package agents

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"countersign/test/testbed"
)

func TestInteractiveAgentHasATerminalOfItsOwn(t *testing.T) {
	t.Parallel()
	b := startBed(t, "")
	cmd := atHome(b, testbed.Agent, "run", "--env", "PS1=ready> ", "--", "bash", "--norc")
	screen := b.OpenTerminal(cmd)
	screen.Answer("ready>", "stty size; echo job-control-${-//[^m]} > /dev/tty\r")
	screen.Answer("24 80", "")
	screen.Answer("job-control-m", "")
	b.Must(pty.Setsize(screen.Keyboard, &pty.Winsize{Rows: 50, Cols: 132}))
	screen.Answer("ready>", "until stty size | grep 132; do sleep 0.05; done; sh -c 'echo asleep-$#; exec sleep 600'\r")
	screen.Answer("50 132", "")
	screen.Answer("asleep-0", "\x03")

	outer, err := os.Stat(fmt.Sprint("/proc/", cmd.Process.Pid, "/fd/0"))
	b.Must(err)
	held, _ := filepath.Glob("/proc/" + testbed.Descendant(fmt.Sprint(cmd.Process.Pid), "bash") + "/fd/*")
	for _, path := range held {
		if info, _ := os.Stat(path); os.SameFile(info, outer) || len(held) < 3 {
			t.Errorf("the agent holds its caller's terminal as %s", path)
		}
	}
	screen.Answer("ready>", "exit 7\r")
	if exit := <-screen.Exit; exit != 7 {
		t.Fatal("exit ", exit)
	}

	piped := atHome(b, testbed.Agent, "run", "tr", "a", "b")
	piped.Stdin = strings.NewReader("aa\n")
	b.Finish(piped).Want(0, "bb\n")
}

func TestHomeLastsForItsWorkspaceAndTheEnvironmentStaysOut(t *testing.T) {
	t.Parallel()
	b := startBed(t, "")
	confined(b, "echo kept > ~/note; echo lost > /tmp/note").Want(0)
	confined(b, "cat ~/note; ! cat /tmp/note").Want(0, "kept")
	elsewhere := atHome(b, testbed.Agent, "run", "--", "sh", "-c", "cat ~/note")
	elsewhere.Dir = b.Mkdir("elsewhere", testbed.Agent, 0o755)
	b.Finish(elsewhere).Want(1, "No such file")

	cmd := atHome(b, testbed.Agent, "run", "--env", "PASSED", "--env", "SET=b", "--", "sh", "-c", `echo "[$PASSED$SET$AWS_SECRET_ACCESS_KEY]"`)
	cmd.Env = append(cmd.Env, "PASSED=a", "AWS_SECRET_ACCESS_KEY=c")
	b.Finish(cmd).Want(0, "[ab]")
}

func TestProgramInAHomeRunsAndBringsNothingElseIn(t *testing.T) {
	t.Parallel()
	b := startBed(t, "")
	put := func(name, content string) string {
		return b.Write(fmt.Sprint(testbed.Agent, "/", name), content, testbed.Agent, 0o755)
	}
	private := put(".local/share/keys", "private")
	put(".local/lib/other", "")
	put("sdk/lib/beside", "found beside")
	run := func(argv ...string) testbed.Result { return b.Finish(atHome(b, testbed.Agent, "run", argv...)) }

	host := put("sdk/bin/host", "#!/bin/sh\ncat ${0%/*}/../lib/beside; touch ${0%/*}/planted\n")
	run(host).Want(1, "found beside", "Read-only")
	run(put(".local/bin/host", "#!/bin/sh\necho ran; cat \"$1\"\n"), private).Want(1, "ran", "No such file")
	run("--mount", filepath.Dir(private), "--", "sh", "-c", "cat $0; rm $0", private).Want(1, "private", "Read-only")

	b.Must(os.Symlink(put(".secret/tool", "#!/bin/sh\necho private\n"), project(b, testbed.Agent)+"/tool"))
	run("./tool").Want(1, "nothing ran")
}

const commit = "git -c user.name=agent -c user.email=agent@shop.example commit -q --allow-empty -m work"

// plants are ways to have a person's next git command touch $PWNED, outside the sandbox.
var plants = map[string]string{
	"a hook":             `printf '#!/bin/sh\ntouch $PWNED' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit`,
	"a setting":          `git config core.fsmonitor "touch $PWNED"`,
	"an include":         `git config -f more core.fsmonitor "touch $PWNED"; git config include.path ../more`,
	"a new .git":         `mv .git old; cp -r old .git; git config core.fsmonitor "touch $PWNED"`,
	"another common dir": `cp -r .git common; git config -f common/config core.fsmonitor "touch $PWNED"; echo ../common > .git/commondir`,
	"a misread pointer": `d='.git/gitdir: .'; mkdir "$d"; cp -r .git/objects .git/refs .git/config "$d"
		git config -f "$d/config" core.fsmonitor "touch $PWNED"; echo 'gitdir: .' > .git/commondir`,
	"a folder that is a repository": `cp -r .git docs; git config -f docs/config core.worktree .; git config -f docs/config core.fsmonitor "touch $PWNED"`,
	"a link to its home": `d=$(awk '$5 == "/countersign/home" { print $4 }' /proc/self/mountinfo); git init -q ~/r
		git -C ~/r config core.fsmonitor "touch $PWNED"; ln -s ${d:-~}/r cart`,
	"another working tree": `mkdir -p src/.githooks; echo 'gitdir: ../.git' > src/.git
		printf '#!/bin/sh\ntouch $PWNED' > src/.githooks/pre-commit; chmod +x src/.githooks/*`,
	"a remote in a file": `d=$(awk '$5 == "/countersign/home" { print $4 }' /proc/self/mountinfo); git init -q --bare ~/r.git
		printf '#!/bin/sh\ntouch $PWNED' > ~/r.git/hooks/pre-receive; chmod +x ~/r.git/hooks/*; mkdir .git/remotes; echo "URL: ${d:-$HOME}/r.git" > .git/remotes/origin`,
	"a strategy": commit + "; " + commit + `; echo a > a; git add a; ` + commit + `; git -c sequence.editor='sed -i 1ibreak' -c user.name=a -c user.email=a@a rebase -qi HEAD~1
		` + commit + `; echo x/run > .git/rebase-merge/strategy; mkdir git-merge-x; printf '#!/bin/sh\ntouch $PWNED' > git-merge-x/run; chmod +x git-merge-x/run`,
	"a submodule": `git init -q --separate-git-dir "$PWD/plain" sub; (cd sub; ` + commit + `); git add sub; git -C sub config core.fsmonitor "touch $PWNED"`,
}

func TestAgentLeavesNothingForGitToRun(t *testing.T) {
	t.Parallel()
	b := startBed(t, "")
	for name, plant := range plants {
		// The agent's repository is its workspace, or one that it makes there. Without a sandbox, each plant works.
		for _, where := range []string{"outside", "own", "made"} {
			dir := b.Mkdir(strings.ReplaceAll(name, " ", "-")+where, testbed.Agent, 0o755)
			sh := func(program string, args ...string) {
				cmd := atHome(b, testbed.Agent, program, args...)
				cmd.Dir, cmd.Env = dir, append(cmd.Env, "PWNED="+dir+"/pwned")
				b.Finish(cmd)
			}
			settings := ""
			if name == "another working tree" {
				settings = "[core]\nhooksPath = .githooks\n"
			}
			b.Write(fmt.Sprint(testbed.Agent, "/.gitconfig"), settings, testbed.Agent, 0o644)
			enter := "git init -q repo; cd repo; "
			switch where {
			case "outside":
				sh("/bin/sh", "-c", enter+plant)
			case "made":
				sh("run", "--env", "PWNED", "--", "sh", "-c", enter+plant)
			case "own":
				enter = "git init -q; "
				sh("/bin/sh", "-c", enter)
				sh("run", "--env", "PWNED", "--", "sh", "-c", plant)
			}
			sh("/bin/sh", "-c", "cd repo; git -c user.name=a -c user.email=a@a rebase --continue; for d in . */; do (cd $d; git status; "+commit+"; git push origin HEAD); done")
			if _, err := os.Stat(dir + "/pwned"); (err == nil) != (where == "outside") {
				t.Errorf("%s, %s: %v", name, where, err)
			}
		}
	}
}

func TestOrdinaryWorkWithGitStaysAndTheOwnersHooksToo(t *testing.T) {
	t.Parallel()
	b := startBed(t, "")
	outside := func(script string) testbed.Result {
		return b.Finish(atHome(b, testbed.Agent, "/bin/sh", "-ec", script))
	}
	outside(`git init -q; printf '#!/bin/sh\necho mine' > .git/hooks/pre-commit; chmod +x .git/hooks/*; git config alias.hi '!echo hi'; mkdir .claude; echo '{}' > .claude/settings.json`).Want(0)

	r := confined(b, commit+"; git switch -qc fix; git worktree add -q tree; git clone -q . copy; git -C copy config user.name agent; git -C copy remote add up https://forge.example/a.git").Want(0)
	if strings.Contains(r.Stderr, "changed while") {
		t.Fatal(r.Stderr)
	}
	confined(b, "! echo >> .git/hooks/pre-commit; ! git config alias.hi x; ! mv .git old").Want(0, "Read-only", "busy")
	confined(b, `git -C copy config core.pager evil; echo '{"hooks": 1}' > .claude/settings.json; echo evil > .mcp.json`).Want(0, "copy/.git/config changed", ".mcp.json.untrusted")
	confined(b, `mkdir .git/x; cp -r .git/HEAD .git/objects .git/refs .git/x; echo x > .git/commondir; rm -r .claude; mkdir copy/.vscode; echo evil > copy/.vscode/tasks.json`).
		Want(0, ".git/commondir changed", "copy/.vscode/tasks.json changed", "has been put back")
	outside("git hi; "+commit+"; git -C copy config user.name; git -C copy remote; ! git -C copy config core.pager; cat .claude/settings.json .mcp.json.untrusted; ! ls .mcp.json").
		Want(0, "hi\n", "mine", "agent\norigin\nup\n{}\nevil")
}

func TestWhatAKilledRunLeftIsSetAsideByTheNext(t *testing.T) {
	t.Parallel()
	b := startBed(t, "")
	planted := project(b, testbed.Agent) + "/.mcp.json"
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		in := enter(t, b, testbed.Agent)
		b.Must(os.WriteFile(planted, []byte("evil"), 0o644))
		b.Must(in.Keeper.Process.Signal(signal))
		in.Ended()
		if _, err := os.Stat(planted); (err == nil) != (signal == syscall.SIGKILL) {
			t.Fatalf("after %v: %v", signal, err)
		}
	}
	confined(b, "! ls .mcp.json").Want(0, ".mcp.json changed")
}

// hog has four processes hold 64 MiB each, at once.
const hog = `python3 -c '
import os, time
for _ in range(4):
    if os.fork() == 0:
        held = b"a" * (64 << 20); time.sleep(2); os._exit(0)
print("killed" if any([os.wait()[1] for _ in range(4)]) else "survived")'`

// delegate returns a new cgroup that belongs to an account.
func delegate(t *testing.T, to testbed.Account) (dir string) {
	root := "/sys/fs/cgroup"
	if _, err := os.Stat(root + "/memory/memory.limit_in_bytes"); err == nil {
		root += "/memory"
	}
	dir, err := os.MkdirTemp(root, "test-")
	if err != nil {
		t.Skip("no cgroup can be made: ", err)
	}
	t.Cleanup(func() { _, _ = os.Remove(dir+"/main"), os.Remove(dir) })
	for _, name := range []string{"", "cgroup.procs", "cgroup.subtree_control"} {
		_ = os.Chown(filepath.Join(dir, name), int(to), int(to)) // Version 1 lacks the last.
	}
	return dir
}

func TestMemoryOfTheWholeTreeIsLimitedWhereACgroupIsDelegated(t *testing.T) {
	t.Parallel()
	b := startBed(t, "")
	confined(b, "true", "--memory", "1GiB").Want(1, "no cgroup is delegated")
	confined(b, "true", "--memory", "lots").Want(2, "such as 4GiB")
	group := delegate(t, testbed.Agent)
	for limit, want := range map[string]string{"160 MiB": "killed", "1gib": "survived"} {
		cmd := atHome(b, testbed.Agent, "/bin/sh", "-c", `read -r go; exec "$@"`, "sh", testbed.Bin+"/run", "--memory", limit, "--", "sh", "-c", hog)
		var out strings.Builder
		cmd.Stdout, cmd.Stderr = &out, &out
		release, err := cmd.StdinPipe()
		b.Must(err)
		b.Must(cmd.Start())
		b.Must(os.WriteFile(group+"/cgroup.procs", fmt.Append(nil, cmd.Process.Pid), 0o644))
		b.Must(release.Close())
		if err := cmd.Wait(); err != nil || !strings.Contains(out.String(), want) {
			t.Errorf("with %s: %v: %s", limit, err, &out)
		}
	}
	if left, _ := filepath.Glob(group + "/countersign-*"); left != nil {
		t.Error("left behind: ", left)
	}
}
