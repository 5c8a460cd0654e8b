// Package openapi drafts a service's file from an OpenAPI 3 document, for a person to review.
package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"

	"countersign/internal/text/display"
	"countersign/internal/text/tomlfile"
)

// operation is one of a document's.
type operation struct {
	*openapi3.Operation
	method, path string
	shared       openapi3.Parameters // of its path
}

func (o operation) route() string { return o.method + " " + o.path }

// Draft returns the file for some of a document's operations, each named by its id or as "METHOD /path". It follows no reference out of the document.
func Draft(document []byte, only []string) (string, error) {
	api, err := openapi3.NewLoader().LoadFromData(document)
	if err != nil {
		return "", fmt.Errorf("it is not an OpenAPI document in one file of JSON or YAML: %.300s", display.Line(err.Error()))
	}
	if !strings.HasPrefix(api.OpenAPI, "3") || api.Paths.Len() == 0 {
		return "", errors.New("it is not an OpenAPI 3 document with paths; convert one of Swagger 2 first")
	}
	all := operations(api)
	var b strings.Builder
	b.WriteString("# A draft: nothing in it has been checked. For each tool, keep only the arguments that the work needs,\n" +
		"# and add summary, keep, trusted, sensitive, facts and read_back.\n")
	if len(api.Servers) > 0 && strings.HasPrefix(api.Servers[0].URL, "https://") && len(api.Servers[0].Variables) == 0 {
		fmt.Fprintf(&b, "url = %s\n", quote(api.Servers[0].URL))
	} else {
		b.WriteString("# The document gives no one https address, so the policy's [service] must have the url.\n")
	}
	names, drafted := namer{}, map[string]bool{}
	for _, wanted := range only {
		o, found := all[strings.ToLower(strings.Join(strings.Fields(wanted), " "))]
		if !found {
			return "", fmt.Errorf("it has no operation %.100q; the nearest is %q", wanted, tomlfile.Nearest(strings.ToLower(wanted), slices.Sorted(maps.Keys(all))))
		}
		if !drafted[o.route()] {
			b.WriteString("\n" + o.draft(names.of(cmp.Or(o.OperationID, o.route()))))
		}
		drafted[o.route()] = true
	}
	return strings.TrimSpace(b.String()), nil
}

// operations returns each by both its names, in lower case.
func operations(api *openapi3.T) map[string]operation {
	all := map[string]operation{}
	for path, item := range api.Paths.Map() {
		for _, method := range []string{"GET", "POST", "PUT", "PATCH", "DELETE"} {
			if found := item.GetOperation(method); found != nil {
				o := operation{found, method, path, item.Parameters}
				all[strings.ToLower(o.route())], all[strings.ToLower(cmp.Or(o.OperationID, o.route()))] = o, o
			}
		}
	}
	return all
}

var notInAName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// namer gives each of an API's names one that a service can have, and none twice.
type namer map[string]bool

func (taken namer) of(text string) string {
	name := cmp.Or(strings.TrimLeft(strings.Trim(notInAName.ReplaceAllString(text, "_"), "_"), "0123456789_-"), "unnamed")
	name = name[:min(len(name), 60)]
	for n, base := 2, name; taken[strings.ToLower(name)]; n++ {
		name = fmt.Sprint(base, n)
	}
	taken[strings.ToLower(name)] = true
	return name
}

// quote returns a TOML string of one line, since a document is anybody's text.
func quote(text string) string {
	return tomlfile.Format(display.Line(text))
}
