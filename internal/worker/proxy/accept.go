package proxy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"countersign/internal/text/origin"
	"countersign/internal/worker/egress"
)

const (
	headerWithin = 30 * time.Second
	idleFor      = 2 * time.Minute
)

// server takes a sandbox's connections. One that CONNECT has opened is then served again, as a connection to that origin.
type server struct {
	*proxy
	listener net.Listener
	http     *http.Server
	ready    chan net.Conn
	slots    chan struct{}
	open     sync.WaitGroup
}

type targetKey struct{}

func newServer(p *proxy, listener net.Listener) *server {
	s := &server{proxy: p, listener: listener, ready: make(chan net.Conn), slots: make(chan struct{}, MaxConnections)}
	s.http = &http.Server{
		Handler: s, ReadHeaderTimeout: headerWithin, IdleTimeout: idleFor, MaxHeaderBytes: egress.MaxHeaders, DisableGeneralOptionsHandler: true,
		ErrorLog: log.New(io.Discard, "", 0), // It would quote the client.
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if c, ok := conn.(opened); ok {
				return context.WithValue(ctx, targetKey{}, c.origin)
			}
			return ctx
		},
	}
	return s
}

// serve returns when the listener has been closed and so has every connection, or when ctx ends.
func (s *server) serve(ctx context.Context) error {
	go func() { _ = s.http.Serve(queue{s}) }() // It ends with the process.
	closed := make(chan error, 1)
	go func() {
		err := s.accept()
		s.http.SetKeepAlivesEnabled(false)
		s.open.Wait()
		closed <- err
	}()
	select {
	case err := <-closed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *server) accept() error {
	for {
		// guard "proxy: connections are bounded"
		s.slots <- struct{}{}
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil {
			return err
		}
		s.open.Add(1)
		s.ready <- counted{conn, sync.OnceFunc(func() {
			<-s.slots
			s.open.Done()
		})}
	}
}

// queue is the listener from which net/http takes connections.
type queue struct{ *server }

func (q queue) Accept() (net.Conn, error) { return <-q.ready, nil }
func (q queue) Addr() net.Addr            { return q.listener.Addr() }
func (queue) Close() error                { return nil }

// counted is a connection that holds a slot.
type counted struct {
	net.Conn
	release func()
}

func (c counted) Close() error {
	c.release()
	return c.Conn.Close()
}

func (c counted) CloseWrite() error { return closeWrite(c.Conn) }

// buffered is a connection of which some has been read ahead.
type buffered struct {
	net.Conn
	in *bufio.Reader
}

func (c buffered) Read(p []byte) (int, error) { return c.in.Read(p) }
func (c buffered) CloseWrite() error          { return closeWrite(c.Conn) }

// opened is a connection whose requests all go to one origin, whatever they say.
type opened struct {
	net.Conn
	origin string
}

func (c opened) CloseWrite() error { return closeWrite(c.Conn) }

func closeWrite(conn any) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

func hijack(w http.ResponseWriter) (buffered, error) {
	conn, pending, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return buffered{}, err
	}
	ahead, _ := pending.Peek(pending.Reader.Buffered()) // It is there.
	_ = conn.SetDeadline(time.Time{})
	return buffered{conn, bufio.NewReader(io.MultiReader(bytes.NewReader(ahead), conn))}, nil
}

const established = "HTTP/1.1 200 Connection established\r\n\r\n"

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	target, inside := r.Context().Value(targetKey{}).(string)
	if r.Method != http.MethodConnect || inside {
		s.newExchange(w, r, target).run()
		return
	}
	to, err := origin.Parse("https://" + r.Host + "/")
	if err != nil {
		s.newExchange(w, r, "").run() // It is refused, with a record.
		return
	}
	tunnel, _ := Tunnels.Call(r.Context(), s.broker, to.Origin()) // With no answer it is opened, and its requests get none.
	if tunnel {
		s.newExchange(w, r, "").run()
		return
	}
	if conn, err := hijack(w); err == nil {
		s.intercept(conn, to)
	}
}

// intercept answers a CONNECT in the origin's place. Nothing has been decided yet, so no name is looked up and nothing is dialled.
func (s *server) intercept(conn buffered, to origin.URL) {
	const handshakeRecord = 0x16
	_ = conn.SetDeadline(time.Now().Add(headerWithin))
	_, _ = io.WriteString(conn, established) // If that fails, so does the read.
	first, err := conn.in.Peek(1)
	var inner net.Conn = conn
	switch {
	case err != nil:
	case first[0] == handshakeRecord:
		secure := tls.Server(conn, &tls.Config{
			MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.authority.Certificate(to.Host) },
		})
		inner, err = secure, secure.Handshake()
	default: // Node sends plain HTTP this way too.
		to.Scheme = "http"
	}
	if err != nil {
		_ = conn.Close()
		return
	}
	_ = conn.SetDeadline(time.Time{})
	s.ready <- opened{inner, to.Origin()}
}
