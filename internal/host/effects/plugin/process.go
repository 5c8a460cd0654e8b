package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"countersign/internal/host/effects/network"
	"countersign/internal/host/supervisor"
	"countersign/internal/monitor"
	"countersign/internal/request/attach"
	"countersign/internal/worker"
	"countersign/internal/worker/proxy/inside"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/tools"
)

// Where a plugin finds its code, and its caller's workspace.
const (
	codePath      = "/plugin"
	workspacePath = "/workspace"
)

var limits = sandbox.Limits{Memory: 2 << 30, FileSize: 1 << 30, Processes: 256, TotalMemory: 4 << 30}

// process is one sandbox, with a private copy of the code that lasts as long as it does.
type process struct {
	worker *supervisor.Process // which alone reads what the plugin answers
	code   Code
	stop   context.CancelFunc
	gone   chan struct{} // closed when nothing of it is left
	stderr []byte        // the start of its stderr; read it only after gone is closed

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
	root      string   // the workspace's path
	workspace *os.File // that folder; a trial gets an empty one
	secrets   []string // NAME=value
	policy    int64    // its version
	hide      []string
	subject   string         // whom it serves, if it has the network
	network   attach.Network // likewise
}

// codeError is a plugin's code that cannot be read, or is not what was pinned.
type codeError struct{ error }

// start copies a plugin's code and runs the copy. It sends nothing.
func (h *Host) start(ctx context.Context, s Setup, l launch) (p *process, err error) {
	private, err := h.scratch()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = os.RemoveAll(private)
		}
	}()
	copied, empty := filepath.Join(private, "code"), filepath.Join(private, "empty")
	if err := errors.Join(os.Mkdir(copied, 0o700), os.Mkdir(empty, 0o700)); err != nil {
		return nil, err
	}
	code, frozen, err := hashCode(ctx, s, copied)
	if frozen != nil {
		defer frozen.Close()
	}
	if err == nil && l.want != nil && code != *l.want {
		err = errors.New("it is not the code that was approved")
	}
	if err != nil {
		return nil, codeError{err}
	}
	spec := sandbox.Spec{
		Path: filepath.Join(codePath, s.Argv[0]), Argv: s.Argv, Dir: codePath, Hide: l.hide, Limits: limits, Copies: private, Min: sandbox.Full,
		Env: slices.Concat([]string{"PATH=" + searchPath, "HOME=/tmp", "LANG=C.UTF-8"}, s.Env, l.secrets),
	}
	if frozen != nil {
		spec.Path, spec.Files = code.Interpreter, []sandbox.File{{Content: frozen, Path: code.Interpreter}}
	}
	folder, err := os.Open(copied)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	spec.Binds = []sandbox.Bind{{Source: folder, Path: codePath}}
	if s.Workspace != "none" {
		bind := sandbox.Bind{Source: l.workspace, Path: workspacePath, Writable: s.Workspace == "write"}
		if l.want == nil {
			bind.Source, err = os.Open(empty)
			if err != nil {
				return nil, err
			}
			defer bind.Source.Close()
			bind.Writable = false
		}
		spec.Binds = append(spec.Binds, bind)
	}
	proxied := network.Sandbox{Subject: l.subject}
	if s.Network {
		proxied.Authority, err = inside.Connect(&spec, l.network)
		if err != nil {
			return nil, err
		}
	}
	if l.want == nil { // A trial finds the same settings, and no proxy behind them.
		spec.Port = 0
	}
	p, err = h.run(ctx, spec, proxied, private)
	if err != nil {
		return nil, err
	}
	p.code = code
	return p, nil
}

// run starts a sandbox that outlives ctx, and its worker. It removes private when they have ended.
func (h *Host) run(ctx context.Context, spec sandbox.Spec, proxied network.Sandbox, private string) (*process, error) {
	var toPlugin, fromPlugin, stderr *os.File
	var errs [3]error
	spec.Stdin, toPlugin, errs[0] = os.Pipe()
	fromPlugin, spec.Stdout, errs[1] = os.Pipe()
	stderr, spec.Stderr, errs[2] = os.Pipe()
	for _, f := range []*os.File{spec.Stdin, spec.Stdout, spec.Stderr, toPlugin, fromPlugin} {
		defer f.Close()
	}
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
	// The worker stays after the plugin's own exit, since the last answer may still be in its pipe.
	context.AfterFunc(life, reader.Kill)
	defer context.AfterFunc(ctx, stop)()
	child, err := sandbox.Start(life, spec)
	if err != nil {
		stop()
		return fail(err)
	}
	p := &process{worker: reader, stop: stop, gone: make(chan struct{})}
	if child.Socket != nil {
		proxied.Socket, proxied.Carrier = child.Socket, p.carrier
		go h.serveProxy(life, proxied, stop)
	}
	go func() {
		<-reader.Done()
		stop()
	}()
	go func() {
		p.stderr, _ = io.ReadAll(io.LimitReader(stderr, 2000))
		_, _ = io.Copy(io.Discard, stderr)
		child.Wait()
		_ = stderr.Close()
		_ = os.RemoveAll(private) // What is left is removed when the broker next starts.
		close(p.gone)
	}()
	return p, nil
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
