package tool

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"countersign/internal/text/strictjson"
)

const (
	maxDepth  = 16
	maxValues = 10_000
	maxPath   = 512
)

// parse decodes a call's arguments. It refuses what two JSON readers could
// understand differently: the tool must not see a value other than the one judged.
func parse(text string) (map[string]any, error) {
	r := reader{Decoder: json.NewDecoder(strings.NewReader(cmp.Or(text, "{}")))}
	r.UseNumber()
	value, err := r.value(0, 0)
	args, ok := value.(map[string]any)
	if err == nil && (!ok || r.More()) {
		err = errors.New(`it must be one JSON object, such as {"path": "notes.txt"}`)
	}
	return args, err
}

type reader struct {
	*json.Decoder
	count int
}

func (r *reader) value(depth, path int) (any, error) {
	r.count++
	if r.count > maxValues || depth > maxDepth || path > maxPath {
		return nil, fmt.Errorf("it has more than %d values, %d levels, or %d bytes of keys above one value", maxValues, maxDepth, maxPath)
	}
	token, err := r.Token()
	switch token {
	case json.Delim('['):
		list := []any{}
		for r.More() {
			item, err := r.value(depth+1, path)
			if err != nil {
				return nil, err
			}
			list = append(list, item)
		}
		_, err = r.Token()
		return list, err
	case json.Delim('{'):
		object := map[string]any{}
		err := strictjson.Members(r.Decoder, fold, func(key string) (err error) {
			object[key], err = r.value(depth+1, path+len(key))
			return err
		})
		if errors.As(err, new(*strictjson.DuplicateKeyError)) {
			// The key is not quoted: if truncated, it could show part of the value behind a handle.
			return nil, errors.New("a key is there twice, or differs from another only by case")
		}
		return object, err
	}
	return token, err
}

// fold also joins letters, such as s and ſ, that are equal only in upper case.
func fold(key string) string { return strings.ToLower(strings.ToUpper(key)) }

type kind int

const (
	scalar kind = iota
	empty       // null, [] or {}
	key
)

// part is a key or a value, anywhere in the arguments.
type part struct {
	path, text string
	kind       kind
}

func (p part) isBlank() bool { return p.kind == empty || p.kind == scalar && p.text == "" }

// escape keeps a key with a dot in it from passing for a nested argument, and one with a slash from slipping past a star.
var escape = strings.NewReplacer("%", "%25", ".", "%2E", "/", "%2F")

// flatten appends every key and value below path, in the order of the keys.
func flatten(parts []part, path string, value any) []part {
	switch value := value.(type) {
	case nil:
		return append(parts, part{path, "null", empty})
	case []any:
		if len(value) == 0 {
			return append(parts, part{path, "[]", empty})
		}
		for _, item := range value {
			parts = flatten(parts, path, item)
		}
	case map[string]any:
		if len(value) == 0 && path != "" {
			return append(parts, part{path, "{}", empty})
		}
		for _, name := range slices.Sorted(maps.Keys(value)) {
			below := strings.TrimPrefix(path+"."+cmp.Or(escape.Replace(name), "%"), ".")
			parts = flatten(append(parts, part{below, name, key}), below, value[name])
		}
	default:
		return append(parts, part{path, fmt.Sprint(value), scalar})
	}
	return parts
}

// properties are the names of a schema's properties, at any depth.
type properties struct{ known, required map[string]bool }

func (p properties) add(schema any) {
	switch schema := schema.(type) {
	case []any:
		for _, item := range schema {
			p.add(item)
		}
	case map[string]any:
		known, _ := schema["properties"].(map[string]any)
		for name := range known {
			p.known[name] = true
		}
		required, _ := schema["required"].([]any)
		for _, name := range required {
			p.required[fmt.Sprint(name)] = true
		}
		for _, item := range schema {
			p.add(item)
		}
	}
}
