package process

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"

	"countersign/internal/worker/rpc"
	"countersign/internal/worker/sandbox"
)

// This file carries a Host from the broker's process to a worker's.

var (
	probe         = rpc.Method[struct{}, sandbox.Report]{Name: "probe"}
	openInstalled = rpc.Method[string, rpc.Attached]{Name: "open installed", Errors: []error{errNotInstalled, errChangeable}}
	runProgram    = rpc.Method[packedProgram, Exit]{Name: "run", Errors: []error{sandbox.ErrUnavailable}}
)

// packedProgram is a Program whose files are attached: stdout, stderr, stdin if any, the workspace if any, and the frozen ones.
type packedProgram struct {
	rpc.Attached
	Path, Dir              string
	Argv, Frozen           []string
	Env                    []rpc.Exact // It may hold secrets.
	HasInput, HasWorkspace bool
}

func pack(p Program) packedProgram {
	packed := packedProgram{Path: p.Path, Dir: p.Dir, Argv: p.Argv, HasInput: p.Stdin != nil, HasWorkspace: p.Workspace != nil}
	packed.Files = slices.DeleteFunc([]*os.File{p.Stdout, p.Stderr, p.Stdin, p.Workspace}, func(f *os.File) bool { return f == nil })
	for _, variable := range p.Env {
		packed.Env = append(packed.Env, rpc.Exact(variable))
	}
	for _, f := range p.Files {
		packed.Frozen = append(packed.Frozen, f.Path)
		packed.Files = append(packed.Files, f.Content.File())
	}
	return packed
}

func (packed packedProgram) unpack() (Program, error) {
	p := Program{Path: packed.Path, Dir: packed.Dir, Argv: packed.Argv}
	for _, variable := range packed.Env {
		p.Env = append(p.Env, string(variable))
	}
	places := []**os.File{&p.Stdout, &p.Stderr}
	if packed.HasInput {
		places = append(places, &p.Stdin)
	}
	streams := len(places)
	if packed.HasWorkspace {
		places = append(places, &p.Workspace)
	}
	if len(packed.Files) != len(places)+len(packed.Frozen) {
		return p, errors.New("the program has the wrong number of files")
	}
	// A stream that named a folder would be a way out of the sandbox.
	// guard "workers: a program's streams are pipes"
	if slices.ContainsFunc(packed.Files[:streams], notPipe) {
		return p, errors.New("a stream is not a pipe")
	}
	for i, place := range places {
		*place = packed.Files[i]
	}
	for i, path := range packed.Frozen {
		content, err := sandbox.FrozenFile(packed.Files[len(places)+i])
		if err != nil {
			return p, err
		}
		p.Files = append(p.Files, sandbox.File{Content: content, Path: path})
	}
	return p, nil
}

func notPipe(f *os.File) bool {
	info, err := f.Stat()
	return err != nil || info.Mode().Type() != fs.ModeNamedPipe
}

// Handlers returns what a worker may call during one step of the job. A job that was claimed may run one program, and any other none.
func (l Launcher) Handlers(claimed bool) []rpc.Handler {
	var spent atomic.Bool
	spent.Store(!claimed)
	return []rpc.Handler{
		probe.Handle(func(ctx context.Context, _ struct{}) (sandbox.Report, error) { return l.Probe(ctx) }),
		openInstalled.Handle(func(ctx context.Context, path string) (rpc.Attached, error) {
			f, err := l.OpenInstalled(ctx, path)
			if err != nil {
				return rpc.Attached{}, err
			}
			return rpc.Attached{Files: []*os.File{f}}, nil
		}),
		runProgram.Handle(func(ctx context.Context, packed packedProgram) (Exit, error) {
			wasSpent := spent.Swap(true)
			// guard "workers: one claim runs one program"
			if wasSpent {
				return Exit{}, errors.New("the job has no claim to run a program on")
			}
			p, err := packed.unpack()
			if err != nil {
				return Exit{}, err
			}
			return l.Run(ctx, p)
		}),
	}
}

// RemoteHost is the Host of a job in a worker.
type RemoteHost struct{ Line *rpc.Line }

// Probe implements Host.
func (h RemoteHost) Probe(ctx context.Context) (sandbox.Report, error) {
	return probe.Call(ctx, h.Line, struct{}{})
}

// OpenInstalled implements Host.
func (h RemoteHost) OpenInstalled(ctx context.Context, path string) (*os.File, error) {
	opened, err := openInstalled.Call(ctx, h.Line, path)
	if err != nil {
		return nil, err
	}
	return opened.Files[0], nil
}

// Run implements Host.
func (h RemoteHost) Run(ctx context.Context, p Program) (Exit, error) {
	exit, err := runProgram.Call(ctx, h.Line, pack(p))
	if errors.Is(err, rpc.ErrLost) {
		return exit, errRunLost
	}
	return exit, err
}
