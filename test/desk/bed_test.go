//go:build linux

// Package desk tests services, counts, records and the books, from the built programs.
package desk

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"countersign/test/testbed"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

const (
	key      = "the-key-of-the-desk"
	byOncall = `approvers = "oncall"`
	priced   = `amount = "amount"; currency = "USD"`
)

// inRuns has a support that works only inside runs.
var inRuns = strings.Replace(testbed.People, "purpose = \"remediation\"\n", "", 1)

// grant returns a grant to support, with keys that "; " separates. One that names no approver needs none.
func grant(action, resource string, keys ...string) string {
	all := strings.ReplaceAll(strings.Join(keys, "\n"), "; ", "\n")
	if !strings.Contains(all, "approvers") {
		all += "\napproval = \"never\""
	}
	id := strings.NewReplacer("/", "-", "*", "all", "#", "").Replace(fmt.Sprint(action, "-", resource, "-", len(all)))
	return fmt.Sprintf("[[grant]]\nid = %q\nsubject = \"support\"\npurpose = \"remediation\"\naction = %q\nresource = %q\n%s\n", id, action, resource, all)
}

func store(b *testbed.Bed, name, value string) {
	set := b.Command(testbed.Broker, "broker", "secret", "set", name)
	set.Stdin = strings.NewReader(value)
	b.Finish(set).Want(0)
}

func apply(b *testbed.Bed) {
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
}

// agent makes requests.
type agent func(args ...string) testbed.Result

func (a agent) call(tool, args string, more ...string) testbed.Result {
	return a(append([]string{"tool.call", "--resource", tool, "--args", args}, more...)...)
}

func (a agent) read(resource string) testbed.Result { return a("record.read", "--resource", resource) }

func startRun(b *testbed.Bed, task string, flags ...string) agent {
	var run struct{ Token string }
	b.Run(testbed.Admin, "broker", append([]string{"run", "start", "--subject", "support", "--purpose", "remediation", "--task", task, "--json"}, flags...)...).Want(0).Decode(&run)
	return func(args ...string) testbed.Result {
		cmd := b.Command(testbed.Agent, "request", append([]string{"--json"}, args...)...)
		cmd.Env = append(cmd.Env, "COUNTERSIGN_RUN="+run.Token)
		return b.Finish(cmd)
	}
}

// field returns one of a record that was read.
func field(r testbed.Result, name string) string {
	var record struct{ Fields map[string]any }
	_ = json.Unmarshal(r.Want(0).Result, &record)
	return fmt.Sprint(record.Fields[name])
}

// has wants each text, or with ! before it, not.
func has(t *testing.T, all string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if text, absent := strings.CutPrefix(text, "!"); strings.Contains(all, text) == absent {
			t.Fatalf("%q: want absent = %v, in %.2500s", text, absent, all)
		}
	}
}

// api is a service's server. It answers as it is told to, and otherwise with an id.
type api struct {
	*httptest.Server
	t *testing.T

	mu      sync.Mutex
	answers map[string]http.HandlerFunc // by method and path
	seen    []string
	headers []http.Header
}

func newAPI(t *testing.T) *api {
	a := &api{t: t, answers: map[string]http.HandlerFunc{}}
	a.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		a.mu.Lock()
		a.seen, a.headers = append(a.seen, strings.TrimSpace(fmt.Sprint(r.Method, " ", r.RequestURI, " ", string(body)))), append(a.headers, r.Header)
		answer := a.answers[r.Method+" "+r.URL.Path]
		a.mu.Unlock()
		if answer == nil {
			answer = says(200, `{"id": "x1"}`)
		}
		answer(w, r)
	}))
	t.Cleanup(a.Close)
	return a
}

func says(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func hangsUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// on gives a route its answers, one for each request, and the last for all the rest.
func (a *api) on(route string, answers ...http.HandlerFunc) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.answers[route] = func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		next := answers[0]
		if len(answers) > 1 {
			answers = answers[1:]
		}
		a.mu.Unlock()
		next(w, r)
	}
}

// take returns the requests since it was last called, and their headers.
func (a *api) take() (seen []string, headers []http.Header) {
	a.mu.Lock()
	defer a.mu.Unlock()
	seen, headers, a.seen, a.headers = a.seen, a.headers, nil, nil
	return seen, headers
}

func (a *api) got(want ...string) []http.Header {
	a.t.Helper()
	seen, headers := a.take()
	if !slices.Equal(seen, want) {
		a.t.Fatalf("the server got %q, want %q", seen, want)
	}
	return headers
}

// startDesk starts a broker whose service desk has the tools of testdata/desk.toml.
func startDesk(t *testing.T, policy string) (*testbed.Bed, *api, agent) {
	t.Parallel()
	a := newAPI(t)
	b := testbed.New(t, policy+fmt.Sprintf("[secret.desk]\n[service.desk]\nurl = %q\nsecret = \"desk\"\nfile = \"desk.toml\"\n", a.URL+"/api/"))
	copyIn(b, "testdata/desk.toml", "etc/desk.toml")
	store(b, "desk", key)
	b.Start()
	return b, a, b.Request
}

func copyIn(b *testbed.Bed, from, to string) {
	text, err := os.ReadFile(from)
	b.Must(err)
	b.Write(to, string(text), testbed.Admin, 0o644)
}
