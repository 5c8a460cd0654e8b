// Package simulator runs stateful stand-ins for Twilio, Stripe, Slack, ntfy and an SMTP
// server on loopback, for tests and the demo. No installed program imports it.
//
// Every method is safe for concurrent use, and inspection returns copies.
package simulator

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"
)

// The only credentials that the simulators accept. They are worth nothing elsewhere.
const (
	TwilioAccountSID    = "AC00000000000000000000000000000001"
	TwilioAuthToken     = "simulatedTwilioToken"
	TwilioVerifyService = "VA00000000000000000000000000000001"
	TwilioFrom          = "+15555550199"
	StripeKey           = "sk_test_simulated"
	SlackBotToken       = "xoxb-simulated"
	SlackAppToken       = "xapp-simulated"
	SlackTeam           = "T0SIMULATED"
	NtfyToken           = "tk_simulated"
	SMTPUser            = "countersign"
	SMTPPassword        = "simulatedSMTPPassword"
)

// Loopback reports whether addr is a literal loopback address and port. A name could resolve to anything.
func Loopback(addr string) bool {
	parsed, err := netip.ParseAddrPort(addr)
	return err == nil && parsed.Addr().IsLoopback()
}

func listen(addr string) (net.Listener, error) {
	if addr == "" {
		addr = "127.0.0.1:0"
	}
	if !Loopback(addr) {
		return nil, fmt.Errorf("%q is not a loopback address and port, such as 127.0.0.1:7001", addr)
	}
	return net.Listen("tcp", addr)
}

// A reply is encoded when it is made, so that it keeps the state of that moment.
type reply struct {
	status   int
	body     []byte
	replayed bool
	invalid  bool // refused before execution, so not stored under an idempotency key
}

func answer(status int, v any) reply {
	body, err := json.Marshal(v)
	if err != nil {
		panic(err) // only this package's plain types are passed
	}
	return reply{status: status, body: body}
}

func (r reply) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	if r.replayed {
		w.Header().Set("Idempotent-Replayed", "true")
	}
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body) // the caller may have gone
}

// A provider is the part of an HTTP simulator that knows one vendor's API.
type provider interface {
	// admit authenticates r, and calls execute unless r is refused or replayed.
	admit(r *http.Request, execute func() reply) reply
	// failure is an error in the vendor's format; an empty code gets a default.
	failure(status int, code, message string) reply
}

type route struct {
	method, path string
	act          func(r *http.Request, id string) reply // id is the path's last segment
}

// Server is what the Twilio and Stripe simulators share: a listener, a clock, faults and call counts.
type Server struct {
	URL string

	provider provider
	routes   []route
	http     *http.Server
	closed   chan struct{}
	once     sync.Once

	mu      sync.Mutex // also guards the provider's state
	skew    time.Duration
	calls   map[[2]string]int
	faults  []*Armed
	chaos   func() *Armed
	control http.Handler
}

func (s *Server) start(addr string, p provider, routes []route) error {
	l, err := listen(addr)
	if err != nil {
		return err
	}
	s.URL, s.provider, s.routes = "http://"+l.Addr().String(), p, routes
	s.closed, s.calls, s.control = make(chan struct{}), map[[2]string]int{}, http.NotFoundHandler()
	s.http = &http.Server{Handler: http.HandlerFunc(s.serve), ReadHeaderTimeout: time.Minute}
	go func() { _ = s.http.Serve(l) }() // ends at Close
	return nil
}

// Close stops the server and abandons held calls.
func (s *Server) Close() {
	s.once.Do(func() {
		_ = s.http.Close()
		close(s.closed)
	})
}

// Advance moves this server's clock. Codes last 10 minutes and idempotency keys 24 hours.
func (s *Server) Advance(d time.Duration) {
	defer s.lock()()
	s.skew += d
}

// Calls counts the calls that arrived, whatever became of them. It matches as a [Fault] does.
func (s *Server) Calls(method, path string) int {
	defer s.lock()()
	total := 0
	for call, n := range s.calls {
		if matches(method, path, call[0], call[1]) {
			total += n
		}
	}
	return total
}

func (s *Server) lock() (unlock func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

func (s *Server) now() time.Time { return time.Now().Add(s.skew).UTC() }

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1<<20)
	if strings.HasPrefix(r.URL.Path, "/_sim/") {
		s.mu.Lock()
		control := s.control
		s.mu.Unlock()
		control.ServeHTTP(w, r)
		return
	}
	if err := r.ParseForm(); err != nil {
		s.provider.failure(http.StatusBadRequest, "", err.Error()).write(w)
		return
	}
	fault := s.arrive(r)
	s.answerWithFault(fault, r).write(w)
}

func (s *Server) act(r *http.Request) reply {
	defer s.lock()()
	got := r.URL.Path
	for _, rt := range s.routes {
		if strings.Count(rt.path, "/") == strings.Count(got, "/") && matches(rt.method, rt.path, r.Method, got) {
			return rt.act(r, got[strings.LastIndex(got, "/")+1:])
		}
	}
	return s.provider.failure(http.StatusNotFound, "", "Unrecognized request URL "+got)
}

func newID(prefix string) string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // never fails
	return prefix + hex.EncodeToString(b[:])
}
