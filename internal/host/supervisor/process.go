package supervisor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"countersign/internal/worker"
	"countersign/internal/worker/confine"
	"countersign/internal/worker/rpc"
)

const startWithin = 30 * time.Second

// stopWithin is how long a worker gets to answer a call that was canceled. After that it is killed,
// so that the switch also stops a worker that hangs or does not listen.
const stopWithin = 5 * time.Second

// Process is one run of a worker. It is an rpc.Target.
type Process struct {
	name   string
	line   *rpc.Line
	places []identity
	kill   context.CancelFunc
	done   chan struct{}

	mu          sync.Mutex
	references  int
	retired     bool // it gets no new call, and is stopped when the last returns
	idleTimeout time.Duration
	idleTimer   *time.Timer
}

// launch starts a worker's process, which has one reference.
func launch(spec Spec, places []confine.Place) (*Process, error) {
	line, theirs, err := rpc.NewLine()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	life, kill := context.WithCancel(context.Background())
	p := &Process{name: spec.name(), line: line, places: identify(places), kill: kill, done: make(chan struct{}), references: 1, idleTimeout: spec.Idle}
	cmd, err := command(life, spec, theirs, places)
	if err == nil {
		started := make(chan error)
		go p.run(life, cmd, started)
		err = <-started
	}
	if err != nil {
		kill()
		line.Close()
		return nil, err
	}
	return p, nil
}

func command(life context.Context, spec Spec, line *os.File, places []confine.Place) (*exec.Cmd, error) {
	self, err := ownProgram()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(life, self)
	cmd.Args = []string{worker.Name, string(spec.Setup.Kind)}
	// guard "workers: they get none of the broker's environment"
	cmd.Env = environment()
	cmd.Dir, cmd.SysProcAttr = "/", attributes()

	setup := spec.Setup
	cmd.ExtraFiles = []*os.File{line}
	for _, place := range places {
		cmd.ExtraFiles = append(cmd.ExtraFiles, place.File)
		setup.Places = append(setup.Places, place.Access)
	}
	cmd.ExtraFiles = append(cmd.ExtraFiles, spec.Files...)
	setup.Files = len(spec.Files)
	encoded, err := json.Marshal(setup)
	cmd.Stdin = bytes.NewReader(encoded)
	return cmd, err
}

// environment holds only what says which certificates this host trusts.
func environment() []string {
	env := []string{}
	for _, name := range []string{"SSL_CERT_FILE", "SSL_CERT_DIR"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// run starts the command, passes its log on, and waits for its end.
func (p *Process) run(life context.Context, cmd *exec.Cmd, started chan<- error) {
	// Pdeathsig fires when the thread that forked exits, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	started <- err
	if err != nil {
		return
	}
	relayLog(p.name, stderr)
	err = cmd.Wait()
	if life.Err() == nil {
		slog.Error("a worker has died; the next job starts another", "worker", p.name, "error", err)
	}
	p.kill()
	p.line.Close()
	close(p.done)
}

// Use implements rpc.Target. When it returns rpc.ErrLost, the worker is no longer at work on the call.
func (p *Process) Use(ctx context.Context, call func(*rpc.Line) error) error {
	returned := make(chan struct{})
	defer close(returned)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-returned:
		// guard "workers: one that ignores a cancel is killed"
		case <-time.After(stopWithin):
			slog.Error("a worker did not stop a canceled job, so it is killed", "worker", p.name)
			p.kill()
		}
	})()
	err := call(p.line)
	if errors.Is(err, rpc.ErrLost) {
		p.awaitDeath()
	}
	return err
}

// awaitDeath ends a worker that dropped a call. Usually it is dying already, and gets a moment to say why.
// If it lived on, it could still act after a read-back had found that nothing happened.
func (p *Process) awaitDeath() {
	select {
	case <-p.done:
	case <-time.After(100 * time.Millisecond):
		p.Stop()
	}
}

// Stop kills the worker, and returns when it is gone.
func (p *Process) Stop() {
	p.kill()
	<-p.done
}

// Kill is Stop without the wait.
func (p *Process) Kill() { p.kill() }

// Done is closed when the worker is gone.
func (p *Process) Done() <-chan struct{} { return p.done }

// Ended reports whether the worker is gone.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// retain keeps the process from being stopped as idle or replaced until release. It fails if it is too late for that.
func (p *Process) retain() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.retired || p.Ended() {
		return false
	}
	p.references++
	if p.idleTimer != nil {
		p.idleTimer.Stop()
	}
	return true
}

func (p *Process) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.references--
	switch {
	case p.references > 0:
	case p.retired:
		p.kill()
	case p.idleTimeout > 0:
		p.idleTimer = time.AfterFunc(p.idleTimeout, p.retire)
	}
}

func (p *Process) retire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retired = true
	if p.references == 0 {
		p.kill()
	}
}
