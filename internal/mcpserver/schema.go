package mcpserver

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"countersign/pkg/action"
)

// definition uses only the keywords of JSON Schema that every host takes. The broker checks the rest.
func (t tool) definition() *mcp.Tool {
	properties, required := map[string]any{}, []string{}
	for _, arg := range t.args {
		property := map[string]any{"type": "string", "description": arg.Help}
		switch {
		case arg.List || arg.Trailing:
			property["type"], property["items"] = "array", map[string]any{"type": "string"}
		case arg.Kind == action.JSON:
			property["description"] = arg.Help + " (as JSON text)"
		case arg == secondsArg:
			property["type"] = "integer"
		}
		properties[arg.Name] = property
		if isRequired(arg) {
			required = append(required, arg.Name)
		}
	}
	return &mcp.Tool{
		Name: t.name, Description: t.summary, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: t.read},
		InputSchema: map[string]any{"type": "object", "properties": properties, "required": required, "additionalProperties": false},
	}
}

// decode reads a call's arguments. One that is given twice is refused: the host may have shown its user the other.
func (t tool) decode(data json.RawMessage) (action.Args, error) {
	args := action.Args{}
	decoder := json.NewDecoder(bytes.NewReader(data))
	if first, _ := decoder.Token(); first != nil && first != json.Delim('{') {
		return nil, errors.New("the arguments must be a JSON object")
	}
	for decoder.More() {
		token, err := decoder.Token()
		var raw json.RawMessage
		err = errors.Join(err, decoder.Decode(&raw))
		if err != nil {
			return nil, err
		}
		name, _ := token.(string)
		i := slices.IndexFunc(t.args, func(a action.Arg) bool { return a.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("%s takes no argument %.40q", t.name, name)
		}
		if _, twice := args[name]; twice {
			return nil, fmt.Errorf("%s was given more than once", name)
		}
		args[name], err = values(t.args[i], raw)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	t.dropEmpty(args)
	for _, arg := range t.args {
		if isRequired(arg) && len(args[arg.Name]) == 0 {
			return nil, fmt.Errorf("%s needs %s: %s", t.name, arg.Name, arg.Help)
		}
	}
	return args, nil
}

// dropEmpty takes "" for an optional argument that is not given, since some models fill in every one.
// It stays as the content of a file that is given no other.
func (t tool) dropEmpty(args action.Args) {
	for _, arg := range t.args {
		isEmptyFile := arg.Name == "content" && args.Get("content-base64") == ""
		if !isRequired(arg) && !arg.Trailing && !isEmptyFile && slices.Equal(args[arg.Name], action.Values{""}) {
			delete(args, arg.Name)
		}
	}
}

// values reads an argument as strings. A number keeps its digits, so that an amount is never a float. Null gives none.
func values(arg action.Arg, raw json.RawMessage) (all action.Values, err error) {
	items := []json.RawMessage{raw}
	if string(raw) == "null" {
		return nil, nil
	} else if raw[0] == '[' && (arg.List || arg.Trailing) {
		items = nil // Decoding must not write into raw.
		if err := json.Unmarshal(raw, &items); err != nil {
			return nil, err
		}
	}
	for _, item := range items {
		text := string(item)
		if item[0] == '"' {
			if err := json.Unmarshal(item, &text); err != nil {
				return nil, err
			}
		} else if arg.Kind != action.JSON && (item[0] == '{' || item[0] == '[' || text == "null") {
			return nil, errors.New("it must be a string")
		}
		all = append(all, text)
	}
	return all, nil
}

func isRequired(arg action.Arg) bool { return arg.Required && arg.Unless == "" }
