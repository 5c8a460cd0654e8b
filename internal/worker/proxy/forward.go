package proxy

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"countersign/internal/request/reasons"
	"countersign/internal/text/redact"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/egress"
	"countersign/pkg/client"
)

// lingerFor is how long the reply to a change is still awaited once its client has gone, so that the outcome is known.
const lingerFor = time.Minute

// forward sends the request once, and streams the reply to the client.
func (x *exchange) forward(ctx context.Context, permit egress.Permit) Ending {
	control := http.NewResponseController(x.writer)
	_ = control.EnableFullDuplex()
	// A client that neither reads nor writes must not keep a stream from being cut.
	defer context.AfterFunc(ctx, func() {
		_ = control.SetReadDeadline(time.Now())
		_ = control.SetWriteDeadline(time.Now().Add(time.Second))
	})()

	masker := x.upstreams.masker(permit)
	upstream, cancel := context.WithCancel(ctx)
	defer cancel()
	res, err := x.roundTrip(upstream, cancel, permit, masker)
	if err != nil {
		x.writer.Header().Set("Connection", "close")
		refusal, _ := errors.AsType[*effect.Refusal](err)
		return x.fail(permit, Ending{Refusal: refusal})
	}
	defer res.Body.Close()
	if res.StatusCode == http.StatusSwitchingProtocols {
		return Ending{Status: res.StatusCode, Cut: x.webSocket(upstream, permit, res, masker) != nil}
	}
	defer context.AfterFunc(x.request.Context(), cancel)()
	res.Body = egress.WholeBody(res)
	return Ending{Status: res.StatusCode, Cut: x.stream(permit, res, masker) != nil}
}

// roundTrip returns the reply's head. Its error is as egress.Failure returns it.
func (x *exchange) roundTrip(ctx context.Context, cancel func(), permit egress.Permit, masker *redact.Masker) (*http.Response, error) {
	linger := lingerFor
	if permit.ReadOnly {
		linger = 0
	}
	defer context.AfterFunc(x.request.Context(), func() { time.AfterFunc(linger, cancel) })()

	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	req, err := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, trace), x.Method, permit.URL.String(), nil)
	if err != nil {
		return nil, effect.Refuse(reasons.InvalidURL, "the URL cannot be sent as it is")
	}
	req.Header = x.outgoingHeader(permit, masker != nil)
	if x.length != 0 {
		req.Body, req.ContentLength = io.NopCloser(&bounded{x.body, permit.MaxRequest - x.headerSize}), x.length
	}
	res, err := x.transport(permit.Route).RoundTrip(req)
	if err != nil {
		return nil, egress.Failure(err, x.Method, permit.ReadOnly, connected.Load(), func(string) string { return "no reply" })
	}
	return res, nil
}

func (x *exchange) isWebSocket() bool {
	return x.Method == http.MethodGet && strings.EqualFold(x.request.Header.Get("Upgrade"), "websocket")
}

// outgoingHeader swaps the placeholders. If the reply is to be scrubbed, it asks for that whole and plain.
func (x *exchange) outgoingHeader(permit egress.Permit, scrubbed bool) http.Header {
	header := x.header
	for name, values := range header {
		for i, value := range values {
			c, _ := readCredential(name, value) // It has been read before.
			if secret, ok := permit.Secrets[c.secret]; ok {
				values[i] = c.with(string(secret))
			}
		}
	}
	if _, ok := header["User-Agent"]; !ok {
		header.Set("User-Agent", "") // Go would add its own.
	}
	if x.isWebSocket() {
		header.Set("Connection", "Upgrade")
		header.Set("Upgrade", "websocket")
	}
	if scrubbed {
		// guard "proxy: a reply in pieces is not asked for"
		for _, name := range []string{"Range", "Request-Range", "If-Range", "Accept-Charset", "Sec-Websocket-Extensions"} {
			maps.DeleteFunc(header, func(has string, _ []string) bool { return egress.Fold(has) == egress.Fold(name) })
		}
		header.Set("Accept-Encoding", "identity")
	}
	return header
}

