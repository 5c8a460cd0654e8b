package tomlfile

import (
	"maps"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// Format writes a value on one line, as TOML. Whatever a text holds, it is read back as that text.
func Format(value any) string {
	var parts []string
	switch value := value.(type) {
	case []string:
		for _, item := range value {
			parts = append(parts, Format(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case []any:
		for _, item := range value {
			parts = append(parts, Format(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, " "+FormatKey(key)+" = "+Format(value[key]))
		}
		if parts == nil {
			return "{}"
		}
		return "{" + strings.Join(parts, ",") + " }"
	}
	text, _ := toml.Marshal(map[string]any{"v": value}) // It is a text, a number, a boolean or a time.
	return strings.TrimSuffix(strings.TrimPrefix(string(text), "v = "), "\n")
}

// FormatKey writes a key, in quotes if it needs them.
func FormatKey(key string) string { return toml.Key{key}.String() }
