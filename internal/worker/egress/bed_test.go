package egress

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"countersign/internal/monitor/gate"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

const (
	token   = "tok/En+9f3a~QZ71"
	api     = "https://api.example.com"
	outside = "93.184.215.14" // never dialled: the bed's dialer reaches only the bed's own server
)

// bed is an Effect whose every name and address leads to one loopback server.
type bed struct {
	Effect
	t        *testing.T
	policy   *policy.Policy
	submit   func(context.Context, action.Args) (client.Answer, error)
	secret   func(string) (string, error)
	last     *effect.Observation // of the latest call that was done
	answers  []string            // of the resolver
	releases []string
	mu       sync.Mutex
	lookups  int
	reads    int
	dialled  []string
	seen     []*http.Request
	hops     []action.Args
}

func newBed(t *testing.T, grant string, handler http.HandlerFunc) *bed {
	p, err := policy.Parse("policy.toml", `version = 1
[subject.a]
account = 1000
purpose = "p"
[secret.key]
origins = ["HTTPS://API.example.com:443/", "http://localhost"]
prefix = "Bearer "
[[grant]]
id = "key"
subject = "a"
purpose = "p"
action = "secret.use"
resource = "key"
approval = "never"
[[grant]]
id = "net"
subject = "a"
purpose = "p"
action = "net.connect"
approval = "never"
`+grant, nil)
	if err != nil {
		t.Fatal(err)
	}
	b := &bed{t: t, answers: []string{outside}, policy: p}
	record := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.mu.Lock()
		b.seen = append(b.seen, r)
		if b.mu.Unlock(); handler != nil {
			handler(w, r)
		}
	})
	secure, plain := httptest.NewTLSServer(record), httptest.NewServer(record)
	t.Cleanup(secure.Close)
	t.Cleanup(plain.Close)
	b.Roots = x509.NewCertPool()
	b.Roots.AddCert(secure.Certificate())
	b.secret = func(string) (string, error) { b.reads++; return token, nil }
	b.Lookup = func(context.Context, string, string) (found []netip.Addr, _ error) {
		b.lookups++
		for _, text := range b.answers {
			found = append(found, netip.MustParseAddr(text))
		}
		return found, nil
	}
	b.Dial = func(_ context.Context, _, address string) (net.Conn, error) {
		if b.dialled = append(b.dialled, address); strings.HasSuffix(address, ":443") {
			return net.Dial("tcp", secure.Listener.Addr().String())
		}
		return net.Dial("tcp", plain.Listener.Addr().String())
	}
	b.submit = func(_ context.Context, args action.Args) (client.Answer, error) {
		b.hops = append(b.hops, args)
		return client.Answer{ID: "hop", Status: client.Pending}, nil
	}
	return b
}

func (b *bed) job(url string, more ...string) effect.Job {
	call := action.Call{Action: "net.connect", Args: action.Args{"url": {url}}}
	for pair := range slices.Chunk(more, 2) {
		call.Args[pair[0]] = append(call.Args[pair[0]], pair[1])
	}
	g := &gate.Gate{Policy: b.policy, Caller: policy.Caller{Subject: "a", Purpose: "p"}, Action: call.Action, Now: time.Now()}
	job := g.Job(call)
	job.Submit, job.ReadSecret = b.submit, b.secret
	return job
}

// ask takes a call through the steps of the door. It returns "done", "unknown" or the reason for a refusal.
func (b *bed) ask(url string, more ...string) (string, reply) {
	job := b.job(url, more...)
	var outcome effect.Outcome
	lookups, reads := b.lookups, b.reads
	plan, err := b.Name(job)
	if b.lookups != lookups || b.reads != reads {
		b.t.Error("a name was looked up, or a secret read, before the decision")
	}
	if plan.Releases = b.releases; err == nil {
		d := b.policy.Decide(job.Caller, "net.connect", plan.Resolved, time.Now())
		if d.Verdict != policy.Allow {
			return d.Reason, reply{}
		}
		job.Plan, job.Options = plan, d.Options
		outcome, err = b.Perform(b.t.Context(), job)
	}
	if shown := fmt.Sprintf("%+v %+v %v", plan, outcome.Result, err); strings.Contains(strings.ToLower(shown), strings.ToLower(token)) {
		b.t.Errorf("the secret is in %.500s", shown)
	}
	if refusal, ok := errors.AsType[*effect.Refusal](err); ok {
		return string(refusal.Reason), reply{}
	} else if err != nil {
		return "unknown", reply{}
	}
	b.last = outcome.Seen
	return "done", outcome.Result.(reply)
}

func (b *bed) requests() []*http.Request {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.seen)
}

// want checks how a call ends, and that the server got it once if it was sent, and otherwise not at all.
func (b *bed) want(end, url string, more ...string) reply {
	b.t.Helper()
	before, sent := len(b.requests()), 0
	if end == "done" || end == "unknown" || end == "no_reply" {
		sent = 1
	}
	got, result := b.ask(url, more...)
	if arrived := len(b.requests()) - before; got != end || arrived != sent {
		b.t.Errorf("%.200s %.200q with %v: got %s and %d requests, want %s and %d", url, more, b.answers, got, arrived, end, sent)
	}
	return result
}

func say(w http.ResponseWriter, text string) { _, _ = io.WriteString(w, text) }
