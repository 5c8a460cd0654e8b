// Package network gives sandboxes the proxy. It keeps a worker serving each one's socket, and
// takes the requests that the worker describes through the door as calls of net.connect.
package network

import (
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"countersign/internal/host/secret"
	"countersign/internal/host/supervisor"
	"countersign/internal/monitor"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker"
	"countersign/internal/worker/proxy"
	"countersign/internal/worker/rpc"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

const (
	// A subject has at most so many sandboxes with the proxy, and requests at the door or in progress.
	maxSandboxes = 32
	maxRequests  = 512

	socketWithin = 5 * time.Second
	checkEvery   = 2 * time.Second // whether the resolver's files have been replaced
	restartPause = 250 * time.Millisecond
	// A subject has workers started at this rate a second, whether for new sandboxes or because they die.
	startRate, startBurst = 5, 2 * maxSandboxes
)

// Door is the broker, as the proxy needs it.
type Door interface {
	Carry(context.Context, monitor.Carrier, monitor.Carried) (client.Answer, error)
	Policy() *policy.Policy
}

// Host is the proxy's side in the broker's process. It implements monitor.Proxy.
type Host struct {
	Door    Door // must be set before anything is served
	Workers *supervisor.Supervisor
	Roots   []byte // in PEM, to trust beside the system's
	Secrets secret.Cache

	sandboxes, requests counts
	starts              sync.Map // a *rate.Limiter for each subject
}

// counts holds a number for each subject.
type counts struct{ bySubject sync.Map }

// take adds one until release is called, unless that would pass the limit.
func (c *counts) take(subject string, limit int64) (release func(), ok bool) {
	stored, _ := c.bySubject.LoadOrStore(subject, new(atomic.Int64))
	count := stored.(*atomic.Int64)
	release = func() { count.Add(-1) }
	now := count.Add(1)
	if now > limit {
		release()
		return nil, false
	}
	return release, true
}

// Sandbox is one sandbox that has the proxy.
type Sandbox struct {
	Subject   string
	Socket    *os.File // listens inside it
	Authority string

	// Carrier returns on whose behalf it acts now, and a context that ends when that does. It returns nil if it acts for nobody.
	Carrier func() (*monitor.Carrier, context.Context)
	Held    func(client.Answer) // may be nil
}

// Attach implements monitor.Proxy.
func (h *Host) Attach(ctx context.Context, conn *net.UnixConn, by monitor.Carrier, authority string, held func(client.Answer)) error {
	_ = conn.SetReadDeadline(time.Now().Add(socketWithin))
	socket, err := wire.ReceiveFile(conn)
	if err != nil {
		return wire.Errorf(reasons.Invalid, "attach must be followed by the sandbox's listening socket")
	}
	defer socket.Close()
	if !listens(socket) {
		return wire.Errorf(reasons.Invalid, "the socket that follows attach must be listening")
	}
	_ = conn.SetReadDeadline(time.Time{})

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = io.CopyN(io.Discard, conn, 1) // Nothing follows but the end.
		cancel()
	}()
	carrier := func() (*monitor.Carrier, context.Context) { return &by, ctx }
	return h.Serve(ctx, Sandbox{Subject: by.Subject, Socket: socket, Authority: authority, Carrier: carrier, Held: held})
}

func listens(socket *os.File) (listening bool) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) { // If that fails, it does not.
		n, _ := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_ACCEPTCONN)
		listening = n == 1
	})
	return listening
}

// ServeFor is the proxy of a program that the broker has started for a caller, until ctx ends.
func (h *Host) ServeFor(ctx context.Context, who policy.Caller, socket *os.File, authority string) {
	carrier := func() (*monitor.Carrier, context.Context) { return &monitor.Carrier{Caller: who}, ctx }
	if err := h.Serve(ctx, Sandbox{Subject: who.Subject, Socket: socket, Authority: authority, Carrier: carrier}); err != nil {
		slog.Warn("a program has no network", "subject", who.Subject, "error", err)
	}
}

// Serve is a sandbox's proxy until ctx ends. It replaces a worker that dies, and returns an error if it cannot start one.
func (h *Host) Serve(ctx context.Context, s Sandbox) error {
	release, ok := h.sandboxes.take(s.Subject, maxSandboxes)
	// guard "proxy: a subject's sandboxes are bounded"
	if !ok {
		return wire.Errorf(reasons.Busy, "this subject has %d sandboxes with the proxy, which is the most; end one", maxSandboxes)
	}
	defer release()
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	for ctx.Err() == nil {
		w, err := h.start(ctx, s)
		if err != nil && ctx.Err() == nil {
			slog.Error("a sandbox's proxy cannot be started", "subject", s.Subject, "error", err)
			return wire.Errorf(reasons.WorkerUnavailable, "the broker could not start the proxy; its own log says why")
		}
		if err == nil {
			workers.Go(func() { w.serve(ctx) })
			w.await(ctx)
		}
	}
	return nil
}

// session is one worker of one sandbox.
type session struct {
	*Host
	Sandbox
	spec    supervisor.Spec
	process *supervisor.Process
	line    *rpc.Line
	sending sync.RWMutex // held for reading by each exchange
}

func (h *Host) start(ctx context.Context, s Sandbox) (*session, error) {
	limiter, _ := h.starts.LoadOrStore(s.Subject, rate.NewLimiter(startRate, startBurst))
	if err := limiter.(*rate.Limiter).Wait(ctx); err != nil {
		return nil, err
	}
	line, theirs, err := rpc.NewLine()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	spec := supervisor.Spec{
		Setup: worker.Setup{Kind: worker.Egress, Roots: h.Roots, Authority: s.Authority},
		Of:    "for " + s.Subject, Files: []*os.File{s.Socket, theirs},
	}
	process, err := h.Workers.Start(ctx, spec)
	if err != nil {
		line.Close()
		return nil, err
	}
	return &session{Host: h, Sandbox: s, spec: spec, process: process, line: line}, nil
}

// serve answers the worker until it has drained or died, or ctx ends.
func (s *session) serve(ctx context.Context) {
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		s.line.Serve(ctx, 2*proxy.MaxConnections, proxy.Ask.Handle(s.ask), proxy.Tunnels.Handle(s.tunnels))
	}()
	_, _ = proxy.Serve.Call(ctx, s.process, struct{}{}) // However it ends, the worker is done with.

	// An exchange that has just ended, or been cut, still has to say how.
	s.sending.Lock()
	s.process.Stop()
	s.sending.Unlock()
	s.line.Close()
	<-answered
}

// await returns when the worker must be replaced. One whose files for looking names up are out of date finishes what it has begun.
func (s *session) await(ctx context.Context) {
	check := time.NewTicker(checkEvery)
	defer check.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.process.Done():
			time.Sleep(restartPause)
			return
		case <-check.C:
		}
		if s.process.Outdated(s.spec) {
			_, _ = proxy.Drain.Call(ctx, s.process, struct{}{}) // If it has died, there is nothing to drain.
			return
		}
	}
}
