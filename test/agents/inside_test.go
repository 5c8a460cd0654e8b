//go:build linux

package agents

import (
	"bufio"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"countersign/test/testbed"
)

// inside is a test's own client in the network of a confined agent, which does nothing but wait.
type inside struct {
	*testbed.Confined
	t *testing.T
}

// patience is how long a test waits for something to end.
const patience = time.Minute

func enter(t *testing.T, b *testbed.Bed, as testbed.Account) *inside {
	t.Helper()
	return enterBy(t, b, func(argv ...string) *exec.Cmd { return atHome(b, as, "run", argv...) })
}

func enterBy(t *testing.T, b *testbed.Bed, confine func(argv ...string) *exec.Cmd) *inside {
	t.Helper()
	return &inside{b.Confine(confine), t}
}

// open sends a request, with headers as "Name: value", and returns when the reply begins.
func (in *inside) open(method, address string, body io.Reader, headers ...string) (*http.Response, error) {
	r, _ := http.NewRequestWithContext(in.t.Context(), method, address, body)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	if host := r.Header.Get("Host"); host != "" {
		r.Host = host
	}
	return in.Transport.RoundTrip(r)
}

// reply is a whole reply. Its status is 0 if there was none, or it was cut short.
type reply struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

func (in *inside) do(method, address, body string, headers ...string) reply {
	res, err := in.open(method, address, strings.NewReader(body), headers...)
	if err != nil {
		return reply{t: in.t, body: err.Error()}
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	if err != nil {
		res.StatusCode = 0
	}
	return reply{in.t, res.StatusCode, res.Header, string(text)}
}

func (in *inside) get(address string, headers ...string) reply {
	return in.do(http.MethodGet, address, "", headers...)
}

func (r reply) want(status int, texts ...string) reply {
	r.t.Helper()
	for _, text := range append(texts, "") {
		if r.status != status || !strings.Contains(r.body, text) {
			r.t.Fatalf("want %d with %q, got %d: %.500s", status, text, r.status, r.body)
		}
	}
	return r
}

func (r reply) id() string { return r.header.Get("Countersign-Request") }

// stream returns the body of a reply that has begun well.
func (in *inside) stream(address string, headers ...string) *bufio.Reader {
	in.t.Helper()
	res, err := in.open(http.MethodGet, address, nil, headers...) //nolint:bodyclose // The test's context ends it.
	if err != nil || res.StatusCode != http.StatusOK {
		in.t.Fatalf("%v, %v", res, err)
	}
	return bufio.NewReader(res.Body)
}

// endless gives a site a stream at /stream, which sends what it is told to. closed receives when one has ended.
func endless(s *site) (send chan<- string, closed <-chan struct{}) {
	texts, ends := make(chan string), make(chan struct{}, 1024)
	s.HandleFunc("/stream", func(w http.ResponseWriter, r *http.Request) {
		defer func() { ends <- struct{}{} }()
		w.Header().Set("Content-Type", "text/event-stream")
		for {
			_ = http.NewResponseController(w).Flush()
			select {
			case text := <-texts:
				_, _ = io.WriteString(w, text)
			case <-r.Context().Done():
				return
			}
		}
	})
	return texts, ends
}

func wantLine(t *testing.T, from *bufio.Reader, want string) {
	t.Helper()
	if got, err := from.ReadString('\n'); got != want+"\n" {
		t.Fatalf("want %q, got %q, %v", want, got, err)
	}
}

// wantCut checks that a stream ends, and not as a whole one does.
func wantCut(t *testing.T, from io.Reader) {
	t.Helper()
	ended := make(chan error, 1)
	go func() {
		_, err := io.Copy(io.Discard, from)
		ended <- err
	}()
	select {
	case err := <-ended:
		if err == nil {
			t.Fatal("the stream ended as if it were whole")
		}
	case <-time.After(patience):
		t.Fatal("the stream goes on")
	}
}
