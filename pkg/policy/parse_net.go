package policy

import (
	"strings"

	"countersign/internal/text/origin"
	"countersign/internal/text/tomlfile"
)

// network checks a grant of net.connect, and gives it its default methods.
func network(t *tomlfile.Table, g *Grant) {
	for _, p := range g.Resources {
		if !origin.Sound(string(p)) {
			t.Errorf("resource", `%.70q is no URL, or has a star that could reach another origin; write "https://api.example.com/**" or "https://*.example.com/**"`, p)
		} else if !strings.HasSuffix(string(p), "**") && strings.Count(string(p), "/") < 3 {
			t.Errorf("resource", "%.70q has no path; end it with / or /**", p)
		}
	}
	for _, text := range g.Options.Words["addresses"] {
		if _, err := origin.Range(text); err != nil {
			t.Errorf("addresses", `%.70q is not an address or a range, such as "10.2.0.0/16"`, text)
		}
	}
	methods := g.Options.Patterns["methods"]
	for i, method := range methods {
		methods[i] = Pattern(strings.ToUpper(string(method)))
	}
	if methods == nil {
		g.Options.Patterns["methods"] = []Pattern{"GET", "HEAD"}
	}
}
