//go:build linux

package process

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"countersign/internal/monitor/gate"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/rpc"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/sandbox/space"
	"countersign/pkg/policy"
)

// These tests play a worker that has been taken over, against the part that stays in the broker.

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func remoteHost(t *testing.T, job effect.Job, claimed bool) RemoteHost {
	line, theirs, err := rpc.NewLine()
	if err != nil {
		t.Fatal(err)
	}
	defer theirs.Close()
	server := must(rpc.OpenLine(theirs))
	t.Cleanup(line.Close)
	t.Cleanup(server.Close)
	job.Gate = &gate.Gate{Policy: &policy.Policy{}}
	go server.Serve(t.Context(), 1, Launcher{Job: job, SingleAccount: true, Store: space.Store(t.TempDir())}.Handlers(claimed)...)
	return RemoteHost{line}
}

func pipe(t *testing.T) *os.File {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return w
}

// reachedSandbox reports whether a Program without an argv passed every check before the sandbox, which refuses that.
func reachedSandbox(err error) bool {
	return err != nil && (errors.Is(err, sandbox.ErrUnavailable) || strings.Contains(err.Error(), "no argv"))
}

func TestOneClaimRunsOneProgram(t *testing.T) {
	p := Program{Stdout: pipe(t), Stderr: pipe(t)}
	claimed, inspecting := remoteHost(t, effect.Job{}, true), remoteHost(t, effect.Job{}, false)
	for i, host := range []RemoteHost{claimed, claimed, inspecting} {
		if _, err := host.Run(t.Context(), p); reachedSandbox(err) != (i == 0) {
			t.Errorf("run %d: %v", i, err)
		}
	}
}

func TestAWorkerCannotWidenItsSandbox(t *testing.T) {
	root := t.TempDir()
	own, other := must(os.Open(root)), must(os.Open(t.TempDir()))
	frozen := must(sandbox.Freeze(strings.NewReader("content")))
	unsealed := must(os.Create(filepath.Join(root, "file")))
	for _, f := range []*os.File{own, other, frozen.File(), unsealed} {
		defer f.Close()
	}
	const stdout, workspace, content = 0, 2, 3
	for name, swap := range map[string]map[int]*os.File{
		"nothing":             nil,
		"a folder as stdout":  {stdout: other},
		"another folder":      {workspace: other},
		"a file that changes": {content: unsealed},
	} {
		packed := pack(Program{Stdout: pipe(t), Stderr: pipe(t), Workspace: own, Files: []sandbox.File{{Content: frozen, Path: "/sealed/0/x"}}})
		for i, f := range swap {
			packed.Files[i] = f
		}
		host := remoteHost(t, effect.Job{Excerpt: effect.Excerpt{Root: root}}, true)
		if _, err := runProgram.Call(t.Context(), host.Line, packed); reachedSandbox(err) != (swap == nil) {
			t.Errorf("with %s swapped in: %v", name, err)
		}
	}
}

func TestAWorkerCannotHaveAHiddenFileOpened(t *testing.T) {
	hidden, shown := t.TempDir(), t.TempDir()
	host := remoteHost(t, effect.Job{Excerpt: effect.Excerpt{Hidden: []string{hidden}}}, false)
	for _, c := range []struct {
		dir, name string
		mode      os.FileMode
		opens     bool
	}{{shown, "program", 0o755, true}, {shown, "data", 0o644, false}, {hidden, "program", 0o755, false}} {
		path := filepath.Join(c.dir, c.name)
		if err := os.WriteFile(path, nil, c.mode); err != nil {
			t.Fatal(err)
		}
		f, err := host.OpenInstalled(t.Context(), path)
		if (err == nil) != c.opens {
			t.Errorf("%s: %v", path, err)
		}
		_ = f.Close()
	}
}
