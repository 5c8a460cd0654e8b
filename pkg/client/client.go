// Package client is the agent's side of the broker's socket: it proposes
// actions and follows them. It holds no credential and decides nothing.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
)

// The pauses between attempts to reach a broker that is away.
const (
	firstPause = 20 * time.Millisecond
	lastPause  = 500 * time.Millisecond
)

// Client talks to one broker, as the account that the process runs under. It is
// safe for concurrent use. Every error that it returns is an *Error.
type Client struct {
	transport Transport
	run       string
}

// Transport carries one message to a broker, and decodes the answer into reply. Every error that it returns is an *Error.
type Transport interface {
	Call(ctx context.Context, m Message, reply any) error
}

// socket is the Transport to a broker on this host, by its public directory.
type socket string

func (dir socket) Call(ctx context.Context, m Message, reply any) error {
	return wire.Call(ctx, string(dir), wire.AgentSocket, m, reply)
}

// Over returns a client that uses a transport, such as that of package remote.
func Over(t Transport) *Client { return &Client{t, os.Getenv("COUNTERSIGN_RUN")} }

// New returns a client for the broker whose public directory is dir. An empty
// dir means $COUNTERSIGN_DIR, or else /run/countersign.
func New(dir string) *Client {
	if dir == "" {
		dir = wire.Dir()
	}
	return Over(socket(dir))
}

// InRun returns a client that works in the run with this token, in place of $COUNTERSIGN_RUN.
func (c *Client) InRun(token string) *Client { return &Client{c.transport, token} }

// Submit proposes a call. The same key, which may be empty, always returns the
// same request. After an error whose Reason is "reply_lost" the broker may have acted.
func (c *Client) Submit(ctx context.Context, call action.Call, key string) (Answer, error) {
	return send[Answer](ctx, c, Message{Op: "submit", Action: call.Action, Args: call.Args, Key: key})
}

// SubmitWithin is Submit, except that a request which is still running after that long is returned as it is.
func (c *Client) SubmitWithin(ctx context.Context, call action.Call, key string, within time.Duration) (Answer, error) {
	return send[Answer](ctx, c, Message{Op: "submit", Action: call.Action, Args: call.Args, Key: key, WaitMS: max(within.Milliseconds(), 1)})
}

// Cancel withdraws one of the caller's pending requests.
func (c *Client) Cancel(ctx context.Context, id string) (Answer, error) {
	return send[Answer](ctx, c, Message{Op: "cancel", ID: id})
}

// Status returns the state of one of the caller's requests.
func (c *Client) Status(ctx context.Context, id string) (Answer, error) {
	return read[Answer](ctx, c, Message{Op: "status", ID: id})
}

// Receipt returns the signed receipt of one of the caller's finished requests, which audit.VerifyReceipt checks.
func (c *Client) Receipt(ctx context.Context, id string) (json.RawMessage, error) {
	return read[json.RawMessage](ctx, c, Message{Op: "receipt", ID: id})
}

// List returns the caller's newest requests.
func (c *Client) List(ctx context.Context) (Requests, error) {
	return read[Requests](ctx, c, Message{Op: "list"})
}

// Grants returns what the caller may ask for.
func (c *Client) Grants(ctx context.Context) (Grants, error) {
	return read[Grants](ctx, c, Message{Op: "grants"})
}

// Tools returns the plugins' tools that the caller may ask for. If they are still those of the revision given, the reply holds only that.
func (c *Client) Tools(ctx context.Context, revision string) (Tools, error) {
	return read[Tools](ctx, c, Message{Op: "tools", ID: revision})
}

// Wait returns as soon as a request is no longer pending or running. It redials
// a broker that is away, and backs off for as long as a rate limit says. When ctx ends it
// returns the last answer that it had, with no error, or an error if it never had one.
func (c *Client) Wait(ctx context.Context, id string) (Answer, error) {
	var last Answer
	// Ask for the status first, to have an answer in hand if ctx ends during the wait.
	m := Message{Op: "status", ID: id}
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		asked := time.Now()
		a, err := read[Answer](ctx, c, m)
		switch {
		case err != nil && !passing(err, last.Status != ""):
			return last, err
		case err == nil && a.Status != Pending && a.Status != Running:
			return a, nil
		case err == nil:
			last = a
			if m.Op == "status" {
				m.Op, m.WaitMS = "wait", time.Minute.Milliseconds()
				continue
			}
		}
		if time.Since(asked) > lastPause {
			pause = firstPause
		}
		select {
		// guard "client: wait backs off under a rate limit"
		case <-time.After(max(pause, retryIn(err))):
		case <-ctx.Done():
			if last.Status == "" {
				return last, err
			}
			return last, nil
		}
	}
}

// retryIn returns how long err tells its caller to wait before a retry.
func retryIn(err error) time.Duration {
	e, ok := errors.AsType[*Error](err)
	if !ok || e.RetryAt.IsZero() {
		return 0
	}
	return time.Until(e.RetryAt)
}

// passing reports whether err is worth a retry. Once the request is known to exist,
// every fault is, such as a broker that is stopping. A refusal is not.
func passing(err error, exists bool) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && (e.Reason == string(reasons.BrokerDown) || e.Reason == string(reasons.NoReply) || e.Reason == string(reasons.RateLimited) ||
		exists && e.Status == wire.Broken && e.Reason != string(reasons.Invalid))
}

func send[T any](ctx context.Context, c *Client, m Message) (T, error) {
	m.Run = c.run
	var reply T
	err := c.transport.Call(ctx, m, &reply)
	return reply, err
}

// read is send for operations that change nothing, where a lost reply leaves no outcome in doubt.
func read[T any](ctx context.Context, c *Client, m Message) (T, error) {
	reply, err := send[T](ctx, c, m)
	if wire.Has(err, reasons.ReplyLost) {
		err = wire.Errorf(reasons.NoReply, "the broker did not answer; nothing was changed, so try again")
	}
	return reply, err
}
