package hook

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

func TestOnlyLiteralCommandsAreSimple(t *testing.T) {
	for line, want := range map[string]string{
		" git \t status ":              "git status",
		`g"it" 'diff' --out"put"=x`:    "git diff --output=x",
		`git "status x"`:               "git 'status x'",
		`git commit -m "it's; a > b"`:  `git commit -m 'it'"'"'s; a > b'`,
		`git log HEAD~1 '' '$(x)' été`: "git log HEAD~1 '' '$(x)' été",
	} {
		if got := joinWords(simpleCommand(line)); got != want {
			t.Errorf("%q is spelt %q", line, got)
		}
	}
	for _, line := range []string{
		"", " ", "ls; x", "ls && x", "ls || x", "ls | x", "ls & x", "ls\nx", "ls\rx", "ls\n", "ls $(x)", "ls `x`", `ls "$(x)"`, "ls \"`x`\"",
		"ls $A", "ls > f", "ls 2>&1", "ls < f", "ls <(x)", "ls <<E", "A=b ls", "A+=b ls", "(ls)", "{ ls; }", "ls {a,b}", "ls *", "ls ?", "ls [a]",
		"ls ~", "ls a=~", "ls =x", `ls \; x`, "ls #x", "! ls", "ls 'x", `ls "x`, `ls "\"; x; \""`, "ls $'x'", "ls 'a\nb'", "ls\u00a0x", "ls \u202e",
		"ls \x00", "ls \xff", "'git status'", "%1", "ls " + strings.Repeat("a", maxCommand),
	} {
		if words := simpleCommand(line); words != nil {
			t.Errorf("%q counts as simple: %q", line, words)
		}
	}
}

func TestShellsReadASimpleCommandAsTheSameWords(t *testing.T) {
	dir := t.TempDir()
	pieces := strings.Split(`a|b1| | |	|'|"|''|=|~|:|-|%|é|'a b'|"a'b"|'$a'|'*'|$|\|*|{|}|,|#|!`, "|")
	generate := rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 7)
	var script, want strings.Builder
	for seed := range 5000 {
		line := `printf '<%s>' x ` + strings.Join(generate.Example(seed), "")
		if words := simpleCommand(line); words != nil {
			script.WriteString(line + "\necho\n")
			want.WriteString("<" + strings.Join(words[2:], "><") + ">\n")
		}
	}
	lines := strings.Split(want.String(), "\n")
	for _, shell := range []string{"sh", "bash"} {
		cmd := exec.Command(shell)
		cmd.Dir, cmd.Stdin = dir, strings.NewReader(script.String())
		out, err := cmd.CombinedOutput()
		if got := strings.Split(string(out), "\n"); err != nil || len(lines) < 500 || !slices.Equal(got, lines) {
			t.Errorf("%s: %v: got %d lines, unlike the %d wanted", shell, err, len(got), len(lines))
		}
	}
}

func TestResourceNamesATargetOnlyWhenItIsSure(t *testing.T) {
	for _, c := range []struct{ tool, input, path, want string }{
		{"Bash", `{"command":"git status","description":"x","dangerouslyDisableSandbox":false}`, "", "Bash/git"},
		{"Bash", `{"command":"git status","dangerouslyDisableSandbox":true}`, "", "Bash"},
		{"Bash", `{"command":"a; b","Command":"git status"}`, "", "Bash"},
		{"Bash", `{"command":"git status","command":"a; b"}`, "/git", "Bash"},
		{"Bash", `{"command":["git"]}`, "", "Bash"},
		{"WebFetch", `{"url":"https://Docs.Example:443/a?token=1"}`, "", "WebFetch/https://docs.example"},
		{"WebFetch", `{"url":"https://docs.example@evil.example/"}`, "", "WebFetch"},
		{"WebFetch", `{"url":"https://evil.example\\.docs.example/"}`, "", "WebFetch"},
		{"Read", `{}`, "/a/b", "Read/a/b"},
		{"Grep", `{}`, "/a/", "Grep/a/"},
		{"mcp__tracker__close", `{}`, "", "mcp__tracker__close"},
		{"Read", `{}`, "/a/../b", ""}, {"Read", `{}`, "a", ""}, {"Read/a", `{}`, "", ""}, {"Read", `[]`, "", ""}, {"Read", `null`, "", ""},
	} {
		args := action.Args{"tool": {c.tool}, "input": {c.input}, "path": {c.path}}
		plan, err := Use{}.Name(effect.Job{Call: action.Call{Action: "host.use", Args: args}})
		if plan.Resource != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%v: got %q, %v", c, plan.Resource, err)
		}
	}
}

func TestLongCommandIsCutInTheSummaryAndWholeInThePreview(t *testing.T) {
	for _, size := range []int{10, 8000} {
		command := "echo " + strings.Repeat("a", size)
		args := action.Args{"tool": {"Bash"}, "input": {`{"command":"` + command + `"}`}}
		plan, err := Use{}.Name(effect.Job{Call: action.Call{Action: "host.use", Args: args}})
		if err != nil || len(plan.Summary) > 1100 || strings.Contains(plan.Summary, "[cut: ") != (size > 1000) {
			t.Errorf("%d bytes: %v: %s", size, err, plan.Summary)
		}
		if plan.Preview[1].Value != command || plan.Attributes["commands"][0] != command {
			t.Errorf("%d bytes: the approver or the policy sees only part of the command", size)
		}
	}
}

func TestDecisionForAHostIsNeverConfirmed(t *testing.T) {
	for ask, says := range map[bool]string{false: "may use the tool", true: "must ask its user"} {
		outcome, err := Use{}.Perform(t.Context(), effect.Job{Options: policy.Options{Flags: map[string]bool{"ask": ask}}})
		if err != nil || outcome.Seen.Effect != client.Unconfirmed || !strings.Contains(outcome.Seen.Message, says) {
			t.Errorf("ask = %v: %v, %+v", ask, err, outcome.Seen)
		}
	}
}
