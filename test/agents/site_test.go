//go:build linux

package agents

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"countersign/internal/request/attach"
	"countersign/internal/worker/proxy/authority"
	"countersign/test/testbed"
)

// realKey is what no agent may ever see.
const realKey = "sk-real-5d1c9e07b3a84f62"

var placeholder = attach.Placeholder("api")

// publicRoot signs for every server of these tests.
var publicRoot, publicAuthority = func() (string, *authority.Authority) {
	certificate, withKey, _ := authority.New()
	a, _ := authority.Parse(withKey)
	return certificate, a
}()

// site is an HTTPS server that notes what reaches it.
type site struct {
	*httptest.Server
	*http.ServeMux

	mu   sync.Mutex
	seen []*http.Request
}

func unstartedSite(t *testing.T) *site {
	s := &site{ServeMux: http.NewServeMux()}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.seen = append(s.seen, r.Clone(r.Context()))
		s.mu.Unlock()
		s.ServeHTTP(w, r)
	}))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	own, _ := publicAuthority.Certificate("127.0.0.1")
	s.TLS = &tls.Config{
		Certificates: []tls.Certificate{*own},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return publicAuthority.Certificate(hello.ServerName)
		},
	}
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s
}

// newSite answers each request with its method and its body, until a test gives it other handlers.
func newSite(t *testing.T) *site {
	s := unstartedSite(t)
	s.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "%s %s", r.Method, body)
	})
	s.StartTLS()
	return s
}

// take returns the requests since it was last called.
func (s *site) take() (seen []*http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen, s.seen = s.seen, nil
	return seen
}

// got checks the requests since it was last called, each as a method and a target.
func (s *site) got(t *testing.T, want ...string) {
	t.Helper()
	var lines []string
	for _, r := range s.take() {
		lines = append(lines, r.Method+" "+r.RequestURI)
	}
	if !slices.Equal(lines, want) {
		t.Fatalf("the server got %q, want %q", lines, want)
	}
}

// grant returns a grant to support, with keys that "; " separates. One that names no approver needs none.
func grant(id, action, resource, keys string) string {
	if !strings.Contains(keys, "approvers") {
		keys += `; approval = "never"`
	}
	return fmt.Sprintf("[[grant]]\nid = %q\nsubject = \"support\"\npurpose = \"remediation\"\naction = %q\nresource = %q\n%s\n", id, action, resource, strings.ReplaceAll(keys, "; ", "\n"))
}

func (s *site) grant(id, path, keys string) string { return grant(id, "net.connect", s.URL+path, keys) }

// secret binds the secret "api" to the site.
func (s *site) secret() string {
	return fmt.Sprintf("[secret.api]\norigins = [%q]\nheader = \"X-Api-Key\"\nenv = \"API_KEY\"\n", s.URL) + grant("key", "secret.use", "api", "")
}

func toOther(grants string) string {
	return strings.NewReplacer(`subject = "support"`, `subject = "other"`, `id = "`, `id = "other-`).Replace(grants)
}

// newBed returns a system's broker that trusts the sites, and is not yet started. Each agent's account has a folder, which is named after it.
func newBed(t *testing.T, policy string) *testbed.Bed {
	if _, err := exec.LookPath("bwrap"); err != nil {
		t.Skip("bubblewrap is not installed")
	}
	b := testbed.New(t, policy)
	b.Edit(b.Config, "", fmt.Sprintf("ca_file = %q\n", b.WriteFile("etc/roots.pem", publicRoot, 0o644)))
	for _, agent := range []testbed.Account{testbed.Agent, testbed.Agent2} {
		b.Mkdir(fmt.Sprint(agent), agent, 0o755)
		b.Mkdir(fmt.Sprint(agent, "/project"), agent, 0o755)
	}
	if strings.Contains(policy, "[secret.api]") {
		set := b.Command(testbed.Broker, "broker", "secret", "set", "vault:api")
		set.Stdin = strings.NewReader(realKey)
		b.Finish(set).Want(0)
	}
	return b
}

func startBed(t *testing.T, grants string) *testbed.Bed {
	b := newBed(t, testbed.People+grants)
	b.Start()
	return b
}

func project(b *testbed.Bed, as testbed.Account) string {
	return fmt.Sprint(b.Dir, "/", as, "/project")
}

// atHome returns a command that an account types in its project's folder.
func atHome(b *testbed.Bed, as testbed.Account, program string, args ...string) *exec.Cmd {
	cmd := b.Command(as, program, args...)
	cmd.Dir, cmd.Env = project(b, as), append(cmd.Env, fmt.Sprint("HOME=", b.Dir, "/", as))
	return cmd
}

// confined runs a script under countersign-run, as Agent.
func confined(b *testbed.Bed, script string, flags ...string) testbed.Result {
	return b.Finish(atHome(b, testbed.Agent, "run", append(flags, "--", "bash", "-ec", script)...))
}

// later starts work, and returns a function that waits for its result.
func later[T any](work func() T) func() T {
	done := make(chan T, 1)
	go func() { done <- work() }()
	return sync.OnceValue(func() T { return <-done })
}

func apply(b *testbed.Bed) {
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
}

// approveWaiting approves a request whose client still waits. It may or may not have ended when the approver is answered.
func approveWaiting(b *testbed.Bed, id string) {
	b.T.Helper()
	if r := b.Approve(id); r.Exit != 0 {
		r.Want(5, `"status":"running"`)
	}
}
