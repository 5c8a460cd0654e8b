// Package tools speaks MCP to one running plugin, from a worker that holds nothing but the plugin's two pipes, or a remote server's secrets.
package tools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"countersign/internal/text/display"
	"countersign/internal/text/redact"
	"countersign/internal/worker/rpc"
)

// The calls that a plugin's worker answers, one at a time. An error's text may hold the plugin's own words.
var (
	// Open greets the plugin.
	Open = rpc.Method[struct{}, struct{}]{Name: "open"}
	// List returns each tool's definition, in canonical form.
	List = rpc.Method[struct{}, map[string]json.RawMessage]{Name: "list tools"}
	// Offers asks for the list too, and returns only its DigestOf.
	Offers = rpc.Method[struct{}, string]{Name: "digest of tools"}
	// Run sends a tool its arguments once, and returns the result for the agent. An error that the tool answers with is a result too.
	Run = rpc.Method[Call, map[string]any]{Name: "run tool", Errors: []error{ErrUnreached}}
	// Read reads the resource whose URI stands in a Call's Tool. Without one it lists them.
	Read = rpc.Method[Call, map[string]any]{Name: "read resource", Errors: []error{ErrUnreached}}
)

// Call is one call of a tool.
type Call struct {
	Tool         string
	Args         map[string]any
	Secrets      map[string]string // the plugin's, by name, to be taken out of the result
	HasSensitive bool              // the policy calls some of the result's fields sensitive
	MaxResult    int64             // bytes
}

// Scrubber returns a scrubber that redacts a plugin's secrets from its output.
func Scrubber(secrets map[string]string) (hide redact.Scrubber) {
	for _, name := range slices.Sorted(maps.Keys(secrets)) {
		hide.Add(secrets[name], "[secret "+name+"]")
	}
	return hide
}

// Serve returns the handlers for a plugin that writes to one pipe and reads from the other.
func Serve(from, to *os.File) []rpc.Handler { return serve(newSession(from, to)) }

func serve(s *session) []rpc.Handler {
	return []rpc.Handler{
		Open.Handle(func(context.Context, struct{}) (struct{}, error) { return struct{}{}, withPluginText(s.open()) }),
		List.Handle(func(context.Context, struct{}) (map[string]json.RawMessage, error) {
			tools, err := s.tools()
			return tools, withPluginText(err)
		}),
		Offers.Handle(func(context.Context, struct{}) (string, error) {
			tools, err := s.tools()
			return DigestOf(tools), withPluginText(err)
		}),
		Run.Handle(func(_ context.Context, call Call) (object, error) { return s.run(call) }),
		Read.Handle(func(_ context.Context, call Call) (object, error) { return s.read(call) }),
	}
}

// maxErrorText bounds the plugin's text in an error. It exceeds the longest secret, so that a secret
// near the start is still whole when the text is redacted.
const maxErrorText = 128 << 10

// withPluginText adds the plugin's own words to an error, for the broker's log.
func withPluginText(err error) error {
	if answer, ok := errors.AsType[*toolError](err); ok {
		return fmt.Errorf("%w: %s", err, display.Cut(answer.Text, maxErrorText))
	}
	return err
}

func (s *session) run(call Call) (object, error) {
	raw, err := s.ask("tools/call", object{"name": call.Tool, "arguments": call.Args})
	var reply any
	answer, answered := errors.AsType[*toolError](err)
	hide := Scrubber(call.Secrets)
	switch {
	case errors.Is(err, errTooDeep):
		return object{"withheld": tooDeep}, nil
	case answered:
		reply = object{"isError": true, "content": []any{object{"type": "text", "text": hide.String(answer.Text)}}}
	case err != nil:
		return nil, err
	default:
		tree, err := redact.Tree(raw)
		if err != nil {
			return nil, err
		}
		reply = hide.Value(tree)
	}
	return resultOf(reply, call.HasSensitive, call.MaxResult), nil
}
