package proxy

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/internal/worker/egress"
	"countersign/pkg/client"
)

// exchange is one request and its reply.
type exchange struct {
	*proxy
	Question
	writer  http.ResponseWriter
	request *http.Request

	header     http.Header // as it is sent, but with placeholders
	body       io.Reader
	length     int64 // of the body, or -1
	headerSize int64 // what counts towards max_request beside the body
	held       int64 // bytes of the body that are in memory

	orders chan order
	done   chan struct{}
}

// order is a permit, for as long as the broker's call lasts.
type order struct {
	ctx context.Context
	egress.Permit
	ended chan<- Ending
}

func (p *proxy) newExchange(w http.ResponseWriter, r *http.Request, target string) *exchange {
	x := &exchange{proxy: p, writer: w, request: r, body: r.Body, length: r.ContentLength, orders: make(chan order), done: make(chan struct{})}
	x.describe(target)
	return x
}

var noBroker = client.Answer{
	Status: client.Failed, Reason: string(reasons.BrokerDown), Message: "the broker gave no decision, so nothing was sent; try again, or have an administrator run 'countersign-broker health'",
}

// run asks the broker, and then sends the request or says why not.
func (x *exchange) run() {
	defer close(x.done)
	defer func() { x.memory.used.Add(-x.held) }()
	var forget func()
	x.Number, forget = x.list(x)
	defer forget()

	// A client that leaves withdraws its question only until that has an order. A call that is not canceled keeps its socket.
	asking, withdraw := context.WithCancel(context.Background())
	ordered := context.AfterFunc(x.request.Context(), withdraw)
	for {
		replies := make(chan Reply, 1)
		go func(q Question) {
			reply, err := Ask.Call(asking, x.broker, q)
			if err != nil {
				reply.Answer = noBroker
			}
			replies <- reply
		}(x.Question)

		select {
		case o := <-x.orders:
			ordered()
			x.carryOut(o)
			return
		case reply := <-replies:
			if reply.ReadWhole == nil {
				x.refuse(reply.Answer)
				return
			}
			x.Wait = reply.ReadWhole.Wait
			if err := x.readWhole(reply.ReadWhole.MaxRequest); err != nil {
				panic(http.ErrAbortHandler)
			}
		}
	}
}

// carryOut sends the request, and tells the broker how that ended.
func (x *exchange) carryOut(o order) {
	var end Ending
	defer func() { o.ended <- end }()

	deadline := time.Now().Add(o.Timeout)
	// guard "proxy: a stream ends with its grant"
	if !o.NotAfter.IsZero() && o.NotAfter.Before(deadline) {
		deadline = o.NotAfter
	}
	ctx, cancel := context.WithDeadline(o.ctx, deadline)
	defer cancel()
	if x.Method == http.MethodConnect {
		end = x.tunnel(ctx, o.Permit)
	} else {
		end = x.forward(ctx, o.Permit)
	}
	if end.Cut {
		panic(http.ErrAbortHandler) // The client must not take a part for the whole.
	}
}

// fail answers for an exchange that was claimed, and has no reply to pass on.
func (x *exchange) fail(permit egress.Permit, end Ending) Ending {
	a := client.Answer{
		ID: permit.Request, Status: client.Unknown, Reason: string(reasons.OutcomeUnknown),
		Message: "the request may have reached the server, but no reply came back; find out whether it did before you repeat it",
	}
	if end.Refusal != nil {
		a.Status, a.Reason, a.Message = client.Failed, string(end.Refusal.Reason), end.Refusal.Message
	}
	x.refuse(a)
	return end
}

func statusOf(a client.Answer) int {
	switch reason := reasons.Reason(a.Reason); {
	case reason == reasons.RateLimited || reason == reasons.Busy || reason == reasons.TooMuchWork:
		return http.StatusTooManyRequests
	case a.Status == client.Denied || a.Status == client.Pending || reason == reasons.AddressDenied:
		return http.StatusForbidden
	}
	return http.StatusBadGateway
}

// drainWithin is how long the rest of a refused request is read for. Many clients read no reply until they have sent all.
const drainWithin = 5 * time.Second

// refuse answers in the server's place.
func (x *exchange) refuse(a client.Answer) {
	w, status := x.writer, statusOf(a)
	if x.request.Header.Get("Expect") == "" || x.Push != nil {
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Now().Add(drainWithin))
		_, _ = io.Copy(io.Discard, x.request.Body)
		_ = control.SetReadDeadline(time.Time{})
	}
	text := display.Line(fmt.Sprintf("Countersign: request %s is %s (%s): %s", cmp.Or(a.ID, "-"), a.Status, a.Reason, a.Message))
	header := w.Header()
	header.Set("Countersign-Request", a.ID)
	header.Set("Countersign-Reason", a.Reason)
	header.Set("Cache-Control", "no-store")
	if a.Status == client.Pending || status == http.StatusTooManyRequests {
		header.Set("Retry-After", "5")
	}

	// Git shows no body of a failed push, so it is told in its own protocol.
	if x.Push != nil && status == http.StatusForbidden && strings.HasPrefix(x.request.UserAgent(), "git/") {
		if report := x.Push.Rejection("403 " + text); report != nil {
			header.Set("Content-Type", "application/x-git-receive-pack-result")
			_, _ = w.Write(report)
			return
		}
	}
	// With a length the client has it whole, even if the connection is then cut.
	header.Set("Content-Length", strconv.Itoa(len(text)+1))
	header.Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = fmt.Fprintln(w, text)
}
