package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"countersign/internal/request/reasons"
	"countersign/internal/text/redact"
	"countersign/internal/worker/effect"
	"countersign/pkg/client"
)

// MaxHeaders is the most bytes in the headers of a reply, or of a request at the proxy.
const MaxHeaders = 64 << 10

// Perform sends the request once. Any status is an outcome, and none is confirmed: the server's reply is the only evidence there is.
func (e Effect) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	r, err := parse(job.Call.Args)
	if err != nil {
		return effect.Outcome{}, err
	}
	f := filter{handles: len(job.Plan.Releases) > 0}
	if (f.handles || len(r.secrets) > 0) && (r.has("Range") || r.has("Request-Range")) {
		return effect.Outcome{}, effect.Refuse(reasons.InvalidHeader, "a reply in pieces cannot be scrubbed, so Range is refused beside a secret or a handle")
	}
	for _, name := range r.secrets {
		if err := authorize(job, r, name, &f); err != nil {
			return effect.Outcome{}, err
		}
	}
	result, next, err := e.exchange(ctx, job, r, &f)
	if err != nil {
		return effect.Outcome{}, err
	}
	message := describeStatus(r, result.Status)
	if next != "" {
		var then string
		result, then = follow(ctx, job, r, &f, result, next)
		message += "; " + then
	}
	// guard "network: no reply is confirmed"
	return effect.Outcome{Result: result, Seen: &effect.Observation{Effect: client.Unconfirmed, Message: message}}, nil
}

// describeStatus says how the server replied, in none of the server's own words.
func describeStatus(r outgoing, status int) string {
	text := strings.TrimSpace(fmt.Sprintf("the server answered the %s with HTTP %d %s", r.method, status, http.StatusText(status)))
	if r.readOnly() {
		return text
	}
	return text + ", and what it changed was not read back"
}

// authorize reads a secret, and puts it in the request's header and in the filter.
func authorize(job effect.Job, r outgoing, name string, f *filter) error {
	s, err := boundSecret(job, r, name)
	if err != nil {
		return err
	}
	value, err := readSecret(job, name)
	if err != nil {
		return err
	}
	r.header.Set(s.Header, s.Prefix+value)
	f.hide(value)
	return nil
}

func readSecret(job effect.Job, name string) (string, error) {
	value, err := job.ReadSecret(name)
	if err == nil && (len(value) < redact.Shortest || strings.ContainsFunc(value, unicode.IsControl)) {
		err = errors.New("its value is too short to scrub, or is not one line")
	}
	if err != nil {
		slog.Error("a secret cannot be used", "secret", name, "error", err)
		return "", effect.Refuse(reasons.SecretUnavailable, "the secret cannot be read, and nothing was sent; an administrator should see the broker's log")
	}
	return value, nil
}

// exchange returns the reply and, if that is a redirect, its Location.
func (e Effect) exchange(ctx context.Context, job effect.Job, r outgoing, f *filter) (result reply, next string, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(job.Options.Ceilings["timeout"])*time.Millisecond)
	defer cancel()
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	req, err := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, trace), r.method, r.String(), strings.NewReader(r.body))
	if err != nil {
		return result, "", effect.Refuse(reasons.InvalidURL, "--url cannot be sent as it is")
	}
	req.Header = r.header
	if !r.has("User-Agent") {
		req.Header.Set("User-Agent", "countersign")
	}
	// A new transport has no proxy. It has no idle connection either, and Go retries a request only on a reused one.
	transport := &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return e.open(ctx, job, r) },
		TLSClientConfig:   &tls.Config{RootCAs: e.Roots, MinVersion: tls.VersionTLS12},
		DisableKeepAlives: true, MaxResponseHeaderBytes: MaxHeaders,
	}
	res, err := transport.RoundTrip(req)
	if err != nil {
		return result, "", Failure(err, r.method, r.readOnly(), connected.Load(), f.String)
	}
	defer res.Body.Close()
	switch res.StatusCode {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		next = res.Header.Get("Location")
	}
	result = f.read(res, int(min(job.Options.Ceilings["max_response"], maxResponse)))
	result.URL = r.String()
	return result, next, nil
}

// open returns a connection that closes with ctx. Go's own would outlive it in a handshake, or after a 101.
func (e Effect) open(ctx context.Context, job effect.Job, r outgoing) (net.Conn, error) {
	conn, err := e.Connect(ctx, routeOf(job, r))
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// Failure says what a failed exchange means. It is a refusal only if no byte of the request can have left, or it asked for no change. The agent
// never sees the error's own words, which may quote the server or tell of the broker's network.
func Failure(err error, method string, readOnly, connected bool, scrub func(string) string) error {
	if refusal, ok := errors.AsType[*effect.Refusal](err); ok {
		return refusal
	}
	// guard "network: a lost GET fails"
	if connected && readOnly {
		return noReply(method)
	}
	if connected {
		return errors.New(scrub(err.Error()))
	}
	cause := "no connection could be made"
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		cause = "the host's name could not be looked up"
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		cause = "the server's certificate is not valid for it"
	}
	return effect.Refuse(reasons.Unreachable, "%s, and nothing was sent; check the URL, or try again", cause)
}
