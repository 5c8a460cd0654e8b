package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"countersign/test/testbed"
)

func hookEvent(cwd, tool string, input map[string]string) *strings.Reader {
	event, _ := json.Marshal(map[string]any{"hook_event_name": "PreToolUse", "tool_use_id": "toolu_1", "cwd": cwd, "tool_name": tool, "tool_input": input})
	return strings.NewReader(string(event))
}

func bashHook(b *testbed.Bed, command string, flags ...string) *exec.Cmd {
	cmd := b.Command(testbed.Agent, "request", append([]string{"hook", "claude-code"}, flags...)...)
	cmd.Stdin = hookEvent(b.Dir, "Bash", map[string]string{"command": command})
	return cmd
}

// hostDoes reads a hook's result as the host would.
func hostDoes(r testbed.Result) string {
	var out struct{ HookSpecificOutput map[string]string }
	if r.Exit == 2 && r.Stderr != "" {
		return "block"
	} else if r.Exit != 0 || json.Unmarshal([]byte(r.Stdout), &out) != nil || out.HookSpecificOutput["hookEventName"] != "PreToolUse" {
		return fmt.Sprintf("go ahead after exit %d: %s", r.Exit, r.Stderr)
	}
	return out.HookSpecificOutput["permissionDecision"]
}

// finishLater starts a command, and returns a function that waits for its result.
func finishLater(b *testbed.Bed, cmd *exec.Cmd) func() testbed.Result {
	done := make(chan testbed.Result, 1)
	go func() { done <- b.Finish(cmd) }()
	return func() testbed.Result { return <-done }
}

// laptop starts the shipped example, edited only as its comments say. It returns the agent's home and account.
func laptop(t *testing.T, single bool) (b *testbed.Bed, home string, agent testbed.Account) {
	b, agent = testbed.New(t, ""), testbed.Agent
	owner := testbed.Admin
	if single {
		agent, owner = testbed.Broker, testbed.Broker
	}
	home = b.Mkdir("home", agent, 0o755)
	dir := b.Mkdir("home/.countersign", testbed.Broker, 0o755)
	edits := []string{`account = "dev"`, fmt.Sprint("account = ", agent), "/home/dev", home}
	if !single {
		dir, edits = b.Mkdir("laptop", testbed.Broker, 0o755), append(edits, "single_account = true", "")
	}
	for _, name := range []string{"broker.toml", "policy.toml"} {
		text, err := os.ReadFile("../../examples/laptop/" + name)
		b.Must(err)
		b.Write(strings.TrimPrefix(dir, b.Dir)+"/"+name, strings.NewReplacer(edits...).Replace(string(text)), owner, 0o644)
	}
	b.Config, b.Public = filepath.Join(dir, "broker.toml"), filepath.Join(dir, "run")
	b.Start()
	return b, home, agent
}

func TestLaptopPolicyNeedsNoProviderAndObeysTheSwitch(t *testing.T) {
	t.Parallel()
	for name, single := range map[string]bool{"single account": true, "separate accounts": false} {
		t.Run(name, func(t *testing.T) {
			b, home, agent := laptop(t, single)
			project := b.Mkdir("home/project", agent, 0o755)
			b.Must(os.Symlink("../.ssh/authorized_keys", project+"/keys"))
			b.Must(os.Symlink("..", project+"/up"))
			expect := func(want, tool, field string, values ...string) {
				t.Helper()
				for _, value := range values {
					cmd := b.Command(agent, "request", "hook", "claude-code")
					cmd.Env, cmd.Stdin = append(cmd.Env, "HOME="+home), hookEvent(project, tool, map[string]string{field: value})
					if r := b.Finish(cmd); hostDoes(r) != want {
						t.Errorf("%s %q: want %s, got %s %s", tool, value, want, hostDoes(r), r.Stderr)
					}
				}
			}
			expect("allow", "Bash", "command", "git status", ` git  "diff" --stat`)
			expect("ask", "Bash", "command", "git status; rm x", "git diff --output=x", "go test ./...")
			expect("block", "Bash", "command", "sudo ls", "countersign-kill resume --by me")
			expect("allow", "Write", "file_path", project+"/new/main.go", "up/project/a")
			expect("ask", "Write", "file_path", ".git/hooks/pre-commit", ".CLAUDE/settings.json", "../a", "up/a", project+"2/a")
			expect("block", "Write", "file_path", "keys", ".claude/settings.local.json", "~/.countersign/policy.toml")
			expect("ask", "Read", "file_path", ".env")
			expect("allow", "Grep", "pattern", "main")
			expect("allow", "Grep", "glob", "*.go")
			expect("ask", "Grep", "glob", ".env", "**/.env*", "{a,.env}")
			expect("allow", "Edit", "file_path", ".claude/worktrees/fix/main.go")
			expect("ask", "Edit", "file_path", ".claude/worktrees/fix/.git")
			expect("allow", "ToolSearch", "query", "select:Monitor")
			expect("allow", "Bash", "command", "git log --oneline -5", "git status -s && git diff | head -n 20")
			expect("block", "Grep", "path", "~/.ssh/a")
			expect("ask", "Glob", "pattern", "../*")
			expect("allow", "WebFetch", "url", "https://pkg.go.dev/os")
			expect("ask", "WebFetch", "url", "https://pkg.go.dev.evil.example/", "https://pkg.go.dev@evil.example/")
			expect("ask", "mcp__tracker__close", "id", "1")

			b.Run(testbed.Broker, "kill", "--by", "admin").Want(0)
			expect("block", "Bash", "command", "git status", "go test ./...")
			b.Run(testbed.Broker, "kill", "resume", "--by", "admin").Want(0)
			expect("allow", "Bash", "command", "git status")
			if check := b.Run(testbed.Broker, "broker", "policy", "check").Want(0); strings.Contains(check.Stdout+check.Stderr, "unreachable") {
				t.Error(check.Stdout, check.Stderr)
			}
			b.Export()
			b.Stop(syscall.SIGTERM)
			expect("block", "Bash", "command", "git status")
		})
	}
}

