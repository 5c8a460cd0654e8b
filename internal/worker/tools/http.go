package tools

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"countersign/internal/worker/egress"
	"countersign/internal/worker/rpc"
)

// Remote is a server that answers Streamable HTTP.
type Remote struct {
	URL    string
	Route  egress.Route
	Header map[string]string // with its secrets
}

// ServeRemote returns the handlers for a remote server.
func ServeRemote(r Remote, network egress.Effect) []rpc.Handler {
	return serve(&session{link: &overHTTP{Remote: r, client: network.ClientFor(r.Route)}})
}

// overHTTP posts each message, and reads the answers to a request from the reply.
type overHTTP struct {
	Remote
	client  *http.Client
	session string

	body   io.ReadCloser // of the reply to the last request
	events *bufio.Scanner
	status int
}

func (h *overHTTP) send(m message) error {
	var connected atomic.Bool
	ctx := httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	var body bytes.Buffer
	if err := newEncoder(&body).Encode(m.object); err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, h.URL, &body)
	if err != nil {
		return err
	}
	h.describe(req.Header, m)
	isRequest := m.object["id"] != nil && m.object["method"] != nil
	if isRequest && h.body != nil {
		_ = h.body.Close()
	}
	res, err := h.client.Do(req) // The next request closes it.
	if err != nil && !connected.Load() && isRequest {
		return fmt.Errorf("%w: %w", ErrUnreached, errors.Unwrap(err))
	}
	if err != nil {
		return errors.Unwrap(err)
	}
	if !isRequest {
		return res.Body.Close()
	}

	if m.object["method"] == "initialize" {
		h.session = res.Header.Get("Mcp-Session-Id")
	}
	h.body, h.events, h.status = res.Body, nil, res.StatusCode
	if strings.HasPrefix(strings.ToLower(res.Header.Get("Content-Type")), "text/event-stream") {
		h.events = bufio.NewScanner(res.Body)
		h.events.Buffer(nil, maxMessage)
	}
	return nil
}

func (h *overHTTP) describe(header http.Header, m message) {
	for name, value := range m.routing {
		header.Set(name, asHeader(value))
	}
	header.Set("Content-Type", "application/json")
	header.Set("Accept", "application/json, text/event-stream")
	if h.session != "" {
		header.Set("Mcp-Session-Id", h.session)
	}
	for name, value := range h.Header {
		header.Set(name, value)
	}
}

// asHeader encodes a value that a header could not carry as it is.
func asHeader(value string) string {
	const before, after = "=?base64?", "?="
	if value != strings.TrimSpace(value) || strings.HasPrefix(value, before) || strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
		return before + base64.StdEncoding.EncodeToString([]byte(value)) + after
	}
	return value
}

func (h *overHTTP) receive() ([]byte, error) {
	if h.events != nil {
		return h.nextEvent()
	}
	data, err := io.ReadAll(io.LimitReader(h.body, maxMessage+1))
	switch {
	case len(data) > maxMessage:
		return nil, errTooLong
	case err == nil && (!json.Valid(data) || h.status != http.StatusOK && h.status != http.StatusBadRequest):
		return nil, fmt.Errorf("it answered HTTP %d, with no message for the request", h.status)
	}
	return data, err
}

func (h *overHTTP) nextEvent() (data []byte, err error) {
	for h.events.Scan() {
		line := h.events.Bytes()
		if len(line) == 0 && len(data) > 0 {
			return data, nil
		}
		if part, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			data = append(append(data, part...), '\n')
		}
		if len(data) > maxMessage {
			return nil, errTooLong
		}
	}
	return nil, ended(h.events)
}

// mirrored adds a header for each argument whose schema asks for one.
func mirrored(headers map[string]string, schema, args any) {
	keys, _ := schema.(object)
	if name, ok := keys["x-mcp-header"].(string); ok && args != nil && ValidName().MatchString(name) {
		headers["Mcp-Param-"+name] = fmt.Sprint(args)
	}
	properties, _ := keys["properties"].(object)
	values, _ := args.(object)
	for name, value := range values {
		mirrored(headers, properties[name], value)
	}
}
