package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"countersign/internal/host/effects/network"
	"countersign/internal/host/supervisor"
	"countersign/internal/monitor"
	"countersign/internal/request/attach"
	"countersign/internal/worker"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/tools"
	"countersign/pkg/policy"
)

// Where a plugin finds its code, and its caller's workspace.
const (
	codePath      = "/plugin"
	workspacePath = "/workspace"
)

const (
	// saveWithin is how long a plugin gets to exit once its stdin is closed.
	saveWithin = 2 * time.Second
	// maxConnect is how many hosts it can have plain TCP to.
	maxConnect = 8
)

func limitsOf(s Setup) sandbox.Limits {
	limit := func(name string) int64 { return max(s.limit(name), 1) } // To the sandbox zero is no limit.
	return sandbox.Limits{
		CPU: time.Duration(limit("max_cpu")) * time.Millisecond, Memory: limit("max_memory"), TotalMemory: limit("max_total_memory"),
		FileSize: limit("max_file_size"), Processes: 1 + int(min(s.limit("max_children"), 1<<22)),
	}
}

// process is one sandbox, with a private copy of the code that lasts as long as it does. For a remote server it is only the worker.
type process struct {
	worker *supervisor.Process // which alone reads what the plugin answers
	code   Code
	stop   context.CancelFunc
	gone   <-chan struct{} // closed when nothing of it is left
	stderr []byte          // the start of its stderr; read it only after gone is closed

	calling atomic.Pointer[calling] // nil between calls
}

// calling is the call in which a plugin is, and so whose grants its requests are judged by.
type calling struct {
	by  monitor.Carrier
	ctx context.Context
}

func (p *process) carrier() (*monitor.Carrier, context.Context) {
	if c := p.calling.Load(); c != nil {
		return &c.by, c.ctx
	}
	return nil, nil
}

// launch is what differs between runs of one Setup.
type launch struct {
	want      *Code    // nothing else may run; nil for a trial, which finds out
	at        slotKey  // whom it serves
	root      string   // the workspace's path
	workspace *os.File // that folder; a trial gets an empty one
	policy    int64    // its version
	hide      []string
	network   attach.Network // if it has the proxy
	offline   bool           // it has no plain TCP, whatever its setup says

	secrets []string          // NAME=value
	header  map[string]string // the same for a remote server
}

// give adds a secret's value.
func (l *launch) give(s Setup, secret *policy.Secret, value string) {
	if s.URL == "" {
		l.secrets = append(l.secrets, secret.Env+"="+value)
		return
	}
	if l.header == nil {
		l.header = map[string]string{}
	}
	l.header[secret.Header] = secret.HeaderValue(value)
}

// codeError is a plugin's code that cannot be read, or is not what was pinned.
type codeError struct{ error }

// start copies a plugin's code and runs the copy. It sends nothing.
func (h *Host) start(ctx context.Context, s Setup, l launch) (p *process, err error) {
	if s.URL != "" {
		return h.connect(ctx, s, l)
	}
	b := &box{Setup: s, launch: l}
	defer b.closeFiles()
	err = h.layOut(ctx, b)
	if err == nil {
		p, err = h.run(ctx, b)
	}
	if err != nil {
		b.remove()
	}
	return p, err
}

// run starts a sandbox that outlives ctx, and its workers. It removes the box when they have ended.
func (h *Host) run(ctx context.Context, b *box) (*process, error) {
	spec := b.spec
	var toPlugin, fromPlugin, stderr *os.File
	var errs [3]error
	spec.Stdin, toPlugin, errs[0] = os.Pipe()
	fromPlugin, spec.Stdout, errs[1] = os.Pipe()
	stderr, spec.Stderr, errs[2] = os.Pipe()
	b.files = append(b.files, spec.Stdin, spec.Stdout, spec.Stderr, toPlugin, fromPlugin)
	fail := func(err error) (*process, error) {
		_ = stderr.Close()
		return nil, err
	}
	if err := errors.Join(errs[:]...); err != nil {
		return fail(err)
	}
	reader, err := h.workers.Start(ctx, supervisor.Spec{Setup: worker.Setup{Kind: worker.Plugin}, Files: []*os.File{fromPlugin, toPlugin}})
	if err != nil {
		return fail(err)
	}
	life, stop := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, stop)()
	child, err := sandbox.Start(life, spec)
	if err != nil {
		stop()
		reader.Kill()
		return fail(err)
	}

	gone := make(chan struct{})
	p := &process{worker: reader, code: b.code, stop: stop, gone: gone}
	if child.Socket != nil {
		go h.serveProxy(life, network.Sandbox{Subject: b.at.subject, Authority: b.authority, Socket: child.Socket, Carrier: p.carrier}, stop)
	}
	if child.Forwarded != nil {
		go h.forward(life, child.Forwarded, b.Connect, stop)
	}
	go b.space.Watch(life, b.limit("max_disk"), func() {
		slog.Warn("a plugin was stopped, since its files are over max_disk or the disk is nearly full", "plugin", b.at.plugin)
		stop()
	})
	go func() {
		<-reader.Done() // That closes the plugin's stdin.
		time.AfterFunc(saveWithin, stop)
	}()
	go func() {
		p.stderr, _ = io.ReadAll(io.LimitReader(stderr, 2000))
		_, _ = io.Copy(io.Discard, stderr)
		child.Wait()
		// The worker stays after the plugin's own exit, since the last answer may still be in its pipe.
		context.AfterFunc(life, reader.Kill)
		_ = stderr.Close()
		b.remove()
		close(gone)
	}()
	return p, nil
}

// forward gives a plugin its plain TCP until ctx ends. One that loses that is stopped, so that the next call starts it again.
func (h *Host) forward(ctx context.Context, sockets []*os.File, targets []string, stop func()) {
	defer stop()
	w, err := h.workers.Start(ctx, supervisor.Spec{Setup: worker.Setup{Kind: worker.Egress, Forward: targets}, Of: "for a plugin", Files: sockets})
	for _, socket := range sockets {
		_ = socket.Close()
	}
	if err != nil {
		slog.Warn("a plugin has no plain TCP", "error", err)
		return
	}
	defer context.AfterFunc(ctx, w.Kill)()
	<-w.Done()
}

// serveProxy is a plugin's proxy until ctx ends. A plugin that cannot have one is stopped, so that the next call tries again.
func (h *Host) serveProxy(ctx context.Context, s network.Sandbox, stop func()) {
	defer s.Socket.Close()
	if err := h.network.Serve(ctx, s); err != nil {
		slog.Warn("a plugin has no network", "subject", s.Subject, "error", err)
		stop()
	}
}

func (p *process) open(ctx context.Context) error {
	_, err := tools.Open.Call(ctx, p.worker, struct{}{})
	return err
}

func (p *process) tools(ctx context.Context) (map[string]json.RawMessage, error) {
	return tools.List.Call(ctx, p.worker, struct{}{})
}

// close lets the plugin save and exit, and then ends it.
func (p *process) close() {
	p.worker.Kill()
	<-p.gone
	p.end()
}

// end returns when nothing of the process is left.
func (p *process) end() {
	p.stop()
	<-p.gone
	<-p.worker.Done()
}

func (p *process) ended() bool {
	select {
	case <-p.gone:
		return true
	default:
		return p.worker.Ended()
	}
}
