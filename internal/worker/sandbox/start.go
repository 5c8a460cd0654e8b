//go:build linux && (amd64 || arm64)

package sandbox

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"countersign/internal/worker/sandbox/stage"
)

// Process is a running sandbox.
type Process struct {
	control *net.UnixConn
	done    chan struct{}
	finish  func() // closes done, once
	exit    Exit
}

// Start returns once the program is running. An error means that it never ran.
// The program and all its descendants die when it exits, when ctx ends, and
// when the caller dies.
func Start(ctx context.Context, s Spec) (*Process, error) {
	host := Probe()
	if err := host.admit(s); err != nil {
		return nil, err
	}
	p, err := start(ctx, s, host, &layout{})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSetup, err)
	}
	return p, nil
}

// Wait returns when neither the program nor any process that it started is left. Any goroutine may call it.
func (p *Process) Wait() Exit {
	<-p.done
	return p.exit
}

// Signal sends sig to the program's process group.
func (p *Process) Signal(sig syscall.Signal) error {
	_, err := p.control.Write([]byte{byte(sig)})
	return err
}

func start(ctx context.Context, s Spec, host Report, l *layout) (*Process, error) {
	cmd, control, err := l.command(ctx, s, host)
	if err != nil {
		l.close()
		return nil, err
	}
	p := &Process{control: control, done: make(chan struct{})}
	p.finish = sync.OnceFunc(func() { close(p.done) })
	started := make(chan error, 2)
	go func() {
		// --die-with-parent fires when the thread that forked exits, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer p.finish()
		err := cmd.Start()
		l.close()
		if err == nil {
			err = p.follow(ctx, cmd, started)
		}
		_ = control.Close()
		started <- err
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// follow reads the stage's reports until the sandbox is gone. It returns an
// error only if the program certainly did not run.
func (p *Process) follow(ctx context.Context, cmd *exec.Cmd, started chan<- error) error {
	p.exit = Exit{Code: 128 + int(syscall.SIGKILL), Signal: syscall.SIGKILL, Stopped: true}
	mayHaveRun, failure := false, ""
	for lines := bufio.NewScanner(p.control); lines.Scan(); {
		switch word, rest, _ := strings.Cut(lines.Text(), " "); word {
		case stage.Starting:
			mayHaveRun = true
		case stage.Running:
			started <- nil
		case stage.Failed:
			mayHaveRun, failure = false, rest
		case stage.Exited:
			n, _ := strconv.Atoi(rest)
			if status := syscall.WaitStatus(n); status.Signaled() {
				p.exit = Exit{Code: 128 + int(status.Signal()), Signal: status.Signal()}
			} else {
				p.exit = Exit{Code: status.ExitStatus()}
			}
		case stage.Empty:
			p.finish() // The caller need not wait while the namespaces are taken down.
		}
	}
	// Bubblewrap waits for process 1, whose exit the kernel delays until all others are gone.
	err := cmd.Wait()
	switch {
	case mayHaveRun:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fmt.Errorf("%s", cmp.Or(failure, strings.TrimSpace(cmd.Stderr.(*bytes.Buffer).String()), fmt.Sprint("bubblewrap: ", err)))
}

func (l *layout) command(ctx context.Context, s Spec, host Report) (*exec.Cmd, *net.UnixConn, error) {
	if err := l.build(s); err != nil {
		return nil, nil, err
	}
	if host.Seccomp {
		if err := l.text("--seccomp", filter(s.UnixSockets)); err != nil {
			return nil, nil, err
		}
	}
	l.plan.Path, l.plan.Argv, l.plan.Env = s.Path, s.Argv, s.Env
	l.plan.Landlock = host.Landlock
	l.plan.CPU = int64((s.Limits.CPU + time.Second - 1) / time.Second)
	l.plan.Memory, l.plan.FileSize, l.plan.Processes = s.Limits.Memory, s.Limits.FileSize, int64(s.Limits.Processes)
	text, err := l.plan.Format()
	if err != nil {
		return nil, nil, err
	}
	plan, err := memoryFile(strings.NewReader(text))
	if err != nil {
		return nil, nil, err
	}
	l.own(plan)
	self, err := os.Open("/proc/self/exe") // still this version after an upgrade
	if err != nil {
		return nil, nil, err
	}
	l.own(self)
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, nil, err
	}
	l.own(null)
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours := l.own(os.NewFile(uintptr(pair[0]), "control"))
	theirs := l.own(os.NewFile(uintptr(pair[1]), "control"))
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, err
	}
	control := conn.(*net.UnixConn)

	cmd := exec.CommandContext(ctx, host.Bubblewrap, append(l.args, "--", fdPath(stage.SelfFD), stage.Supervise)...)
	cmd.Env, cmd.Dir = stage.Env, "/"
	cmd.Stdin, cmd.Stdout, cmd.Stderr = null, null, new(bytes.Buffer)
	cmd.ExtraFiles = append([]*os.File{self, plan, theirs, cmp.Or(s.Stdin, null), cmp.Or(s.Stdout, null), cmp.Or(s.Stderr, null)}, l.files...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C at the caller's terminal must not reach bubblewrap.
	// Killing bubblewrap would leave nobody to wait for the tree, so it is the last resort.
	cmd.Cancel, cmd.WaitDelay = control.CloseWrite, 30*time.Second
	return cmd, control, nil
}
