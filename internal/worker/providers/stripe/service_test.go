package stripe

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"countersign/internal/text/service"
	"countersign/pkg/policy"
)

// stripe-mock checks each request against Stripe's OpenAPI description. Its fixtures show whether the fields that the file names exist.
func TestStripeMockAcceptsEveryToolOfTheShippedService(t *testing.T) {
	mock := startMock(t)
	source, err := policy.Include("policy", "version = 1\nservice.stripe = { provider = 'stripe', file = '../../../../examples/support/services/stripe.toml' }",
		func(path string) (string, error) {
			text, err := os.ReadFile(path)
			return string(text), err
		})
	must(t, err)
	p, err := policy.Parse("policy", source, nil)
	must(t, err)

	send := func(r service.Request, err error, fields []string) {
		must(t, err)
		req, err := http.NewRequestWithContext(t.Context(), r.Method, mock.String()+r.Path+"?"+r.Query.Encode(), strings.NewReader(r.Body))
		must(t, err)
		req.Header.Set("Authorization", "Bearer sk_test_dummy")
		for name, value := range r.Header {
			req.Header.Set(name, value)
		}
		res, err := http.DefaultClient.Do(req)
		must(t, err)
		defer res.Body.Close()
		body, _ := io.ReadAll(res.Body)
		var tree any
		if must(t, json.Unmarshal(body, &tree)); res.StatusCode != http.StatusOK {
			t.Errorf("%s %s: %s", r.Method, r.Path, body)
		}
		for _, path := range fields {
			if kept := service.Text(service.Keep(tree, []string{path})); strings.Contains(kept, "{}") {
				t.Errorf("%s %s has no %s", r.Method, r.Path, path)
			}
		}
	}
	for _, tool := range p.Service("stripe").Tools {
		values := service.Values{service.RequestID: "r1", service.Reference: "T-1", "result.id": "id_1"}
		for name, a := range tool.Args {
			values[name] = json.Number("10")
			if a.Type == "string" {
				values[name] = append(a.Prefix, "a")[0] + "1"
			}
		}
		must(t, tool.WithMoney(values, "USD"))
		r, err := tool.Build(values)
		if pages := tool.Reply.Pages; pages != nil {
			r.Query.Set(pages.Parameter, "id_1")
		}
		send(r, err, tool.Reply.Keep)
		if tool.Facts != nil {
			r, err := tool.Fetch(tool.Facts.Request, values)
			send(r, err, tool.Facts.Keep)
		}
		if tool.ReadBack != nil {
			r, err := tool.Fetch(tool.ReadBack.Request, values)
			send(r, err, slices.Collect(maps.Keys(tool.ReadBack.Same)))
		}
	}
}
