// Package services sends the requests of the policy's services, and reads their replies.
package services

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"

	"countersign/internal/text/redact"
	"countersign/internal/text/service"
	"countersign/internal/text/strictjson"
	"countersign/internal/worker/egress"
	"countersign/internal/worker/rpc"
)

// maxReply bounds the replies of one call together, before any field is left out.
const maxReply = 8 << 20

// ErrNotSent means that no connection was made.
var ErrNotSent = errors.New("nothing was sent")

// Send makes a call.
var Send = rpc.Method[Call, Answer]{Name: "send", Errors: []error{ErrNotSent}}

// Call is a request, with its credential among its headers.
type Call struct {
	URL     string // of the service
	Request service.Request
	Reply   service.Reply
	Secrets []string // each form of the credential, which no answer may hold
}

// Answer is what a reply says.
type Answer struct {
	Status    int
	Deferred  bool
	Failed    bool            // it has a status of success, and not the fields
	Unread    bool            // its body is cut short, too large or not JSON
	Truncated bool            // its list goes on
	ID        string          // of the effect, or ""
	Data      json.RawMessage // the fields that are kept
}

// OK reports whether the status is one of success.
func (a Answer) OK() bool { return a.Status/100 == 2 }

// Serve returns the worker's handlers. The client must be its own.
func Serve(client *http.Client) []rpc.Handler {
	// On a connection that has been used before, a client sends some requests again by itself, and reports only the last try.
	once := *client
	transport := client.Transport.(*http.Transport).Clone()
	transport.DisableKeepAlives, once.Transport = true, transport
	return []rpc.Handler{Send.Handle(func(ctx context.Context, c Call) (Answer, error) {
		e := &exchange{Call: c, client: &once, room: maxReply}
		if c.Request.Method == http.MethodGet {
			e.client = client
		}
		return e.run(ctx)
	})}
}

// exchange is one call in progress.
type exchange struct {
	Call
	client *http.Client
	room   int64 // for further replies
}

func (e *exchange) run(ctx context.Context) (Answer, error) {
	a, tree, err := e.send(ctx)
	if err == nil && e.Reply.Pages != nil && a.OK() && !a.Failed && !a.Unread {
		tree, a.Truncated, err = e.follow(ctx, tree)
	}
	if err != nil {
		return a, err
	}
	var hide redact.Scrubber
	for _, secret := range e.Secrets {
		hide.Add(secret, "[secret]")
	}
	tree = hide.Value(tree)
	if ids := service.At(tree, e.Reply.ID); len(ids) == 1 && isID().MatchString(service.Text(ids[0])) {
		a.ID = service.Text(ids[0])
	}
	inMajorUnits(tree, e.Reply.Minor)
	if e.Reply.Keep != nil {
		tree = service.Keep(tree, e.Reply.Keep)
	}
	a.Data, err = json.Marshal(tree)
	return a, err
}

// send makes the request once. Its error holds no URL, since that has the call's arguments.
func (e *exchange) send(ctx context.Context) (a Answer, tree any, err error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	r := e.Request
	req, err := http.NewRequestWithContext(ctx, r.Method, e.URL+r.Path, strings.NewReader(r.Body))
	if err != nil {
		return a, nil, ErrNotSent
	}
	req.URL.RawQuery = r.Query.Encode()
	req.Header = http.Header{"Accept": {"application/json"}, "User-Agent": {"countersign"}}
	for name, value := range r.Header {
		req.Header.Set(name, value)
	}
	res, err := e.client.Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if err != nil && !connected.Load() {
		return a, nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	if err != nil {
		return a, nil, errors.New("the connection ended with no reply") // The cause may quote the server.
	}
	defer res.Body.Close()

	a.Status = res.StatusCode
	tree, a.Unread = e.decode(egress.WholeBody(res))
	a.Deferred = e.Reply.Deferred != nil && holdsAll(tree, e.Reply.Deferred)
	a.Failed = a.OK() && !holdsAll(tree, e.Reply.Success)
	return a, tree, nil
}

func (e *exchange) decode(body io.Reader) (tree any, unread bool) {
	text, err := io.ReadAll(io.LimitReader(body, e.room+1))
	e.room -= int64(len(text))
	if err != nil || e.room < 0 {
		return nil, true
	}
	if len(text) == 0 {
		return nil, false
	}
	if _, deep := strictjson.Prune(text, strictjson.MaxDepth); deep {
		return nil, true
	}
	tree, err = redact.Tree(json.RawMessage(text))
	return tree, err != nil
}
