package service

import (
	"encoding/json"
	"fmt"
	"math/big"
	"strings"

	"countersign/internal/text/lazy"
)

// At returns the values at a path of keys joined by dots, or at the top for ".". Lists add nothing to a path.
func At(tree any, path string) (found []any) {
	switch node := tree.(type) {
	case nil:
		return nil
	case []any:
		for _, item := range node {
			found = append(found, At(item, path)...)
		}
		return found
	}
	if path == "" || path == "." {
		return []any{tree}
	}
	key, rest, _ := strings.Cut(path, ".")
	table, _ := tree.(map[string]any)
	return At(table[key], rest)
}

// Keep returns a tree with only what lies at these paths.
func Keep(tree any, paths []string) any {
	below := map[string][]string{}
	for _, path := range paths {
		if path == "" || path == "." {
			return tree
		}
		key, rest, _ := strings.Cut(path, ".")
		below[key] = append(below[key], rest)
	}
	switch tree := tree.(type) {
	case []any:
		kept := make([]any, len(tree))
		for i, item := range tree {
			kept[i] = Keep(item, paths)
		}
		return kept
	case map[string]any:
		kept := map[string]any{}
		for key, rest := range below {
			if item, has := tree[key]; has {
				kept[key] = Keep(item, rest)
			}
		}
		return kept
	}
	return nil
}

// Text returns a value as text: a string as it is, and anything else as JSON.
func Text(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	encoded, _ := json.Marshal(value) // It came from JSON or TOML.
	return string(encoded)
}

var plain = lazy.Regexp(`^-?(0|[1-9]\d{0,39})(\.\d{1,40})?$`)

// Holds reports whether there is one value at a path, and it is this one. A number is the same however it is written.
func Holds(tree any, path string, want any) bool {
	found := At(tree, path)
	if len(found) != 1 {
		return false
	}
	a, b := Text(found[0]), fmt.Sprint(want)
	if !plain().MatchString(a) || !plain().MatchString(b) {
		return a == b
	}
	x, _ := new(big.Rat).SetString(a)
	y, _ := new(big.Rat).SetString(b)
	return x.Cmp(y) == 0
}
