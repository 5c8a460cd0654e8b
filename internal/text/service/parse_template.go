package service

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"countersign/internal/text/tomlfile"
)

// reader reads the templates of one tool.
type reader struct {
	*Tool
	placed        map[string]bool // the arguments that a template has named
	result, facts bool            // whether such placeholders have values here
	ids           []string        // the paths in a result that have been named
}

func (r *reader) template(t *tomlfile.Table, key, text string) Template {
	for _, name := range Template(text).Names() {
		_, isArg := r.Args[name]
		inResult, ofResult := strings.CutPrefix(name, ResultPrefix)
		fact, ofFacts := strings.CutPrefix(name, FactsPrefix)
		switch {
		case isArg:
			r.placed[name] = true
		case name == Currency || name == CurrencyLower:
			r.Priced = true
		case ofResult && r.result:
			r.ids = append(r.ids, inResult)
		case name == RequestID, name == Reference, ofFacts && r.facts && slices.Contains(r.Facts.Keep, fact):
		default:
			t.Errorf(key, "{%.70s} has no value here; name one of the tool's args", name)
		}
	}
	return Template(text)
}

func (r *reader) endpoint(t *tomlfile.Table, methods ...string) Endpoint {
	method, target, _ := strings.Cut(strings.TrimSpace(t.String("request")), " ")
	path, query, _ := strings.Cut(strings.TrimSpace(target), "?")
	e := Endpoint{Method: strings.ToUpper(method), Path: r.template(t, "request", path), Query: map[string]Template{}}
	pairs, err := url.ParseQuery(query)
	if t.Has("request") && (!slices.Contains(methods, e.Method) || !strings.HasPrefix(path, "/") || strings.ContainsAny(target, " #") || err != nil) {
		t.Errorf("request", `request must be %s, and a path below the service's url, as in "GET /orders/{order}"`, strings.Join(methods, " or "))
	}
	for key, values := range pairs {
		e.Query[key] = r.template(t, "request", values[0])
		if Template(key).Names() != nil || len(values) > 1 {
			t.Errorf("request", "each key of a query stands once, and has no placeholder")
		}
	}
	for _, name := range e.Path.Names() {
		if r.Args[name].Optional || name == Reference {
			t.Errorf("request", "%s is in a path, so it cannot be optional", name)
		}
	}
	return e
}

// shape returns a value of the file with each string as a Template.
func (r *reader) shape(t *tomlfile.Table, key string, value any) any {
	switch value := value.(type) {
	case string:
		return r.template(t, key, value)
	case int64, bool:
		return value
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = r.shape(t, key, item)
		}
		return list
	case map[string]any:
		table := map[string]any{}
		for name, item := range value {
			table[name] = r.shape(t, key, item)
		}
		return table
	}
	t.Errorf(key, "%s holds only text, whole numbers, true, false, and lists and tables of them; put a decimal or a date in quotes", key)
	return nil
}

func (r *reader) send(t *tomlfile.Table) map[string]any {
	table, ok := t.Get("send").(map[string]any)
	if t.Has("send") && !ok {
		t.Errorf("send", `send must be a table, such as { amount = "-{amount}" }`)
	}
	return r.shape(t, "send", table).(map[string]any)
}

func (r *reader) readBack(t *tomlfile.Table) {
	t.Require("request", "same")
	r.result = true
	back := &ReadBack{Request: r.endpoint(t, "GET"), Same: map[string]any{}}
	if table, ok := t.Get("same").(map[string]any); ok {
		back.Same = leaves("", r.shape(t, "same", table))
	} else {
		sent := leaves("", r.Send)
		for name := range r.Args {
			if sent[name] == nil {
				sent[name] = Template("{" + name + "}")
			}
		}
		for _, path := range t.Strings("same") {
			back.Same[path] = sent[path]
			if sent[path] == nil {
				t.Errorf("same", "the tool sends no %.70q; it sends %s", path, strings.Join(slices.Sorted(maps.Keys(sent)), ", "))
			}
		}
	}
	back.Names = back.Request.Path.Names()
	for _, template := range back.Request.Query {
		back.Names = append(back.Names, template.Names()...)
	}
	for _, value := range back.Same {
		template, _ := value.(Template)
		back.Names = append(back.Names, template.Names()...)
	}
	slices.Sort(back.Names)
	r.result, r.ReadBack = false, back
	if ids := slices.Compact(r.ids); len(ids) == 1 {
		r.Reply.ID = ids[0]
	} else if len(ids) > 1 {
		t.Errorf("request", "a read-back can name one field of the result, which is kept as the effect's id")
	}
	if t.Has("same") && len(back.Same) == 0 {
		t.Errorf("same", "same is empty, so nothing would be checked; name a field")
	}
}
