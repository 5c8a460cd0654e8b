package plugin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"countersign/internal/request"
	"countersign/internal/worker/sandbox/space"
	"countersign/internal/worker/tools"
)

// toolLabel and a tool's name are the label of its definition.
const toolLabel = "Tool "

const dataLabel = "Data folder"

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

// summary says in one line what a plugin is, and can reach.
func (t Terms) summary() string {
	if t.URL != "" {
		return fmt.Sprintf("the remote server %s, %d tools, %d secrets", t.URL, len(t.Tools), len(t.Secrets))
	}
	text := fmt.Sprintf("code %.12s, %d tools, %d secrets, workspace %s", t.Code.Tree, len(t.Tools), len(t.Secrets), t.Workspace)
	if t.Network {
		text += ", with the network"
	}
	if t.Connect != nil {
		text += ", with TCP to " + strings.Join(t.Connect, " and ")
	}
	return text
}

func (t Terms) describeSecrets() string {
	var lines []string
	for _, b := range t.Secrets {
		how := "as " + b.Env
		if t.URL != "" {
			how = "in a header"
		}
		lines = append(lines, fmt.Sprintf("%s (%s) %s", b.Name, b.Ref, how))
	}
	return cmp.Or(strings.Join(lines, "\n"), "none")
}

func (t Terms) localFields() []request.Field {
	interpreter, network, tcp, data := "none", "none", "none", "none"
	if t.Code.Interpreter != "" {
		interpreter = t.Code.Interpreter + ", sha256 " + t.Code.Binary
	}
	if t.Network {
		network = "the proxy, during each call, under that caller's grants of net.connect"
	}
	if t.Connect != nil {
		tcp = strings.Join(t.Connect, ", ") + ", whenever it runs; the broker does not see what passes"
	}
	if t.Data {
		data = space.Data + ", which lasts, and is not pinned"
	}
	limits := limitsOf(t.Setup)
	return []request.Field{
		{Label: "Folder", Value: t.Dir},
		{Label: "Code", Value: fmt.Sprintf("%d files, sha256 %s", t.Code.Files, t.Code.Tree)},
		{Label: "Interpreter", Value: interpreter},
		{Label: "Command", Value: fmt.Sprintf("%q", t.Argv)},
		{Label: "Environment", Value: fmt.Sprintf("%q", t.Env)},
		{Label: "Secrets", Value: t.describeSecrets()},
		{Label: "Workspace", Value: t.Workspace},
		{Label: "Network", Value: network},
		{Label: "Plain TCP", Value: tcp},
		{Label: dataLabel, Value: data},
		{Label: "Limits", Value: fmt.Sprintf("%v of processor and %d MiB for each of %d processes, %d MiB in all, %d MiB of disk, %d MiB in a file",
			limits.CPU, limits.Memory>>20, limits.Processes, limits.TotalMemory>>20, t.limit("max_disk")>>20, limits.FileSize>>20)},
	}
}

func (t Terms) fields() []request.Field {
	fields := []request.Field{
		{Label: "Remote server", Value: t.URL},
		{Label: "Code", Value: "NOT PINNED: its owner can change what a tool does, and sees every call"},
		{Label: "Private addresses", Value: cmp.Or(strings.Join(t.Addresses, ", "), "none")},
		{Label: "Secrets", Value: t.describeSecrets()},
	}
	if t.URL == "" {
		fields = t.localFields()
	}
	fields = append(fields, request.Field{Label: "Tools", Value: fmt.Sprintf("%d, below in the plugin's own words; only the policy grants their use", len(t.Tools))})
	for _, name := range slices.Sorted(maps.Keys(t.Tools)) {
		fields = append(fields, request.Field{Label: toolLabel + name, Value: string(t.Tools[name])})
	}
	return fields
}