var errOverLimit = errors.New("it is over its grant's limit")

// bounded fails in place of the first byte past a limit.
type bounded struct {
	from io.Reader
	left int64
}

func (b *bounded) Read(p []byte) (int, error) {
	n, err := b.from.Read(p)
	b.left -= int64(n)
	// guard "proxy: a stream keeps to its limits"
	if b.left < 0 {
		return 0, errOverLimit
	}
	return n, err
}

// replyHeader returns the headers that the client may see.
func replyHeader(res *http.Response, masker *redact.Masker) http.Header {
	header := endToEnd(res.Header)
	// A server must not pass for the broker.
	delete(header, "Countersign-Reason")
	delete(header, "Countersign-Request")
	if masker == nil {
		return header
	}
	clean := http.Header{}
	for name, values := range header {
		lower := strings.ToLower(name)
		// A cookie that is set in reply to a secret is a credential too.
		if name == "Set-Cookie" || masker.String(lower) != lower {
			continue
		}
		for _, value := range values {
			clean.Add(name, masker.String(value))
		}
	}
	return clean
}

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// stream passes a reply on as it arrives. An error means that it did not arrive whole.
func (x *exchange) stream(permit egress.Permit, res *http.Response, masker *redact.Masker) error {
	header := replyHeader(res, masker)
	body, err := plainBody(res, header, masker != nil)
	if err == nil && res.ContentLength > permit.MaxResponse && x.Method != http.MethodHead {
		err = &effect.Refusal{Reason: reasons.OverLimit, Message: "the server answered, but its reply is larger than your grant allows"}
	}
	if refusal, ok := errors.AsType[*effect.Refusal](err); ok {
		x.writer.Header().Set("Connection", "close")
		x.refuse(client.Answer{ID: permit.Request, Status: client.Done, Reason: string(refusal.Reason), Message: refusal.Message})
		_ = http.NewResponseController(x.writer).Flush()
	}
	if err != nil {
		return err
	}

	w := x.writer
	w.Header()["Content-Type"], w.Header()["Date"] = nil, nil // Go would add its own.
	maps.Copy(w.Header(), header)
	w.WriteHeader(res.StatusCode)
	out := flushing{w, http.NewResponseController(w)}
	if header.Get("Content-Length") == "" {
		_ = out.control.Flush() // The first event may be long in coming.
	}
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	body = &bounded{body, permit.MaxResponse}
	// guard "proxy: a streamed reply is scrubbed"
	if masker == nil {
		_, err = io.CopyBuffer(out, body, buffer[:])
		return err
	}
	masked := masker.Stream(out)
	if _, err := io.CopyBuffer(masked, body, buffer[:]); err != nil {
		return err
	}
	return masked.End()
}

// plainBody returns a reply's body. If that is to be scrubbed it is unpacked, and the header is changed to say so.
func plainBody(res *http.Response, header http.Header, scrubbed bool) (io.Reader, error) {
	encoding := strings.ToLower(strings.Join(res.Header["Content-Encoding"], ","))
	if !scrubbed || encoding == "" || encoding == "identity" || res.Body == http.NoBody {
		return res.Body, nil
	}
	unscrubbable := effect.Refuse(reasons.NotSupported, "the server answered, but in an encoding that cannot be scrubbed")
	if encoding != "gzip" {
		return nil, unscrubbable
	}
	unpacked, err := gzip.NewReader(res.Body)
	if err != nil {
		return nil, unscrubbable
	}
	delete(header, "Content-Encoding")
	delete(header, "Content-Length")
	return unpacked, nil
}

// flushing holds nothing back.
type flushing struct {
	to      io.Writer
	control *http.ResponseController
}

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.to.Write(p)
	if err != nil {
		return n, err
	}
	return n, f.control.Flush()
}
