// Package remote carries a client's messages to a broker on another host, through its gateway.
//
//	t, err := remote.FromEnvironment()
//	c := client.Over(t)
package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/origin"
	"countersign/pkg/client"
)

// maxReply is above the largest result, in JSON.
const maxReply = 64 << 20

// Transport is a client.Transport.
type Transport struct {
	base  string
	token func() (string, error)
	http  *http.Client
}

// New returns the transport to the gateway at a URL. It calls token for each message, since a workload's token is replaced from time to time.
func New(gateway string, token func() (string, error)) (*Transport, error) {
	u, err := origin.Parse(strings.TrimSpace(gateway))
	// guard "remote: a token is not sent in the clear"
	if err != nil || u.Query != "" || u.Path != "/" || u.Scheme != "https" && !u.Loopback() {
		return nil, wire.Errorf(reasons.Invalid, "the gateway's URL is https:// and its host, with no path; http will do only on this machine")
	}
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Transport{u.Origin(), token, &http.Client{CheckRedirect: noRedirect}}, nil
}

// FromEnvironment is New for $COUNTERSIGN_URL, with $COUNTERSIGN_TOKEN or the file that $COUNTERSIGN_TOKEN_FILE names.
func FromEnvironment() (*Transport, error) {
	token, file := os.Getenv("COUNTERSIGN_TOKEN"), os.Getenv("COUNTERSIGN_TOKEN_FILE")
	if (token == "") == (file == "") {
		return nil, wire.Errorf(reasons.Invalid, "COUNTERSIGN_URL needs either COUNTERSIGN_TOKEN or COUNTERSIGN_TOKEN_FILE")
	}
	return New(os.Getenv("COUNTERSIGN_URL"), func() (string, error) {
		if file == "" {
			return token, nil
		}
		text, err := os.ReadFile(file)
		return string(text), err
	})
}

// route returns the request that stands for a message.
func route(m client.Message) (method, path string, body any) {
	one, query := "/v1/requests/"+url.PathEscape(m.ID), ""
	if m.WaitMS > 0 {
		query = "?wait=" + strconv.FormatInt(m.WaitMS, 10) + "ms"
	}
	switch m.Op {
	case "submit":
		return http.MethodPost, "/v1/requests" + query, map[string]any{"action": m.Action, "args": m.Args, "key": m.Key}
	case "status", "wait":
		return http.MethodGet, one + query, nil
	case "cancel":
		return http.MethodPost, one + "/cancel", nil
	case "receipt":
		return http.MethodGet, one + "/receipt", nil
	case "list":
		return http.MethodGet, "/v1/requests", nil
	case "tools":
		return http.MethodGet, "/v1/tools?revision=" + url.QueryEscape(m.ID), nil
	}
	return http.MethodGet, "/v1/" + url.PathEscape(m.Op), nil
}

func (t *Transport) request(ctx context.Context, m client.Message) (*http.Request, error) {
	token, err := t.token()
	if err != nil {
		return nil, wire.Errorf(reasons.BadToken, "the token cannot be read, so nothing was sent: %v", err)
	}
	token = strings.Trim(token, "\ufeff \t\r\n")
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, wire.Errorf(reasons.BadToken, "the token must be one word of ASCII; save its file as UTF-8, with nothing else in it")
	}
	method, path, body := route(m)
	var line []byte
	if body != nil {
		line, err = wire.Encode(body)
	}
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, t.base+path, bytes.NewReader(line))
	if err != nil {
		return nil, wire.Errorf(reasons.Invalid, "%v", err)
	}
	req.Header.Set("Authorization", "Bearer "+token)
	req.Header.Set("Content-Type", "application/json")
	if run := strings.TrimSpace(m.Run); run != "" {
		req.Header.Set("Countersign-Run", run)
	}
	return req, nil
}

// Call implements client.Transport.
func (t *Transport) Call(ctx context.Context, m client.Message, reply any) error {
	var connected atomic.Bool
	req, err := t.request(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}), m)
	if err != nil {
		return err
	}
	res, err := t.http.Do(req)
	if err != nil && !connected.Load() {
		return wire.Errorf(reasons.BrokerDown, "cannot reach the gateway at %s (%v), so nothing was sent; check COUNTERSIGN_URL", t.base, errors.Unwrap(err))
	}
	if err != nil {
		return wire.ErrLost()
	}
	defer res.Body.Close()

	var problem client.Error
	if res.StatusCode != http.StatusOK {
		reply = &problem
	}
	err = json.NewDecoder(io.LimitReader(res.Body, maxReply)).Decode(reply)
	switch {
	case err == nil && res.StatusCode == http.StatusOK:
		return nil
	case err == nil && problem.Reason != "":
		return &problem
	// guard "remote: a proxy's error may hide an effect"
	case res.StatusCode == http.StatusOK || res.StatusCode >= http.StatusInternalServerError:
		return wire.ErrLost()
	}
	return wire.Errorf(reasons.Invalid, "%s answered HTTP %d, and not as a gateway does; check COUNTERSIGN_URL", t.base, res.StatusCode)
}
