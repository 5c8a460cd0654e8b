package redact

import (
	"bytes"
	"encoding/json"
)

// Tree returns data as decoded JSON, with numbers kept exact.
func Tree(data any) (tree any, err error) {
	encoded, err := json.Marshal(data)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	err = decoder.Decode(&tree)
	return tree, err
}

// Value returns a Tree without the values, in its keys, strings or numbers.
func (s *Scrubber) Value(tree any) any {
	switch tree := tree.(type) {
	case string:
		return s.String(tree)
	case json.Number:
		if clean := s.String(string(tree)); clean != string(tree) {
			return clean
		}
	case []any:
		for i, item := range tree {
			tree[i] = s.Value(item)
		}
	case map[string]any:
		clean := make(map[string]any, len(tree))
		for key, item := range tree {
			clean[s.String(key)] = s.Value(item)
		}
		return clean
	}
	return tree
}
