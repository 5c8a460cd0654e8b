package main

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"countersign/internal/cli"
	"countersign/internal/request/wire"
	"countersign/pkg/client"
)

const (
	listEvent = `{"hook_event_name":"PreToolUse","tool_name":"Bash","tool_input":{"command":"ls"}}`
	hookAllow = `{"reply":{"id":"r1","status":"done","result":{"decision":"allow"}}}`
)

func TestHookBlocksUnlessTheBrokerGivesADecision(t *testing.T) {
	const held = `{"reply":{"id":"r1","status":"pending"}}`
	allow := []string{hookAllow}
	for _, c := range []struct {
		args, event string
		replies     []string
		exit        int
		says        string
	}{
		{"claude-code", listEvent, allow, 0, `"permissionDecision":"allow"`},
		{"claude-code --json", "\ufeff" + listEvent + "\r\n", allow, 0, `"permissionDecision":"allow"`},
		{"claude-code --wait 0s", listEvent, []string{held, held, `{"error":{"status":"error","reason":"not_pending"}}`, hookAllow}, 0, "allow"},
		{"claude-code --wait 0s", listEvent, []string{held, held, `{"reply":{"id":"r1","status":"denied"}}`}, 2, "is canceled"},
		{"claude-code", listEvent, []string{overLimit, hookAllow}, 2, "too many operations"},
		{"claude-code", listEvent, []string{held, overLimit, held, overLimit, hookAllow}, 0, `"allow"`},
		{"claude-code --wait 0s", listEvent, []string{held, held, overLimit, `{"reply":{"id":"r1","status":"denied"}}`}, 2, "r1 is canceled"},
		{"claude-code", listEvent, []string{held, `{"error":{"status":"denied","reason":"invalid_run","message":"the run is over"}}`, `{"reply":{"id":"r1","status":"denied"}}`},
			2, "could not be awaited (the run is over)"},
		{"claude-code", listEvent, nil, 2, "cannot reach the broker"},
		{"claude-code", listEvent, []string{""}, 2, "lost"},
		{"claude-code", listEvent, []string{`{}`}, 2, "blocked"},
		{"claude-code", listEvent, []string{`{"reply":{"id":"r1","status":"done"}}`}, 2, "no decision"},
		{"claude-code", listEvent, []string{strings.Replace(hookAllow, "done", "unknown", 1)}, 2, "unknown"},
		{"", listEvent, allow, 2, "name the host"},
		{"other", listEvent, allow, 2, "name the host"},
		{"claude-code --help", listEvent, allow, 2, "Usage"},
		{"claude-code -h", listEvent, allow, 2, "Usage"},
		{"claude-code --version", listEvent, allow, 2, "unknown flag"},
		{"claude-code --wait 10m", listEvent, allow, 2, "at most 9m"},
		{"claude-code --wait soon", listEvent, allow, 2, "such as 30s"},
		{"claude-code", "", allow, 2, "one JSON object"},
		{"claude-code", listEvent + listEvent, allow, 2, "one JSON object"},
		{"claude-code", strings.Repeat("[", 1<<20), allow, 2, "one JSON object"},
		{"claude-code", `{"tool_name":"Bash","tool_input":null}`, allow, 2, "one JSON object"},
		{"claude-code", `{"tool_input":{}}`, allow, 2, "empty"},
		{"claude-code", `{"tool_name":1,"tool_input":{}}`, allow, 2, "not a string"},
		{"claude-code", `{"tool_name":"Write","tool_input":{"File_Path":"/a"}}`, allow, 2, "no file_path"},
		{"claude-code", strings.Replace(listEvent, "Pre", "Post", 1), allow, 2, "PostToolUse"},
		{"claude-code", strings.Replace(listEvent, "ls", strings.Repeat("a", 1<<20), 1), allow, 2, "the most is"},
		{"claude-code", listEvent + strings.Repeat(" ", maxEvent), allow, 2, "2 MiB"},
	} {
		t.Run(c.says, func(t *testing.T) {
			t.Chdir(t.TempDir())
			defer script(t, c.replies)()
			var out, errs strings.Builder
			root := newRoot(client.New("."))
			root.SetIn(strings.NewReader(c.event))
			root.SetOut(&out)
			root.SetErr(&errs)
			exit := cli.Run(root, strings.Fields("hook "+c.args))
			if exit != c.exit || !strings.Contains(out.String()+errs.String(), c.says) || exit != 0 && out.Len() > 0 {
				t.Errorf("exit %d, stdout %q, stderr %q", exit, &out, &errs)
			}
		})
	}
}

type panicking struct{}

func (panicking) Read([]byte) (int, error)  { panic("broken") }
func (panicking) Write([]byte) (int, error) { panic("broken") }

func TestHookBlocksOnAPanicOrAStall(t *testing.T) {
	t.Chdir(t.TempDir())
	blocks := func(step time.Duration, in io.Reader, out io.Writer, says string) {
		t.Helper()
		h := hook{host: hosts["claude-code"], client: client.New(".")}
		h.step = step
		if err := h.answer(t.Context(), in, out); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("want %q, got %v", says, err)
		}
	}
	stop := script(t, []string{hookAllow})
	blocks(time.Minute, panicking{}, io.Discard, "broken")
	blocks(time.Minute, strings.NewReader(listEvent), panicking{}, "broken")
	stop()

	silent, w := io.Pipe()
	defer w.Close()
	blocks(time.Millisecond, silent, io.Discard, "could not be read")
	deaf, err := net.Listen("unix", wire.AgentSocket)
	if err != nil {
		t.Fatal(err)
	}
	defer deaf.Close()
	blocks(2*time.Second, strings.NewReader(listEvent), io.Discard, "reply was lost")
}

