package policy

import (
	"maps"
	"slices"
	"strings"

	"countersign/internal/text/tomlfile"
)

// checkSources refuses a line's source that can give nothing, which is most often a misspelling.
func (p parser) checkSources() {
	trusting := map[holder]map[Pattern]bool{}
	for _, g := range p.Grants {
		if g.Tool == nil {
			continue
		}
		h := holder{g.Subject, g.Purpose, g.Action}
		if trusting[h] == nil {
			trusting[h] = map[Pattern]bool{}
		}
		for _, tool := range g.Resources {
			trusting[h][tool] = trusting[h][tool] || len(g.Tool.Trusted) > 0 || p.serviceTrusts(tool)
		}
	}
	for _, g := range p.Grants {
		if !g.line {
			continue
		}
		tools := trusting[holder{g.Subject, g.Purpose, g.Action}]
		for _, path := range slices.Sorted(maps.Keys(g.lineSources)) {
			for _, source := range g.lineSources[path] {
				key := tomlfile.Near(path, misspelt)
				switch {
				case tools[source]:
				// guard "lines: a misspelt key is no argument"
				case key != "":
					g.table.Errorf(path, "%.70s is taken for an argument, and no line is for its source %.70q; if you meant the key %s, a line must spell that so, or it needs a [[grant]]", path, source, key)
					return // One is enough, and keeps the work linear.
				case !overlapsTrusted(source, tools):
					refuseSource(g.table, path, source, tools)
					return
				}
			}
		}
	}
}

// misspelt are the keys that an argument's name could be a slip for.
var misspelt = slices.Concat(sharedKeys[2:], resultKeys, grantKeys, []string{"on_untrusted", "for_provider", "for_id", "for_channel", "only_args", "except"})

func overlapsTrusted(source Pattern, tools map[Pattern]bool) bool {
	for tool, trusts := range tools {
		if trusts && (tool.Match(string(source)) || source.Match(string(tool))) {
			return true
		}
	}
	return false
}

func refuseSource(t *tomlfile.Table, path string, source Pattern, tools map[Pattern]bool) {
	if _, granted := tools[source]; granted {
		t.Errorf(path, `%.70s comes from %.70s, which trusts no field; give that line a key such as trusted = "id"`, path, source)
		return
	}
	names := []string{roleText, roleAny, roleMoney}
	for _, tool := range slices.Sorted(maps.Keys(tools)) {
		_, name, _ := strings.Cut(string(tool), "/")
		names = append(names, name)
	}
	_, name, _ := strings.Cut(string(source), "/")
	t.Errorf(path, `argument %.70s comes from %.70q, and no line for such a tool has a trusted field; the nearest tool or word is %q`, path, name, tomlfile.Nearest(name, names))
}

// serviceTrusts reports whether a service's own description trusts a field of one of these tools.
func (p parser) serviceTrusts(tools Pattern) bool {
	name, pattern, _ := strings.Cut(string(tools), "/")
	if s := p.services[name]; s != nil {
		for tool, described := range s.Tools {
			if len(described.Trusted) > 0 && Pattern(pattern).Match(tool) {
				return true
			}
		}
	}
	return false
}
