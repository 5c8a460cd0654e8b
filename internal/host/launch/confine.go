package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"countersign/internal/host/disk"
	"countersign/internal/host/leftovers"
	"countersign/internal/request/attach"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/internal/worker/proxy/inside"
	"countersign/internal/worker/sandbox"
	"countersign/pkg/client"
)

// DefaultMemory bounds an agent's whole tree, where a cgroup can do that.
const DefaultMemory = 8 << 30

// endWithin is how long an agent gets to end once it has been asked to, or has lost its terminal.
const endWithin = 10 * time.Second

// Agent is a command to run in the sandbox, under this process's account, with a broker as its only way out.
type Agent struct {
	Broker string // its public directory
	Argv   []string
	Env    []string // beside what the sandbox sets

	Folder string   // the workspace, if the caller's subject has none; or ""
	Mounts []string // further folders that it can read
	Hide   []string // real paths, beside those that the broker names
	Memory int64

	// Home gives it a home that lasts, where Seeds makes each file that is missing. Without one, only its cache lasts.
	Home  bool
	Seeds map[string]func() string

	Notes io.Writer // for the person who started it
}

func (a Agent) note(format string, args ...any) {
	_, _ = fmt.Fprintln(a.Notes, "countersign: "+display.Line(fmt.Sprintf(format, args...)))
}

// message returns an operation of the agent's socket, in the run that this process is in.
func message(op string) client.Message {
	return client.Message{Op: op, Run: os.Getenv("COUNTERSIGN_RUN")}
}

// Run returns the command's exit code. If the broker had it stopped, the error says why.
func (a Agent) Run(ctx context.Context) (code int, err error) {
	var described attach.Sandbox
	if err := wire.Call(ctx, a.Broker, wire.AgentSocket, message("sandbox"), &described); err != nil {
		return 0, err
	}
	l := &layout{Agent: a}
	defer l.close()
	if err := l.build(described); err != nil {
		return 0, err
	}
	authority, err := inside.Connect(&l.spec, described.Network)
	if err != nil {
		return 0, err
	}

	// From here on a signal is the agent's, so that this process is still there to clean up after it.
	signals := make(chan os.Signal, len(relayed))
	signal.Notify(signals, relayed...)
	signal.Ignore(syscall.SIGPIPE)
	if l.root != "" {
		watch, err := leftovers.Begin(string(l.store), l.root, a.note)
		if err != nil {
			return 0, err
		}
		// guard "run: what would run outside is set aside"
		defer watch.End()
	}
	return a.supervise(ctx, l.spec, authority, signals)
}

func (a Agent) supervise(ctx context.Context, spec sandbox.Spec, authority string, signals <-chan os.Signal) (code int, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	p, err := sandbox.Start(ctx, spec)
	if errors.Is(err, sandbox.ErrUnavailable) {
		return 0, wire.Errorf(reasons.NoSandbox, "%v", err)
	}
	if err != nil {
		return 0, err
	}

	held := func(id string) {
		a.note("request %s waits for a person; see it with 'countersign-approve show %[1]s'", id)
	}
	var tty *terminal
	if p.Terminal != nil {
		tty = relayTerminal(p.Terminal)
		defer tty.close()
		held = tty.ring
	}
	go func() { stop(link{a.Broker, p.Socket, authority, held}.keep(ctx)) }()
	go func() {
		for s := range signals {
			if s == syscall.SIGWINCH && tty != nil {
				tty.resize()
				continue
			}
			if s == syscall.SIGTERM || s == syscall.SIGHUP {
				time.AfterFunc(endWithin, func() { stop(nil) })
			}
			_ = p.Signal(s.(syscall.Signal)) // It may have exited.
		}
	}()

	exit := p.Wait()
	if why, ok := errors.AsType[*wire.Error](context.Cause(ctx)); ok && exit.Stopped {
		why.Message = "the agent was stopped: " + why.Message
		return 0, why
	}
	return exit.Code, nil
}

// HasBroker reports whether this process has been told of a broker, or the system has one. A private broker does not count.
func HasBroker() bool {
	if wire.Dir() == wire.PrivatePublicDir() {
		return false
	}
	_, err := os.Stat(filepath.Join(wire.Dir(), wire.AgentSocket))
	return os.Getenv("COUNTERSIGN_DIR") != "" || err == nil
}

// Check finds what is wrong with the command or with Folder, without asking a broker.
func (a Agent) Check() error {
	l := &layout{Agent: a, root: disk.Resolve(a.Folder)}
	if _, err := l.locate(a.Argv[0]); err != nil {
		return err
	}
	return l.checkFolder(l.root)
}
