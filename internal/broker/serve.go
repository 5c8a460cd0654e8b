package broker

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"countersign/internal/account"
	"countersign/internal/wire"
	"countersign/pkg/policy"
)

// The limits on a socket. Each account has its own share, and unknown accounts have one between them.
const (
	maxConnections = 256
	maxStrangers   = 32
	smallMessage   = 64 << 10 // a longer one takes one of the account's maxLarge turns
	maxLarge       = 2
	messageWithin  = 5 * time.Second
	// stopWithin is how long running effects get to finish when the broker is asked to stop.
	stopWithin = 20 * time.Second
)

// Serve answers on the sockets, and tends the ledger, until ctx ends. It then
// takes nothing new, and waits a while for what is running.
func (b *Broker) Serve(ctx context.Context, sockets map[string]*net.UnixListener) {
	s := &server{Broker: b, shares: map[share]*usage{}}
	if b.ledger.Fleet() { // These go on until running work has finished.
		go b.beat(b.work.ctx)
		go b.cutOff(b.work.ctx)
	}
	var loops sync.WaitGroup
	for name, listener := range sockets {
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		loops.Go(func() { s.accept(ctx, name, listener) })
	}
	b.tend(ctx)
	loops.Wait()
	defer time.AfterFunc(stopWithin, b.work.abort).Stop()
	s.connections.Wait()
	b.work.all.Wait()
	b.work.abort()
}

type server struct {
	*Broker
	connections sync.WaitGroup

	mu     sync.Mutex
	shares map[share]*usage
}

// usage counts a share's connections and large messages, as buffered channels.
type usage struct{ open, large chan struct{} }

func (s *server) usage(socket string, uid uint32) *usage {
	key := s.active.Load().share(socket, uid)
	if key.uid == policy.NoAccount && s.Refresh() == nil { // The policy may have named it a moment ago.
		key = s.active.Load().share(socket, uid)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shares[key] == nil {
		s.shares[key] = &usage{make(chan struct{}, maxConnections), make(chan struct{}, maxLarge)}
		if key.uid == policy.NoAccount {
			s.shares[key].open = make(chan struct{}, maxStrangers)
		}
	}
	return s.shares[key]
}

func (s *server) accept(ctx context.Context, socket string, listener *net.UnixListener) {
	for ctx.Err() == nil {
		conn, err := listener.AcceptUnix()
		if err != nil {
			rest(ctx, err)
			continue
		}
		uid, err := account.Peer(conn)
		if err != nil {
			_ = conn.Close()
			continue
		}
		u := s.usage(socket, uid)
		select {
		case u.open <- struct{}{}:
			s.connections.Go(func() {
				defer func() { <-u.open }()
				defer conn.Close()
				s.converse(ctx, conn, socket, uid, u)
			})
		default:
			reply(conn, nil, wire.Errorf("busy", "this account has too many connections open, so nothing was done; try again"))
			_ = conn.Close()
		}
	}
}

// converse answers a connection's messages in turn, until one is malformed or late.
func (s *server) converse(ctx context.Context, conn *net.UnixConn, socket string, uid uint32, u *usage) {
	defer context.AfterFunc(ctx, func() { _ = conn.CloseRead() })()
	in := bufio.NewReader(conn)
	for more := true; more && ctx.Err() == nil; {
		line, release, err := readLine(conn, in, u)
		var answer any
		if line != nil {
			answer, err = s.handle(ctx, socket, uid, line)
		}
		more = (answer != nil || err != nil) && reply(conn, answer, err) && err == nil
		release()
	}
}

// readLine returns a message, or an error to send, or neither if the client has gone.
func readLine(conn *net.UnixConn, in *bufio.Reader, u *usage) (line []byte, release func(), err error) {
	_ = conn.SetReadDeadline(time.Now().Add(messageWithin))
	release = func() {}
	for large := false; ; {
		part, err := in.ReadSlice('\n')
		line = append(line, part...)
		switch {
		case len(line) > wire.MaxMessage:
			return nil, release, wire.Errorf(wire.Invalid, "the message is over the limit of 8 MiB")
		case err == nil:
			return line, release, nil
		case len(line) == 0:
			return nil, release, nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, release, wire.Errorf(wire.Invalid, "the message is incomplete: send one line of JSON, with its line feed, within 5 seconds")
		}
		if len(line) > smallMessage && !large {
			select {
			case u.large <- struct{}{}:
				large, release = true, func() { <-u.large }
				_ = conn.SetReadDeadline(time.Now().Add(messageWithin))
			case <-time.After(messageWithin):
				return nil, release, wire.Errorf("busy", "this account has too many large messages in hand, so nothing was done; try again")
			}
		}
	}
}

func reply(conn *net.UnixConn, answer any, err error) (sent bool) {
	envelope := wire.Envelope{Reply: answer}
	if err != nil {
		problem, ok := errors.AsType[*wire.Error](err)
		if !ok {
			slog.Error("an operation failed", "error", err)
			problem = wire.Errorf("error", "the broker could not do that; its own log says why")
		}
		envelope = wire.Envelope{Error: problem}
	}
	_ = conn.SetWriteDeadline(time.Now().Add(messageWithin))
	return json.NewEncoder(conn).Encode(envelope) == nil
}
