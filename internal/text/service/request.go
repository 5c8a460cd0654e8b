package service

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"strings"
	"unicode"
)

// Request is an HTTP request below a service's URL, with no credential.
type Request struct {
	Method string
	Path   string // escaped
	Query  url.Values
	Header map[string]string
	Body   string
}

// Build returns the request for a call.
func (t *Tool) Build(values Values) (Request, error) {
	r, err := t.Fetch(t.Request, values)
	if err != nil {
		return r, err
	}
	fields := Fill(t.Send, values)
	switch {
	case t.Reads():
		addFields(r.Query, "", fields)
	case t.Form:
		form := url.Values{}
		addFields(form, "", fields)
		r.Body, r.Header["Content-Type"] = form.Encode(), "application/x-www-form-urlencoded"
	case fields != nil:
		body, _ := json.Marshal(fields) // It holds only what TOML and JSON do.
		r.Body, r.Header["Content-Type"] = string(body), "application/json; charset=utf-8"
	}
	return r, nil
}

// Fetch returns the request for one of a tool's endpoints, with no body.
func (t *Tool) Fetch(e Endpoint, values Values) (Request, error) {
	r := Request{Method: e.Method, Query: url.Values{}, Header: map[string]string{}}
	maps.Copy(r.Header, t.Header)
	for _, name := range e.Path.Names() {
		// guard "services: an argument stays one step of a path"
		if value, given := values[name]; !given || leavesItsStep(fmt.Sprint(value)) {
			return r, fmt.Errorf("%s goes into a path, so it must be more than dots, and have no space, slash, backslash, colon or percent sign", name)
		}
	}
	r.Path, _ = e.Path.Text(values, url.PathEscape)
	for key, value := range e.Query {
		addFields(r.Query, key, Fill(value, values))
	}
	return r, nil
}

// leavesItsStep reports whether a server that decodes a path, once or twice, could find another step in a value, or a verb such as :delete.
func leavesItsStep(value string) bool {
	beforeParameters, _, _ := strings.Cut(value, ";")
	return strings.Trim(beforeParameters, ".") == "" || strings.ContainsAny(value, `/\%:`) ||
		strings.ContainsFunc(value, func(r rune) bool { return unicode.IsControl(r) || unicode.IsSpace(r) })
}

// addFields adds a value to a form, with brackets for what is nested.
func addFields(form url.Values, key string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for name, item := range value {
			if key != "" {
				name = key + "[" + name + "]"
			}
			addFields(form, name, item)
		}
	case []any:
		for i, item := range value {
			addFields(form, fmt.Sprintf("%s[%d]", key, i), item)
		}
	default:
		form.Set(key, fmt.Sprint(value))
	}
}