func TestHookNamesWhereAPathReallyLeads(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	t.Chdir(dir)
	t.Setenv("HOME", dir+"/home")
	_, _ = os.MkdirAll("in/sub", 0o700), os.MkdirAll("out/deep", 0o700)
	for link, to := range map[string]string{"in/away": "../out/deep", "in/dangling": dir + "/out/new", "in/chain": "dangling", "in/loop": "loop"} {
		if err := os.Symlink(to, link); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct{ tool, input, want string }{
		{"Write", `{"file_path":"new/file"}`, "/in/new/file"},
		{"Write", `{"file_path":"` + dir + `//in/./sub/../../out/a"}`, "/out/a"},
		{"Write", `{"file_path":"away/a"}`, "/out/deep/a"},
		{"Write", `{"file_path":"missing/../away/a"}`, "/out/deep/a"},
		{"Edit", `{"file_path":"chain"}`, "/out/new"},
		{"Read", `{"file_path":"~/.ssh/key"}`, "/home/.ssh/key"},
		{"NotebookEdit", `{"notebook_path":"away/a","file_path":"a"}`, "/out/deep/a"},
		{"Grep", `{"pattern":"/.."}`, "/in/"},
		{"Glob", `{"pattern":"**/*.{go,md}","path":"away"}`, "/out/deep/"},
		{"Glob", `{"pattern":"../*"}`, ""},
		{"Glob", `{"pattern":"/etc/*"}`, ""},
		{"Glob", `{"pattern":"a/.{.,b}/*"}`, ""},
		{"Glob", `{"pattern":"a/.{,b}./*"}`, ""},
		{"Read", `{"file_path":"away/../a"}`, "error"},
		{"Read", `{"file_path":"loop"}`, "error"},
		{"Read", `{"file_path":" /etc/passwd"}`, "error"},
		{"Read", `{"file_path":"a\u0000"}`, "error"},
	} {
		call, err := hosts["claude-code"].readEvent(strings.NewReader(`{"cwd":"` + dir + `/in","tool_name":"` + c.tool + `","tool_input":` + c.input + `}`))
		got := strings.TrimPrefix(call.Args.Get("path"), dir)
		if err != nil {
			got = "error"
		}
		if got != c.want {
			t.Errorf("%s %s: got %q, %v", c.tool, c.input, got, err)
		}
	}
}

func TestEachHostIsAnsweredByItsOwnRules(t *testing.T) {
	const geminiEvent = `{"hook_event_name":"BeforeTool","tool_name":"run_shell_command","tool_input":{"command":"ls"}}`
	ask, denied := strings.Replace(hookAllow, "allow", "ask", 1), `{"reply":{"id":"r1","status":"denied"}}`
	for _, c := range []struct {
		args, event, reply string
		exit               int
		stdout             string
	}{
		{"codex", listEvent, hookAllow, 0, ""},
		{"codex", listEvent, ask, 2, ""},
		{"codex", listEvent, denied, 2, ""},
		{"codex", geminiEvent, hookAllow, 2, ""},
		{"gemini", geminiEvent, hookAllow, 0, `{"decision":"allow","reason":"Countersign says allow (request r1)"}`},
		{"gemini", geminiEvent, ask, 2, ""},
		{"gemini", geminiEvent, "", 2, ""},
		{"gemini --wait 1m", geminiEvent, hookAllow, 2, ""},
		{"gemini --host-timeout 1s", geminiEvent, hookAllow, 2, ""},
	} {
		t.Run(c.args, func(t *testing.T) {
			t.Chdir(t.TempDir())
			defer script(t, []string{c.reply})()
			var out, errs strings.Builder
			root := newRoot(client.New("."))
			root.SetIn(strings.NewReader(c.event))
			root.SetOut(&out)
			root.SetErr(&errs)
			exit := cli.Run(root, strings.Fields("hook "+c.args))
			if exit != c.exit || strings.TrimSpace(out.String()) != c.stdout || (exit == 2) != (errs.Len() > 0) {
				t.Errorf("%s: exit %d, stdout %q, stderr %q", c.reply, exit, &out, &errs)
			}
		})
	}
}

func TestEveryFileOfAUseIsNamedInClaudeCodesWords(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	if err := errors.Join(os.WriteFile(dir+"/.env.local", nil, 0o600), os.Symlink("real", dir+"/link")); err != nil {
		t.Fatal(err)
	}
	const patch = `*** Begin Patch\n*** Add File: a\n+*** Add File: quoted\n  *** Update File: link\r\n*** Move to: c\n*** Delete File: d\n*** End Patch`
	for _, c := range []struct{ host, tool, input, want string }{
		{"codex", "apply_patch", `{"command":"` + patch + `"}`, "Edit /a /real /c /d"},
		{"gemini", "replace", `{"file_path":"link"}`, "Edit /real"},
		{"gemini", "run_shell_command", `{"command":"a > b","dir_path":"sub"}`, "Bash /sub/b"},
		{"gemini", "grep_search", `{"include_pattern":".env"}`, "Grep / /.env"},
		{"claude-code", "Grep", `{"glob":"*.local"}`, "Grep / /.env.local"},
		{"claude-code", "Grep", `{"glob":"[.]env"}`, "Grep"},
		{"claude-code", "Bash", `{"command":"a < in > link"}`, "Bash /in /real"},
	} {
		call, err := hosts[c.host].readEvent(strings.NewReader(`{"cwd":"` + dir + `","tool_name":"` + c.tool + `","tool_input":` + c.input + `}`))
		if got := strings.ReplaceAll(strings.Join(append(call.Args["tool"], call.Args["path"]...), " "), dir, ""); got != c.want {
			t.Errorf("%s %s: got %q, %v", c.tool, c.input, got, err)
		}
	}
}
