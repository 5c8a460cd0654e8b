package main

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"countersign/pkg/action"
)

func imports(t *testing.T, args ...string) []string {
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(out))
}

func TestImportsAreRequestsAndTheSDKs(t *testing.T) {
	const sdk = "github.com/modelcontextprotocol/go-sdk/mcp"
	allowed := append(imports(t, "-deps", "../request", sdk), "countersign/cmd/mcp")
	for _, path := range imports(t, "-deps") {
		if !slices.Contains(allowed, path) {
			t.Errorf("mcp links %s", path)
		}
	}
	// The SDK links HTTP and processes for its other transports. Our code has no use for them.
	allowed = append(imports(t, "-deps", "../request"), sdk)
	for _, path := range imports(t, "-f", `{{join .Imports " "}}`) {
		if !slices.Contains(allowed, path) {
			t.Errorf("mcp imports %s", path)
		}
	}
}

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
