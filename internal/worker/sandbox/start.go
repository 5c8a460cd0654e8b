//go:build linux && (amd64 || arm64)

package sandbox

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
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

	"countersign/internal/request/wire"
	"countersign/internal/worker/sandbox/cgroup"
	"countersign/internal/worker/sandbox/stage"
)

// Process is a running sandbox.
type Process struct {
	// These are the caller's to close. Each is nil unless the Spec asks for it.
	Socket    *os.File   // listens on Spec.Port
	Forwarded []*os.File // on each of Spec.Forward
	Terminal  *os.File   // the master of the program's terminal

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
	group, err := l.limitMemory(s.Limits.TotalMemory, host)
	var cmd *exec.Cmd
	var control, hand *net.UnixConn
	if err == nil {
		cmd, control, hand, err = l.command(ctx, s, host)
	}
	if err != nil {
		l.close()
		group.Remove()
		return nil, err
	}
	if hand != nil {
		defer hand.Close()
	}
	p := &Process{control: control, done: make(chan struct{})}
	p.finish = sync.OnceFunc(func() {
		group.Remove()
		close(p.done)
	})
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
	// The stage sent these before it started the program. One that is missing leaves the program without its use.
	if s.Port > 0 {
		p.Socket, _ = wire.ReceiveFile(hand)
	}
	for range s.Forward {
		socket, _ := wire.ReceiveFile(hand)
		p.Forwarded = append(p.Forwarded, socket)
	}
	if s.Terminal {
		p.Terminal, _ = wire.ReceiveFile(hand)
	}
	return p, nil
}

// limitMemory makes a cgroup for the program, if it has that limit and this host can enforce it. Otherwise it returns nil.
func (l *layout) limitMemory(bytes int64, host Report) (*cgroup.Group, error) {
	if bytes == 0 || !host.TotalMemory {
		return nil, nil
	}
	group, members, err := cgroup.New(bytes)
	if err != nil {
		return nil, err
	}
	l.cgroup, l.plan.Cgroup = l.own(members), true
	return group, nil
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

// command returns bubblewrap's command, and the caller's ends of the stage's sockets. hand is nil if there is nothing to hand over.
func (l *layout) command(ctx context.Context, s Spec, host Report) (cmd *exec.Cmd, control, hand *net.UnixConn, err error) {
	plan, err := l.finishPlan(s, host)
	if err != nil {
		return nil, nil, nil, err
	}
	self, err := os.Open("/proc/self/exe") // still this version after an upgrade
	if err != nil {
		return nil, nil, nil, err
	}
	l.own(self)
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, nil, nil, err
	}
	l.own(null)
	control, theirControl, err := wire.SocketPair()
	if err != nil {
		return nil, nil, nil, err
	}
	l.own(theirControl)
	theirHand := null
	if s.Port > 0 || s.Forward != nil || s.Terminal {
		hand, theirHand, err = wire.SocketPair()
		if err != nil {
			return nil, nil, nil, errors.Join(err, control.Close())
		}
		l.own(theirHand)
	}

	cmd = exec.CommandContext(ctx, host.Bubblewrap, append(l.args, "--", fdPath(stage.SelfFD), stage.Supervise)...)
	cmd.Env, cmd.Dir = stage.Env, "/"
	cmd.Stdin, cmd.Stdout, cmd.Stderr = null, null, new(bytes.Buffer)
	cmd.ExtraFiles = []*os.File{self, plan, theirControl, cmp.Or(s.Stdin, null), cmp.Or(s.Stdout, null), cmp.Or(s.Stderr, null), theirHand, cmp.Or(l.cgroup, null)}
	cmd.ExtraFiles = append(cmd.ExtraFiles, l.files...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C at the caller's terminal must not reach bubblewrap.
	// Killing bubblewrap would leave nobody to wait for the tree, so it is the last resort.
	cmd.Cancel, cmd.WaitDelay = control.CloseWrite, 30*time.Second
	return cmd, control, hand, nil
}

// finishPlan lays the sandbox out, and returns the stage's plan as a file.
func (l *layout) finishPlan(s Spec, host Report) (*os.File, error) {
	if err := l.build(s); err != nil {
		return nil, err
	}
	if host.Seccomp {
		unixSockets := host.Landlock >= stage.OwnSocketsABI || len(l.plan.Sockets) > 0
		if err := l.text("--seccomp", filter(unixSockets)); err != nil {
			return nil, err
		}
	}
	l.plan.Path, l.plan.Argv, l.plan.Env = s.Path, s.Argv, s.Env
	l.plan.Landlock, l.plan.Terminal = host.Landlock, s.Terminal
	for _, port := range append([]int{int(s.Port)}, s.Forward...) {
		if port > 0 {
			l.plan.Ports = append(l.plan.Ports, strconv.Itoa(port))
		}
	}
	l.plan.CPU = int64((s.Limits.CPU + time.Second - 1) / time.Second)
	l.plan.Memory, l.plan.FileSize, l.plan.Processes = s.Limits.Memory, s.Limits.FileSize, int64(s.Limits.Processes)
	text, err := l.plan.Format()
	if err != nil {
		return nil, err
	}
	plan, err := memoryFile(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return l.own(plan), nil
}
