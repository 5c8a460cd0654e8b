// Package proxy is the only network of one sandbox. It runs in an egress worker of that sandbox's own.
//
// It ends TLS, and describes each request to the broker with [Ask]. If the broker claims the request, it calls
// [Send] with a permit, and that call lasts as long as the exchange does. So whatever cancels an effect cuts a stream.
//
//	proxy.go      the calls, and the table of requests that wait for a permit
//	accept.go     connections, CONNECT and TLS
//	describe.go   what the broker is told of a request
//	exchange.go   asking, and refusing
//	forward.go    sending a request, and streaming its reply
//	relay.go      tunnels and WebSockets
package proxy

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/egress"
	"countersign/internal/worker/proxy/authority"
	"countersign/internal/worker/rpc"
	"countersign/pkg/client"
)

// The calls that the proxy makes.
var (
	// Ask returns when a request is refused, has waited long enough for a person, or has been sent.
	Ask = rpc.Method[Question, Reply]{Name: "ask"}
	// Tunnels asks whether an origin is to be tunnelled. It decides nothing.
	Tunnels = rpc.Method[string, bool]{Name: "tunnels"}
)

// The calls that the proxy answers.
var (
	// Send sends a request that has been claimed, and returns when its reply has ended.
	Send = rpc.Method[Order, Ending]{Name: "send"}
	// Serve takes connections until Drain, and returns when the last has closed.
	Serve = rpc.Method[struct{}, struct{}]{Name: "serve"}
	// Drain leaves new connections to another worker.
	Drain = rpc.Method[struct{}, struct{}]{Name: "drain"}
)

// MaxConnections is how many a sandbox may have open. A further one waits.
const MaxConnections = 256

// Question is one request.
type Question struct {
	Number uint64 // by which the broker's Order names it
	egress.Proxied
	Wait time.Duration `json:",omitempty"` // for a person: what the earlier Reply gave
}

// Reply is the broker's answer, or else its wish to be asked again with the whole request.
type Reply struct {
	client.Answer
	ReadWhole *Reading `json:",omitempty"`
}

// Reading has the limits on a request that is read whole.
type Reading struct {
	MaxRequest int64
	Wait       time.Duration
}

// Order is the permit for a Question.
type Order struct {
	Number uint64
	egress.Permit
}

// Ending is how an exchange ended. With neither a status nor a refusal, the outcome is unknown.
type Ending struct {
	Status  int             // of the server's reply; a tunnel that was opened has 200
	Cut     bool            // the reply did not reach the client whole
	Refusal *effect.Refusal `json:",omitempty"`
}

// proxy is the state of one worker.
type proxy struct {
	network   egress.Effect
	authority *authority.Authority
	broker    *rpc.Line
	upstreams upstreams
	memory    memory

	mu      sync.Mutex
	last    uint64
	waiting map[uint64]*exchange
}

// Handlers returns what a proxy's worker answers. It inherits the sandbox's listening socket, and a line to the broker.
func Handlers(network egress.Effect, authorityPEM string, socket, line *os.File) ([]rpc.Handler, error) {
	a, err := authority.Parse(authorityPEM)
	if err != nil {
		return nil, err
	}
	listener, err := net.FileListener(socket)
	if err != nil {
		return nil, errors.New("the sandbox has not given it a listening socket")
	}
	broker, err := rpc.OpenLine(line)
	if err != nil {
		return nil, err
	}
	p := &proxy{network: network, authority: a, broker: broker, waiting: map[uint64]*exchange{}}
	s := newServer(p, listener)
	var none struct{}
	return []rpc.Handler{
		Send.Handle(p.send),
		Serve.Handle(func(ctx context.Context, _ struct{}) (struct{}, error) { return none, s.serve(ctx) }),
		Drain.Handle(func(context.Context, struct{}) (struct{}, error) { return none, listener.Close() }),
	}, nil
}

// list gives an exchange a number, under which it can be sent its order until forget is called.
func (p *proxy) list(x *exchange) (number uint64, forget func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.last++
	number = p.last
	p.waiting[number] = x
	return number, func() { p.take(number) }
}

func (p *proxy) take(number uint64) *exchange {
	p.mu.Lock()
	defer p.mu.Unlock()
	x := p.waiting[number]
	delete(p.waiting, number)
	return x
}

// send hands an order to the goroutine that holds the client's connection.
func (p *proxy) send(ctx context.Context, o Order) (Ending, error) {
	gone := Ending{Refusal: &effect.Refusal{Reason: reasons.Interrupted, Message: "the client had gone, and nothing was sent"}}
	x := p.take(o.Number)
	if x == nil {
		return gone, nil
	}
	ended := make(chan Ending, 1)
	select {
	case x.orders <- order{ctx, o.Permit, ended}:
		return <-ended, nil
	case <-x.done:
		return gone, nil
	}
}
