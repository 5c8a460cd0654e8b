package mcpserver

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"countersign/pkg/action"
)

func TestEveryActionMakesAToolThatHostsAccept(t *testing.T) {
	tools := followTools(nil)
	for _, spec := range action.All() {
		tools = append(tools, actionTool(nil, spec))
	}
	// A host adds mcp__countersign__, within 64 characters.
	name, seen := regexp.MustCompile(`^[a-zA-Z0-9_-]{1,46}$`), map[string]bool{}
	for _, tool := range tools {
		d := tool.definition()
		properties := d.InputSchema.(map[string]any)["properties"].(map[string]any)
		if !name.MatchString(d.Name) || seen[d.Name] || len(d.Description)+maxGrantedText > 1000 || len(properties) != len(tool.args) {
			t.Errorf("%s has a bad or repeated name, a long description or two arguments of one name", d.Name)
		}
		seen[d.Name] = true
		for _, arg := range tool.args {
			if !name.MatchString(arg.Name) || arg.Kind == action.Amount && properties[arg.Name].(map[string]any)["type"] != "string" {
				t.Errorf("%s: argument %s is %v", d.Name, arg.Name, properties[arg.Name])
			}
		}
	}
}

func TestArgumentsAreReadExactly(t *testing.T) {
	sample := tool{name: "sample", args: []action.Arg{{Name: "amount", Kind: action.Amount}, {Name: "to", List: true}, {Name: "args", Kind: action.JSON}}}
	for given, want := range map[string]string{
		``: `{}`, `null`: `{}`,
		`{"amount": 19.99}`:                   `{"amount":"19.99"}`,
		`{"amount":0.1000000000000000000001}`: `{"amount":"0.1000000000000000000001"}`,
		`{"to":["a", 1],"amount":null}`:       `{"amount":null,"to":["a","1"]}`,
		`{"to":"a"}`:                          `{"to":"a"}`,
		`{"args":[9007199254740993]}`:         `{"args":"[9007199254740993]"}`,
		`{"args":"{}"}`:                       `{"args":"{}"}`,
		`{"amount":"1","amount":"99"}`:        "amount was given more than once",
		`{"Amount":"1"}`:                      `sample takes no argument "Amount"`,
		`{"amount":["1"]}`:                    "amount: it must be a string",
		`{"to":[null]}`:                       "to: it must be a string",
		`[]`:                                  "the arguments must be a JSON object",
	} {
		args, err := sample.decode(json.RawMessage(given))
		got, _ := json.Marshal(args)
		if err != nil {
			got = []byte(err.Error())
		}
		if string(got) != want {
			t.Errorf("%s: got %s", given, got)
		}
	}
}

func TestEachPluginsToolHasANameOfItsOwnThatModelsTake(t *testing.T) {
	valid, seen := regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`), map[string]string{}
	long := strings.Repeat("a", 64)
	for _, resource := range []string{"files/read", "a/b__c", "a__b/c", "a_/b", "a/_b", "a/b.c", "a/b_c", "a.b/c", "a@b/c", long + "/x", long + "/y", "a/" + long} {
		name := nameOf(resource)
		if !valid.MatchString(name) || !strings.Contains(name, separator) || seen[name] != "" {
			t.Errorf("%s is named %s, as is %q", resource, name, seen[name])
		}
		seen[name] = resource
	}
	if seen["files__read"] != "files/read" {
		t.Error(seen)
	}
}

func TestEmptyOptionalArgumentIsNotGiven(t *testing.T) {
	for _, c := range []struct{ action, given, want string }{
		{"net.connect", `{"url": "https://a.example/", "method": "", "body": "", "header": [""], "key": ""}`, `{"url":"https://a.example/"}`},
		{"fs.write", `{"path": "a", "content": "", "content-base64": ""}`, `{"content":"","path":"a"}`},
		{"fs.write", `{"path": "a", "content": "", "content-base64": "YQ=="}`, `{"content-base64":"YQ==","path":"a"}`},
		{"process.spawn", `{"argv": ["echo", ""], "dir": ""}`, `{"argv":["echo",""]}`},
	} {
		spec, _ := action.Lookup(c.action)
		args, err := actionTool(nil, spec).decode(json.RawMessage(c.given))
		if got, _ := json.Marshal(args); string(got) != c.want {
			t.Errorf("%s: got %s, %v", c.given, got, err)
		}
	}
}
