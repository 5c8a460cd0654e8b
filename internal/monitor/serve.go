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
		u := s.usage(socket, peer)
		select {
		case u.open <- struct{}{}:
			s.connections.Go(func() {
				defer func() { <-u.open }()
				defer conn.Close()
				s.serveConnection(ctx, conn, socket, peer, u)
			})
		default:
			_, _ = reply(conn, nil, wire.Errorf(reasons.Busy, "this account has too many connections open, so nothing was done; try again"))
			_ = conn.Close()
		}
	}
}

// serveConnection answers a connection's messages in turn, until one is malformed, late or refused.
func (s *server) serveConnection(ctx context.Context, conn *net.UnixConn, socket string, peer request.Peer, u *usage) {
	defer context.AfterFunc(ctx, func() { _ = conn.CloseRead() })()
	in := bufio.NewReader(conn)
	for more := true; more && ctx.Err() == nil; {
		c := &message{socket: socket, from: identity.Identity{Peer: peer}, slots: &slots{usage: u}}
		s.setPolicy(c, s.active.Load())
		more = s.answerOne(ctx, conn, in, c)
	}
}

func (s *server) answerOne(ctx context.Context, conn *net.UnixConn, in *bufio.Reader, c *message) (more bool) {
	defer c.slots.release()
	line, err := s.readLine(conn, in, c)
	if len(line) == 0 && err == nil {
		return false
	}
	var answer any
	if err == nil {
		err = recoverPanic(func() (err error) {
			answer, err = s.handle(ctx, c, line)
			return err
		})
	}
	sent, unsent := reply(conn, answer, err)
	s.allowances.chargeBytes(c.from, c.socket, len(line)+sent)
	if a, ok := answer.(attached); ok && unsent == nil {
		c.slots.release()
		s.serveSandbox(ctx, conn, a)
		return false
	}
	return err == nil && unsent == nil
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