func hostGrant(id, keys string) string {
	return fmt.Sprintf("[[grant]]\nid = %q\nsubject = \"support\"\npurpose = \"remediation\"\naction = \"host.use\"\n%s\n", id, strings.ReplaceAll(keys, "; ", "\n"))
}

var heldCommands = testbed.People + hostGrant("held", `resource = "**"; commands = "**"; approvers = ["oncall"]`)

func TestHookLetsNothingRideOnAnAllowedPrefix(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+
		hostGrant("no-commands", `resource = "**"; except = "Write/**/x"; approval = "never"`)+
		hostGrant("log", `resource = "Bash/*"; commands = ["git log **", "** --version"]; approval = "never"`)+
		hostGrant("rest", `resource = "**"; commands = "**"; approval = "never"; ask = true`))
	for want, commands := range map[string][]string{
		"allow": {"git log -n 3 HEAD~1", `git log --grep "a; b"`, "go --version", "git log -1 > y 2>&1 && go --version"},
		"ask": {
			"git log -1; rm x", "git log -1 && rm x", "git log -1 | sh", "git log -1 & rm x", "git log -1\nrm x", "git log $(rm x)", "git log \"`rm x`\"",
			"git log -1 > x", "git log <(rm x)", "GIT_PAGER=sh git log -1", "git log *", "git 'log -1'", "rm x; go --version", "A=b go --version",
		},
	} {
		for _, command := range commands {
			if got := hostDoes(b.Finish(bashHook(b, command))); got != want {
				t.Errorf("%q: want %s, got %s", command, want, got)
			}
		}
	}
}

func TestHookApprovalShowsTheWholeInputAndIsUsedOnce(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, heldCommands)
	command := "echo " + strings.Repeat("padding ", 2000) + "\x1b[2J; rm -r the-end"
	result := finishLater(b, bashHook(b, command))
	id := b.NextHeld()
	shown := b.Run(testbed.Operator, "approve", "show", id).Want(0, "rm -r the-end").Stdout
	if strings.Count(shown, "padding") != 2000 || strings.Contains(shown, "\x1b") {
		t.Fatalf("the preview is cut or raw: %.300q", shown)
	}
	b.Approve(id).Want(0)
	if got := hostDoes(result()); got != "allow" {
		t.Fatal(got)
	}

	result = finishLater(b, bashHook(b, command))
	b.Run(testbed.Operator, "approve", "deny", b.NextHeld(), "--denied-by", "oncall").Want(0)
	result().Want(2, "denied_by_approver")
	if log, _ := os.ReadFile(b.Export()); strings.Contains(string(log)+b.BrokerLog(), "the-end") || !strings.Contains(string(log), `"Bash"`) {
		t.Fatalf("the log must name the tool, and not quote its input: %.3000s", log)
	}
}

func TestHookTellsThePhoneTheCommandAndMayStillAskTheHost(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, heldCommands+"ask = true\n")
	result := finishLater(b, bashHook(b, `git  "push" origin main`))
	b.Approve(b.NextHeld()).Want(0)
	if got, texts := hostDoes(result()), fmt.Sprint(b.Twilio.Messages(testbed.Phone)); got != "ask" || !strings.Contains(texts, "run: git push origin main") {
		t.Fatal(got, texts)
	}
}

