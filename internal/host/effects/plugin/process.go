package plugin

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"countersign/internal/worker/sandbox"
)

// Where a plugin finds its code, and its caller's workspace.
const (
	codePath      = "/plugin"
	workspacePath = "/workspace"
)

var limits = sandbox.Limits{Memory: 2 << 30, FileSize: 1 << 30, Processes: 256}

// process is one sandbox, with a private copy of the code that lasts as long as it does.
type process struct {
	*session
	code   Code
	stop   context.CancelFunc
	gone   chan struct{} // closed when nothing of it is left
	stderr []byte        // how that began; read it after gone
}

// launch is what differs between runs of one Setup.
type launch struct {
	want      *Code    // nothing else may run; nil for a trial, which finds out
	root      string   // the workspace's path
	workspace *os.File // that folder; a trial gets an empty one
	secrets   []string // NAME=value
	policy    int64    // its version
	hide      []string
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
	code, sealed, err := measure(ctx, s, copied)
	if sealed != nil {
		defer sealed.Close()
	}
	if err == nil && l.want != nil && code != *l.want {
		err = errors.New("it is not the code that was approved")
	}
	if err != nil {
		return nil, codeError{err}
	}
	spec := sandbox.Spec{
		Path: filepath.Join(codePath, s.Argv[0]), Argv: s.Argv, Dir: codePath, Hide: l.hide, Limits: limits, Min: sandbox.Full,
		Env: slices.Concat([]string{"PATH=" + searched, "HOME=/tmp", "LANG=C.UTF-8"}, s.Env, l.secrets),
	}
	if sealed != nil {
		spec.Path, spec.Files = code.Interpreter, []sandbox.File{{Content: sealed, Path: code.Interpreter}}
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
	if p, err = run(ctx, spec, private); err == nil {
		p.code = code
	}
	return p, err
}

// run starts a sandbox that outlives ctx, and removes private when it has ended.
func run(ctx context.Context, spec sandbox.Spec, private string) (p *process, err error) {
	var ours [3]*os.File
	closeOurs := func() {
		for _, f := range ours {
			f.Close()
		}
	}
	for i, theirs := range []**os.File{&spec.Stdin, &spec.Stdout, &spec.Stderr} {
		if ours[i], *theirs, err = os.Pipe(); err != nil {
			closeOurs()
			return nil, err
		}
		if i == 0 {
			ours[i], *theirs = *theirs, ours[i]
		}
		defer (*theirs).Close()
	}
	life, stop := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, stop)()
	child, err := sandbox.Start(life, spec)
	if err != nil {
		stop()
		closeOurs()
		return nil, err
	}
	p = &process{session: newSession(ours[1], ours[0]), gone: make(chan struct{})}
	// The pipes stay open after an exit, since the last answer may still be in one.
	p.stop = func() { stop(); ours[0].Close(); ours[1].Close() }
	go func() {
		p.stderr, _ = io.ReadAll(io.LimitReader(ours[2], 2000))
		_, _ = io.Copy(io.Discard, ours[2])
		child.Wait()
		ours[2].Close()
		_ = os.RemoveAll(private) // What is left is swept when the broker next starts.
		close(p.gone)
	}()
	return p, nil
}

// end returns when nothing of the process is left.
func (p *process) end() {
	p.stop()
	<-p.gone
}

func (p *process) ended() bool {
	select {
	case <-p.gone:
		return true
	default:
		return false
	}
}
