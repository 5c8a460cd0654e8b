package plugin

import (
	"encoding/json"
	"maps"
	"slices"

	"countersign/internal/monitor/ledger"
	"countersign/pkg/client"
)

// Catalog is a monitor.Catalog. It leaves out a tool's annotations, which are only the plugin's claims.
func Catalog(tx *ledger.ReadTx) (plugins []string, tools []client.Tool) {
	for _, pin := range Pins.All(tx) {
		if pin.Disabled != "" {
			continue
		}
		plugins = append(plugins, pin.Name)
		for _, name := range slices.Sorted(maps.Keys(pin.Tools)) {
			d := pin.Definition(name)
			tools = append(tools, client.Tool{Name: pin.Name + "/" + name, Title: d.Title, Description: d.Description, InputSchema: d.InputSchema, OutputSchema: d.OutputSchema})
		}
	}
	return plugins, tools
}

// Definition is the part of a tool's definition that agents are shown.
type Definition struct {
	Title, Description        string
	InputSchema, OutputSchema json.RawMessage
}

// Definition returns a tool's.
func (t Terms) Definition(tool string) (d Definition) {
	_ = json.Unmarshal(t.Tools[tool], &d) // A part of another shape is left out.
	return d
}
