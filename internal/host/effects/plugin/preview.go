package plugin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"countersign/internal/request"
	"countersign/internal/worker/tools"
)

// toolLabel and a tool's name are the label of its definition.
const toolLabel = "Tool "

// toolsIn returns the definitions that a preview shows as the new ones.
func toolsIn(shown []request.Field) map[string]json.RawMessage {
	found := map[string]json.RawMessage{}
	for _, f := range shown {
		name, ok := strings.CutPrefix(f.Label, toolLabel)
		if ok && tools.ValidName().MatchString(name) {
			found[name] = json.RawMessage(f.Value)
		}
	}
	return found
}

// preview shows all the terms, led by how they differ from those in force.
func preview(name string, old *Pin, terms Terms) []request.Field {
	head, now := []request.Field{{Label: "Plugin", Value: name}}, terms.fields()
	if old == nil {
		return append(head, now...)
	}
	if old.Disabled != "" {
		head = append(head, request.Field{Label: "Disabled", Value: old.Disabled})
	}
	before := map[string]string{}
	for _, f := range old.fields() {
		before[f.Label] = f.Value
	}
	var changes []string
	var body []request.Field
	for _, f := range now {
		body = append(body, f)
		if was, ok := before[f.Label]; !ok {
			changes = append(changes, "added: "+f.Label)
		} else if was != f.Value {
			changes = append(changes, "changed: "+f.Label)
			body = append(body, request.Field{Label: f.Label + " was", Value: was})
		}
		delete(before, f.Label)
	}
	for _, label := range slices.Sorted(maps.Keys(before)) {
		changes = append(changes, "removed: "+label)
	}
	return slices.Concat(head, []request.Field{{Label: "Changes", Value: cmp.Or(strings.Join(changes, "\n"), "none")}}, body)
}

func (t Terms) fields() []request.Field {
	var secrets []string
	for _, b := range t.Secrets {
		secrets = append(secrets, fmt.Sprintf("%s (%s) as %s", b.Name, b.Ref, b.Env))
	}
	interpreter := "none"
	if t.Code.Interpreter != "" {
		interpreter = t.Code.Interpreter + ", sha256 " + t.Code.Binary
	}
	network := "none"
	if t.Network {
		network = "the proxy, during each call, under that caller's grants of net.connect"
	}
	fields := []request.Field{
		{Label: "Folder", Value: t.Dir},
		{Label: "Code", Value: fmt.Sprintf("%d files, sha256 %s", t.Code.Files, t.Code.Tree)},
		{Label: "Interpreter", Value: interpreter},
		{Label: "Command", Value: fmt.Sprintf("%q", t.Argv)},
		{Label: "Environment", Value: fmt.Sprintf("%q", t.Env)},
		{Label: "Secrets", Value: cmp.Or(strings.Join(secrets, "\n"), "none")},
		{Label: "Workspace", Value: t.Workspace},
		{Label: "Network", Value: network},
		{Label: "Tools", Value: fmt.Sprintf("%d, below in the plugin's own words; only the policy grants their use", len(t.Tools))},
	}
	for _, name := range slices.Sorted(maps.Keys(t.Tools)) {
		fields = append(fields, request.Field{Label: toolLabel + name, Value: string(t.Tools[name])})
	}
	return fields
}
