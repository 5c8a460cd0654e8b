package dryrun

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"

	"countersign/internal/host/config"
	"countersign/internal/request/operator"
	"countersign/internal/text/tomlfile"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Table is a file of example calls, and the verdicts that they should get.
type Table struct {
	Policy string // the path of the policy that it names, or ""
	cases  []testCase
}

// testCase is some calls of one run, or of a subject with a standing purpose.
type testCase struct {
	name, where string
	run         operator.Run
	calls       []testCall
}

type testCall struct {
	where          string
	call           action.Call
	result         any
	expect, reason string
	approve        bool
}

// ReadTable reads and checks one.
func ReadTable(path string) (*Table, error) {
	source, err := config.ReadFile(path)
	if err != nil {
		return nil, err
	}
	file, top, err := tomlfile.Parse(path, source)
	if err != nil {
		return nil, err
	}
	if top.Has("version") && !top.Has("case") {
		return nil, fmt.Errorf("%s is a policy; give a file of [[case]] tables, which names its policy", path)
	}
	table := &Table{Policy: top.String("policy")}
	if table.Policy != "" && !filepath.IsAbs(table.Policy) {
		table.Policy = filepath.Join(filepath.Dir(path), table.Policy)
	}
	subject, purpose := top.String("subject"), top.String("purpose")
	top.List("case", func(t *tomlfile.Table) {
		c := testCase{name: t.String("name"), where: t.Where(), run: readRun(t)}
		c.run.Subject, c.run.Purpose = cmp.Or(c.run.Subject, subject), cmp.Or(c.run.Purpose, purpose)
		t.List("call", func(t *tomlfile.Table) { c.calls = append(c.calls, readCall(t)) })
		if c.calls == nil {
			t.Errorf("call", "this case has no call, so it tests nothing; add [[case.call]]")
		}
		table.cases = append(table.cases, c)
	})
	if table.cases == nil {
		top.Errorf("case", "the file has no [[case]], so it tests nothing")
	}
	return table, file.Err()
}

func readRun(t *tomlfile.Table) operator.Run {
	run := operator.Run{Subject: t.String("subject"), Purpose: t.String("purpose"), Task: t.String("task")}
	run.For = policy.Principal{Provider: t.String("for_provider"), ID: t.String("for_id"), Channel: t.String("for_channel")}
	if t.Has("allow") {
		run.Allow = policy.KindsOf(append([]string{}, t.Strings("allow")...))
	}
	if values := t.Table("values"); values != nil {
		run.Values = map[string][]string{}
		for _, arg := range values.Keys() {
			run.Values[arg] = values.Strings(arg)
		}
	}
	if problem := run.CheckGiven(); problem != "" {
		t.Errorf("allow", "%s", problem)
	}
	return run
}

func readCall(t *tomlfile.Table) testCall {
	t.Require("expect")
	c := testCall{
		where: t.Where(), result: t.Get("result"), reason: t.String("reason"), approve: t.Bool("approve"),
		expect: t.Choice("expect", policy.Allow.String(), policy.NeedApproval.String(), policy.Deny.String()),
	}
	tool, name := t.String("tool"), t.String("action")
	switch {
	case (tool == "") == (name == ""):
		t.Get("args")
		t.Errorf("tool", `a call has either a tool, such as "chat/post", or an action, such as "stripe.refund"`)
		return c
	case tool != "":
		c.call = action.Call{Action: action.CallTool, Args: action.Args{"resource": {tool}}}
		if args := t.Get("args"); args != nil {
			c.call.Args["args"] = action.Values{text(args)}
		}
	default:
		c.call = action.Call{Action: name, Args: flagsOf(t.Table("args"))}
	}
	if c.approve && c.expect != policy.NeedApproval.String() {
		t.Errorf("approve", `approve is for a call with expect = "need approval"`)
	}
	var err error
	c.call, err = c.call.Canonical()
	if err != nil {
		t.Errorf("args", "%v", err)
	}
	return c
}

// flagsOf reads an action's arguments, which have the names of its flags.
func flagsOf(t *tomlfile.Table) action.Args {
	args := action.Args{}
	if t == nil {
		return args
	}
	for _, name := range t.Keys() {
		values, isList := t.Get(name).([]any)
		if !isList {
			values = []any{t.Get(name)}
		}
		for _, value := range values {
			args[name] = append(args[name], text(value))
		}
	}
	return args
}

// text returns a text as it is, and any other value as JSON.
func text(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	encoded, _ := json.Marshal(value) // What has no such form, as nan has not, is then refused for being empty.
	return string(encoded)
}
