package openapi

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"

	"countersign/internal/text/display"
)

// maxDepth is how far into a body its fields are drafted.
const maxDepth = 3

// tool is the draft of one operation.
type tool struct {
	names                   namer
	args, send, query, keys []string
	omitted                 []string
}

func (o operation) draft(name string) string {
	t := &tool{names: namer{}}
	path := o.path
	for _, ref := range slices.Concat(o.Parameters, o.shared) {
		p := ref.Value
		switch {
		case p.In == "header" && strings.Contains(strings.ToLower(p.Name), "idempotency"):
			t.keys = append(t.keys, "idempotency_header = "+quote(p.Name))
		case p.In == "path" && strings.Contains(path, "{"+p.Name+"}"):
			arg := t.add(p.Name, cmp.Or(scalar(p.Schema), openapi3.NewStringSchema()), true)
			path = strings.ReplaceAll(path, "{"+p.Name+"}", "\x00"+arg+"}")
		case p.In == "path":
		case p.In == "query" && scalar(p.Schema) != nil:
			if key := url.QueryEscape(p.Name) + "="; !slices.ContainsFunc(t.query, func(pair string) bool { return strings.HasPrefix(pair, key) }) {
				t.query = append(t.query, key+"{"+t.add(p.Name, scalar(p.Schema), p.Required)+"}")
			}
		default:
			t.omit(p.Name, p.Required)
		}
	}
	if o.RequestBody != nil && o.method != "GET" {
		t.addBody(o.RequestBody.Value.Content)
	}

	target := strings.ReplaceAll(path, "\x00", "{")
	if t.query != nil {
		target += "?" + strings.Join(t.query, "&")
	}
	lines := []string{"[tool." + name + "]", "description = " + quote(display.Cut(cmp.Or(o.Summary, o.Description), 300)), "request = " + quote(o.method+" "+target)}
	lines = slices.Concat(lines, slices.Compact(t.keys), t.args, t.send)
	if t.omitted != nil {
		lines = append(lines, "# Left out, as they are not plain values in the path, the query or the body: "+display.Line(strings.Join(t.omitted, ", ")))
	}
	return strings.Join(lines, "\n") + "\n"
}

func (t *tool) omit(name string, required bool) {
	if required {
		name += " (REQUIRED)"
	}
	t.omitted = append(t.omitted, name)
}

func (t *tool) addBody(content openapi3.Content) {
	media := content.Get("application/json")
	if form := content["application/x-www-form-urlencoded"]; media == nil && form != nil {
		media, t.keys = form, append(t.keys, `body = "form"`)
	}
	if media == nil || media.Schema == nil {
		t.omit("the body", true)
		return
	}
	t.addFields(nil, media.Schema.Value, true, 0)
}

// addFields adds the properties of an object, which lies at a path.
func (t *tool) addFields(at []string, object *openapi3.Schema, required bool, steps int) {
	for _, part := range object.AllOf {
		if steps < 2*maxDepth { // A schema may contain itself.
			t.addFields(at, part.Value, required, steps+1)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(object.Properties)) {
		ref, path := object.Properties[name], append(slices.Clone(at), name)
		needed := required && slices.Contains(object.Required, name)
		var key []string
		for _, step := range path {
			key = append(key, quote(step))
		}
		assignment := "send." + strings.Join(key, ".") + " = "
		switch {
		case ref.Value.ReadOnly || slices.ContainsFunc(t.send, func(line string) bool { return strings.HasPrefix(line, assignment) }):
		case scalar(ref) != nil:
			t.send = append(t.send, assignment+quote("{"+t.add(strings.Join(path, "_"), scalar(ref), needed)+"}"))
		case len(ref.Value.Properties)+len(ref.Value.AllOf) > 0 && len(path) < maxDepth:
			t.addFields(path, ref.Value, needed, steps+1)
		default:
			t.omit(strings.Join(path, "."), needed)
		}
	}
}

var types = map[string]string{"string": "string", "integer": "integer", "number": "decimal", "boolean": "boolean"}

func typeOf(s *openapi3.Schema) string {
	for _, name := range s.Type.Slice() {
		if types[name] != "" {
			return types[name]
		}
	}
	return ""
}

// scalar returns the schema of a plain value, or its first choice if that is one, or nil.
func scalar(ref *openapi3.SchemaRef) *openapi3.Schema {
	if ref == nil {
		return nil
	}
	s := ref.Value
	if choices := slices.Concat(s.AnyOf, s.OneOf); len(choices) > 0 {
		s = choices[0].Value
	}
	if typeOf(s) == "" {
		return nil
	}
	return s
}

var money = regexp.MustCompile(`(?i)amount|price|total|cost`)

// add drafts an argument, and returns its name.
func (t *tool) add(original string, s *openapi3.Schema, required bool) (name string) {
	name, kind := t.names.of(original), typeOf(s)
	var choices []string
	for _, choice := range s.Enum {
		if text, ok := choice.(string); ok && kind == "string" {
			choices = append(choices, quote(text))
		}
	}
	if !required {
		kind += "?"
	}
	line := fmt.Sprintf("args.%s = %q", name, kind)
	if choices != nil {
		line = fmt.Sprintf("args.%s = { type = %q, enum = [%s] }", name, kind, strings.Join(choices, ", "))
	}
	if money.MatchString(name) {
		line += `  # Money? Its type is "minor" if the API counts cents, and its grant needs amount and currency.`
	}
	t.args = append(t.args, line)
	return name
}
