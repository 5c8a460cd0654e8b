package policy

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"countersign/internal/text/tomlfile"
)

// Expanded returns the same policy with no [[tools]]: each line is written as the grant that it stands for.
func (p *Policy) Expanded() (string, error) {
	rest := maps.Clone(p.values)
	delete(rest, "tools")
	delete(rest, "grant")
	var text bytes.Buffer
	encoder := toml.NewEncoder(&text)
	encoder.Indent = ""
	if err := encoder.Encode(rest); err != nil {
		return "", err
	}
	for _, g := range p.Grants {
		text.WriteString("\n[[grant]]\n")
		values := g.table.Values()
		first := []string{"id", "subject", "purpose", "action", "resource"}
		others := slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(key string) bool { return slices.Contains(first, key) })
		for _, key := range append(first, others...) {
			if values[key] != nil {
				text.WriteString(key + " = " + tomlfile.Format(values[key]) + "\n")
			}
		}
	}
	return strings.TrimSpace(text.String()), nil
}

// Where returns "file:line" for the grant, or for the line of [[tools]] that stands for it.
func (g *Grant) Where() string { return g.table.Where() }
