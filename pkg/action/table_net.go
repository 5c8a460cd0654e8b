package action

import (
	"fmt"
	"strings"

	"countersign/internal/text/origin"
)

var network = []Spec{
	{
		Name: "net.connect", Summary: "Make one HTTP request",
		Example: `--url https://api.example.com/v1/search --method POST --header "Content-Type: application/json" --body '{"q":"mugs"}' --secret search`,
		Args: []Arg{
			{Name: "url", Help: "an http or https URL", Kind: Resource, Required: true, Max: 8 << 10},
			{Name: "method", Help: "GET (the default), HEAD, POST, PUT, PATCH, DELETE or OPTIONS", Kind: Setting},
			{Name: "header", Help: "a header, as 'Name: value'", Kind: Text, List: true, Max: 8 << 10},
			{Name: "body", Help: "the request's body", Kind: Text, Max: 1 << 20},
			{Name: "secret", Help: "the name of a secret, which the broker puts in a header", Kind: Setting, List: true},
			reason,
		},
		Options: []Option{
			{Name: "methods", Help: "HTTP methods, FETCH and PUSH for git, and CONNECT for a tunnel; by default GET and HEAD", Kind: Patterns, Upper: true, Defaults: []string{"GET", "HEAD"}},
			{Name: "refs", Help: "the refs that a PUSH may move, with a colon before one that it may delete; by default any", Kind: Patterns, Defaults: []string{"**"}},
			{Name: "addresses", Help: "IP addresses or ranges, other than public ones, that may be dialled", Kind: Words, Check: checkAddress},
			{Name: "max_request", Help: "bytes of query, headers and body", Kind: Bytes, Default: 256 << 10, Streamed: 1 << 30},
			{Name: "max_response", Help: "bytes of the reply's body; in a result, up to 1MiB", Kind: Bytes, Default: 256 << 10, Streamed: 64 << 30},
			{Name: "timeout", Help: "time for the whole exchange", Kind: Duration, Default: 30_000, Streamed: 60 * 60_000},
			{Name: "wait", Help: "how long the proxy keeps a client waiting for a person", Kind: Duration, Default: 60_000},
		},
		Named: true, Egress: true, NoReadBack: true, URL: true, CheckResource: checkURLPattern,
		Observed: map[string]any{"methods": []any{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "FETCH", "PUSH"}},
	},
	{
		Name: UseSecret, Summary: "Let another action use a secret that the policy binds to its origin, executable or plugin",
		Args:  []Arg{{Name: "name", Help: "the secret", Kind: Resource, Required: true}},
		Named: true, Implied: true,
	},
}

func checkURLPattern(pattern string) (problem string) {
	if !origin.SafeWildcards(pattern) {
		return fmt.Sprintf(`%.70q is no URL, or has a star that could reach another origin; write "https://api.example.com/**" or "https://*.example.com/**"`, pattern)
	}
	if !strings.HasSuffix(pattern, "**") && strings.Count(pattern, "/") < 3 {
		return fmt.Sprintf("%.70q has no path; end it with / or /**", pattern)
	}
	return ""
}

func checkAddress(text string) (problem string) {
	if _, err := origin.Range(text); err != nil {
		return fmt.Sprintf(`%.70q is not an address or a range, such as "10.2.0.0/16"`, text)
	}
	return ""
}
