package monitor

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"countersign/internal/host/account"
	"countersign/internal/monitor/identity"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
)

const (
	messageWithin = 5 * time.Second
	// stopWithin is how long running effects get to finish when the broker is asked to stop.
	stopWithin = 20 * time.Second
)

// Serve answers on the sockets, and sweeps the ledger, until ctx ends. It then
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
	loops.Go(func() { b.ledger.KeepPublished(ctx) })
	b.keepSweeping(ctx)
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

// usage returns the slots of a peer. It uses the policy that is loaded, so that accepting a connection never waits for the ledger.
func (s *server) usage(socket string, peer request.Peer) *usage {
	key := shareOf(s.identityOf(s.active.Load(), socket, peer, ""), socket)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shares[key] == nil && key.peer == identity.Strangers {
		s.shares[key] = newUsage(maxStrangers)
	} else if s.shares[key] == nil {
		s.shares[key] = newUsage(maxConnections)
	}
	return s.shares[key]
}

// KernelPeer returns the account that the kernel recorded for a connection.
func KernelPeer(conn *net.UnixConn) (request.Peer, error) {
	uid, err := account.Peer(conn)
	return request.Peer{UID: uid}, err
}

func (s *server) accept(ctx context.Context, socket string, listener *net.UnixListener) {
	for ctx.Err() == nil {
		conn, err := listener.AcceptUnix()
		if err != nil {
			pauseAfter(ctx, err)
			continue
		}
		peer, err := s.PeerOf(conn)
		if err != nil {
			_ = conn.Close()
			continue
		}
		if c := s.seat(conn, socket, peer); c != nil {
			s.connections.Go(func() { s.serveConnection(ctx, c) })
		}
	}
}

// connection is one that holds a slot of its peer's.
type connection struct {
	*net.UnixConn
	in     *bufio.Reader
	socket string
	peer   request.Peer
	usage  *usage
}

// seat gives a connection a slot. If its peer has none left, it refuses and closes the connection, and returns nil.
func (s *server) seat(conn *net.UnixConn, socket string, peer request.Peer) *connection {
	u := s.usage(socket, peer)
	select {
	case u.open <- struct{}{}:
		return &connection{conn, bufio.NewReader(conn), socket, peer, u}
	default:
		_, _ = reply(conn, nil, wire.Errorf(reasons.Busy, "this account has too many connections open, so nothing was done; try again"))
		_ = conn.Close()
		return nil
	}
}

// serveConnection answers a connection's messages in turn, until one is malformed, late or refused.
func (s *server) serveConnection(ctx context.Context, conn *connection) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.CloseRead() })()
	var answer any
	for more := true; more && ctx.Err() == nil; {
		answer, more = s.answerOne(ctx, conn)
		switch a := answer.(type) {
		case attached:
			if more {
				s.serveSandbox(ctx, conn.UnixConn, a)
			}
			more = false
		case entered:
			more = false
		}
	}
	<-conn.usage.open

	// A remote caller has its own slots and rates, and one message for each time that its token is verified.
	if e, ok := answer.(entered); ok {
		if own := s.seat(conn.UnixConn, e.socket(), e.peer); own != nil {
			s.answerOne(ctx, own)
			<-own.usage.open
		}
	}
}

func (s *server) answerOne(ctx context.Context, conn *connection) (answer any, more bool) {
	c := &message{socket: conn.socket, from: identity.Identity{Peer: conn.peer}, slots: &slots{usage: conn.usage}}
	s.setPolicy(c, s.active.Load())
	defer c.slots.release()
	line, err := s.readLine(conn.UnixConn, conn.in, c)
	if len(line) == 0 && err == nil {
		return nil, false
	}
	if err == nil {
		err = recoverPanic(func() (err error) {
			answer, err = s.handle(ctx, c, line)
			return err
		})
	}
	sent, unsent := reply(conn.UnixConn, answer, err)
	s.allowances.chargeBytes(c.from, c.socket, len(line)+sent)
	return answer, err == nil && unsent == nil
}

// readLine returns what it has read of a message, and an error to send if that is not whole. It returns neither if the client has gone.
func (s *server) readLine(conn *net.UnixConn, in *bufio.Reader, c *message) (line []byte, err error) {
	_ = conn.SetReadDeadline(time.Now().Add(messageWithin))
	for {
		part, err := in.ReadSlice('\n')
		line = append(line, part...)
		switch {
		case len(line) > wire.MaxMessage:
			return line, wire.Errorf(reasons.Invalid, "the message is over the limit of 8 MiB")
		case err == nil, len(line) == 0:
			return line, nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return line, wire.Errorf(reasons.Invalid, "the message is incomplete: send one line of JSON, with its line feed, within 5 seconds")
		}
		if len(line) <= smallMessage || c.slots.holds(c.slots.largeMessages) {
			continue
		}
		if err := c.slots.take(c.slots.largeMessages); err != nil {
			return nil, err
		}
		if err := s.allowances.spendOperations(c.from, c.socket, 0); err != nil {
			return nil, err
		}
		_ = conn.SetReadDeadline(time.Now().Add(messageWithin))
	}
}

// reply sends an answer or an error, and returns the length of its line.
func reply(conn *net.UnixConn, answer any, err error) (size int, unsent error) {
	envelope := wire.Envelope{Reply: answer}
	if err != nil {
		problem, ok := errors.AsType[*wire.Error](err)
		if !ok {
			slog.Error("an operation failed", "error", err)
			problem = wire.Errorf(reasons.Error, "the broker could not do that; its own log says why")
		}
		envelope = wire.Envelope{Error: problem}
	}
	line, err := json.Marshal(envelope)
	if err != nil {
		return 0, err
	}
	_ = conn.SetWriteDeadline(time.Now().Add(messageWithin))
	_, err = conn.Write(append(line, '\n'))
	return len(line), err
}