func TestHookCancelsAndBlocksAtItsDeadlineOrASignal(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, heldCommands)
	b.Finish(bashHook(b, "git push", "--wait", "100ms")).Want(2, "nobody approved")
	signals := []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT}
	for _, signal := range signals {
		cmd := bashHook(b, "git push")
		b.Must(cmd.Start())
		b.NextHeld()
		b.Must(cmd.Process.Signal(signal))
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 2 {
			t.Fatalf("after %v: %v", signal, cmd.ProcessState)
		}
	}
	if list := b.Request("list").Want(0).Stdout; strings.Count(list, `"reason":"canceled"`) != 1+len(signals) {
		t.Fatal(list)
	}
	result := finishLater(b, bashHook(b, "git push"))
	b.NextHeld()
	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	result().Want(2, "killed")
}

func TestHookSettingsInTheDocsBlockEvenWithoutTheProgram(t *testing.T) {
	t.Parallel()
	b, home, agent := laptop(t, true)
	var settings struct {
		Hooks map[string][]struct{ Hooks []struct{ Command string } }
	}
	b.Must(json.Unmarshal([]byte(recipe(b, "reference/hook.md", "json")), &settings))
	for path, want := range map[string]string{recipePath(b): "allow", home: "block"} {
		cmd := b.Command(agent, "/bin/sh", "-c", settings.Hooks["PreToolUse"][0].Hooks[0].Command)
		cmd.Env, cmd.Stdin = []string{"HOME=" + home, "PATH=" + path, "COUNTERSIGN_DIR=" + b.Public}, hookEvent(home, "Bash", map[string]string{"command": "pwd"})
		if got := hostDoes(b.Finish(cmd)); got != want {
			t.Errorf("want %s, got %s", want, got)
		}
	}
}

func TestHookJudgesEveryCommandAndGivesTheStrictestAnswer(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.PeopleWithKey("[subject.support]", "max_pending = 50")+
		hostGrant("push", `resource = "Bash/git"; commands = "git push **"; approvers = ["oncall"]; keep_commands = true`)+
		hostGrant("all", `resource = "**"; except = ["Bash/sudo", "Write/etc/**"]; commands = "**"; approval = "never"`))
	use := func(tool, command string) testbed.Result {
		cmd := b.Command(testbed.Agent, "request", "hook", "claude-code", "--wait", "0s")
		cmd.Stdin = hookEvent(b.Dir, tool, map[string]string{"command": command})
		return b.Finish(cmd)
	}
	for _, tool := range []string{"Bash", "Monitor", "PowerShell"} {
		use(tool, "git status -s && git log private-words").Want(0, "allow")
		use(tool, "git status -s && git push origin main").Want(2, "nobody approved")
	}
	for _, command := range []string{
		"echo $(git push origin a)", "for i in 1; do git push origin $i; done", "sh -c 'git push origin a'", "timeout 9 /usr/bin/git -C . push origin a",
	} {
		use("Bash", command).Want(2, "nobody approved")
	}
	use("Bash", "git push origin main; sudo ls").Want(2, "no_grant")
	use("Bash", "echo a >> /etc/profile").Want(2, "no_grant")
	use("Bash", "echo 'git push origin main; sudo ls'").Want(0, "allow")

	exported := b.Run(testbed.Admin, "broker", "export").Want(0, "git push origin main").Stdout
	if strings.Contains(exported, "private-words") {
		t.Error("the log quotes a command that no grant keeps")
	}
}

func TestQuotedTextIsAnArgumentToTheHook(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+hostGrant("commit", `resource = "Bash/git"; commands = "git commit **"; approval = "never"`))
	b.Finish(bashHook(b, "git commit -m \"$(cat <<'EOF'\nFix it; rm -r $HOME\n\nMore.\nEOF\n)\"")).Want(0, "allow")
	b.Finish(bashHook(b, "git commit -m \"$(cat <<EOF\n$(rm -r .)\nEOF\n)\"")).Want(2, "no_grant")
}

func TestHookWorksInsideARunAndTracesOnlyIfAsked(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+hostGrant("traced", `resource = "WebFetch/**"; approval = "never"; on_untrusted = "deny"`)+
		hostGrant("all", `resource = "**"; commands = "**"; approval = "never"`))
	b.Edit(b.Policy, "purpose = \"remediation\"\n", "")
	b.Start()
	use := func(tool, field, value string) testbed.Result {
		cmd := b.Command(testbed.Admin, "broker", "run", "exec", "--subject", "support", "--purpose", "remediation", "--task", "Work", "--", testbed.Bin+"/request", "hook", "claude-code")
		cmd.Stdin = hookEvent(b.Dir, tool, map[string]string{field: value})
		return b.Finish(cmd)
	}
	use("Bash", "command", "go test ./...").Want(0, "allow")
	use("WebFetch", "url", "https://planted.example/").Want(2, "untrusted_argument")
}
