// Package schemas checks a tool's arguments against its pinned schema. That is a plugin's own text, which
// could take any time to apply, so each plugin has a worker for it.
package schemas

import (
	"context"
	"encoding/json"
	"regexp"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"countersign/internal/text/display"
	"countersign/internal/worker/rpc"
)

// Check returns what is wrong with a call's arguments, or "". Its error is for a schema that cannot be applied.
var Check = rpc.Method[Call, string]{Name: "check"}

// Call is a tool's input schema, and its arguments.
type Call struct{ Schema, Args json.RawMessage }

// Serve returns the worker's handlers.
func Serve() []rpc.Handler {
	return []rpc.Handler{Check.Handle(check)}
}

var compiled sync.Map // a *jsonschema.Resolved for each text

func check(_ context.Context, c Call) (problem string, err error) {
	schema, ok := compiled.Load(string(c.Schema))
	if !ok {
		schema, err = compile(c.Schema)
		if err != nil {
			return "", err
		}
		compiled.Store(string(c.Schema), schema)
	}
	var args any
	if err := json.Unmarshal(c.Args, &args); err != nil {
		return "a number in them is too large", nil //nolint:nilerr // They have been parsed before, as text.
	}
	if err := schema.(*jsonschema.Resolved).Validate(args); err != nil {
		return explain(err.Error()), nil
	}
	return "", nil
}

// compile fetches no reference.
func compile(text json.RawMessage) (*jsonschema.Resolved, error) {
	var tree any
	if err := json.Unmarshal(text, &tree); err != nil {
		return nil, err
	}
	if top, ok := tree.(map[string]any); ok { // The library knows two drafts, each by one spelling.
		draft, _ := top["$schema"].(string)
		delete(top, "$schema")
		if strings.Contains(draft, "/draft-0") {
			top["$schema"] = "http://json-schema.org/draft-07/schema#"
		}
	}
	dropForeignPatterns(tree)
	text, _ = json.Marshal(tree) // It was just decoded.
	var schema jsonschema.Schema
	if err := json.Unmarshal(text, &schema); err != nil {
		return nil, err
	}
	return schema.Resolve(nil)
}

// dropForeignPatterns leaves a pattern that Go cannot apply, such as one that looks ahead, to the server.
func dropForeignPatterns(tree any) {
	switch tree := tree.(type) {
	case []any:
		for _, item := range tree {
			dropForeignPatterns(item)
		}
	case map[string]any:
		if pattern, ok := tree["pattern"].(string); ok && !compiles(pattern) {
			delete(tree, "pattern")
		}
		for _, item := range tree {
			dropForeignPatterns(item)
		}
	}
}

func compiles(pattern string) bool {
	_, err := regexp.Compile(pattern)
	return err == nil
}

// failure matches the start of the library's error: the places in the schema, and the keyword that failed.
var failure = regexp.MustCompile(`^(?:validating (\S+): )*(?:(required: missing properties: \[[^\]]*\])|(unexpected additional properties)|([A-Za-z$]+))`)

// explain quotes only the schema, since an argument may hold what a handle stands for.
func explain(text string) string {
	m := failure.FindStringSubmatch(text)
	if m == nil || m[1] == "" {
		return "they do not fit its schema"
	}
	return display.Cut("they do not fit its schema, at "+m[1]+": "+m[2]+m[3]+m[4], 300)
}
