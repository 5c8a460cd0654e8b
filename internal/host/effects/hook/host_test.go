package hook

import (
	"strings"
	"testing"

	"countersign/internal/monitor/gate"
	"countersign/internal/request"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// name names a tool's use for a caller with no grants.
func name(t *testing.T, args action.Args) (request.Plan, error) {
	t.Helper()
	p, err := policy.Parse("policy.toml", "version = 1\nsubject.coder = { account = 61002, purpose = \"work\" }\n", nil)
	if err != nil {
		t.Fatal(err)
	}
	g := &gate.Gate{Policy: p, Caller: policy.Caller{Subject: "coder", Purpose: "work"}, Action: "host.use"}
	return Use{}.Name(g.Job(action.Call{Action: "host.use", Args: args}))
}

func TestResourceNamesATargetOnlyWhenItIsSure(t *testing.T) {
	for _, c := range []struct{ tool, input, path, want string }{
		{"Bash", `{"command":"git status","description":"x","dangerouslyDisableSandbox":false}`, "", "Bash/git"},
		{"Bash", `{"command":"git status","dangerouslyDisableSandbox":true}`, "", "Bash/git Bash"},
		{"Bash", `{"command":"a; b","Command":"git status"}`, "", "Bash/a Bash/b Bash"},
		{"Bash", `{"command":"git status","command":"a; b"}`, "/git", "Bash/a Bash/b"},
		{"Bash", `{"command":"a > link"}`, "/real", "Bash/a Write/real"},
		{"Bash", `{"command":"a > relative"}`, "", "Bash/a Bash"},
		{"PowerShell", `{"command":"git status"}`, "", "Bash/git Bash"},
		{"Bash", `{"command":["git"]}`, "", "Bash"},
		{"WebFetch", `{"url":"https://Docs.Example:443/a?token=1"}`, "", "WebFetch/https://docs.example"},
		{"WebFetch", `{"url":"https://docs.example@evil.example/"}`, "", "WebFetch"},
		{"WebFetch", `{"url":"https://evil.example\\.docs.example/"}`, "", "WebFetch"},
		{"Read", `{}`, "/a/b", "Read/a/b"},
		{"Grep", `{}`, "/a/", "Grep/a/"},
		{"mcp__tracker__close", `{}`, "", "mcp__tracker__close"},
		{"Read", `{}`, "/a/../b", ""}, {"Read", `{}`, "a", ""}, {"Read/a", `{}`, "", ""}, {"Read", `[]`, "", ""}, {"Read", `null`, "", ""},
	} {
		args := action.Args{"tool": {c.tool}, "input": {c.input}}
		if c.path != "" {
			args["path"] = action.Values{c.path}
		}
		plan, err := name(t, args)
		for _, part := range plan.Also {
			plan.Resource += " " + part.Resource
		}
		if plan.Resource != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%v: got %q, %v", c, plan.Resource, err)
		}
	}
}

func TestLongCommandIsCutInTheSummaryAndWholeInThePreview(t *testing.T) {
	for _, size := range []int{10, 8000} {
		command := "echo " + strings.Repeat("a", size)
		args := action.Args{"tool": {"Bash"}, "input": {`{"command":"` + command + `"}`}}
		plan, err := name(t, args)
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
