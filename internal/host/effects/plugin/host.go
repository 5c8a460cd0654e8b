package plugin

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/supervisor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/rpc"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/tools"
	"countersign/internal/worker/workspace/files"
	"countersign/pkg/audit"
)

const (
	startFor   = 25 * time.Second // to copy the code, start it and list its tools
	watchEvery = 200 * time.Millisecond
	idleFor    = 15 * time.Minute
	maxBackOff = time.Minute
)

// Host supervises the plugins' processes. They die with the broker.
type Host struct {
	config  *config.Config
	ledger  *ledger.Ledger
	workers *supervisor.Supervisor
	trials  trialTurns

	mu    sync.Mutex
	slots map[place]*slot
}

// place is whom a process serves: a workspace or, without one, a single subject.
type place struct{ plugin, workspace, subject string }

// slot holds a place's process. Whoever holds turn may use the rest.
type slot struct {
	turn     chan struct{}
	process  *process
	request  string // that approved what it runs
	launch   launch
	stamp    [sha256.Size]byte
	subjects sync.Map // that have used it; a switch for any of them stops it
	used     time.Time
	failures atomic.Int32 // in a row; anyone may read it
	retry    time.Time
}

// NewHost returns a Host, which starts nothing until it is asked to.
func NewHost(c *config.Config, l *ledger.Ledger, workers *supervisor.Supervisor) *Host {
	return &Host{config: c, ledger: l, workers: workers, slots: map[place]*slot{}}
}

// Sweep removes the private copies that an earlier broker left. Only the owner of the state may call it.
func Sweep(c *config.Config) error { return os.RemoveAll(filepath.Join(c.StateDir, "plugins")) }

func (h *Host) scratch() (string, error) {
	dir := filepath.Join(h.config.StateDir, "plugins")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(dir, "")
}

// Failing returns the plugins whose last two starts or calls, for some workspace or subject, both failed.
func (h *Host) Failing() (names []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for at, s := range h.slots {
		if s.failures.Load() > 1 {
			names = append(names, at.plugin)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// lookup returns a plugin, or nil. Where there is no ledger yet, none is installed.
func (h *Host) lookup(name string) (pin *Pin, err error) {
	if h.ledger == nil {
		return nil, nil
	}
	err = h.ledger.Read(func(tx *ledger.ReadTx) error { pin = Pins.Get(tx, name); return nil })
	return pin, err
}

// Enabled returns a plugin that may be called, or says why there is none.
func (h *Host) Enabled(name string) (*Pin, error) {
	pin, err := h.lookup(name)
	switch {
	case err != nil:
		return nil, err
	case pin == nil:
		return nil, errNotInstalled
	case pin.Disabled != "":
		return nil, disabled(pin.Disabled)
	}
	return pin, nil
}

var errNotInstalled = effect.Refuse(reasons.NotInstalled, "there is no such plugin; ask for plugin.install")

func disabled(why string) error {
	return effect.Refuse(reasons.PluginDisabled, "the plugin is disabled (%s) until a person approves plugin.enable or plugin.update", why)
}

// Call sends a tool its arguments once, and returns the result without the plugin's secrets. After a *effect.Refusal nothing was sent.
func (h *Host) Call(ctx context.Context, job effect.Job, pin *Pin, call tools.Call, timeout time.Duration) (map[string]any, error) {
	at := place{plugin: pin.Name, workspace: job.Caller.Workspace}
	if at.workspace == "" {
		at.subject = job.Caller.Subject
	}
	h.mu.Lock()
	if h.slots[at] == nil {
		h.slots[at] = &slot{turn: make(chan struct{}, 1)}
	}
	s := h.slots[at]
	h.mu.Unlock()

	ready, cancel := context.WithTimeout(ctx, timeout+startFor)
	defer cancel()
	if err := take(ready, s.turn); err != nil {
		return nil, err
	}
	defer func() { s.used = time.Now(); <-s.turn }()
	var err error
	call.Secrets, err = h.prepare(ctx, s, job, pin)
	switch {
	case errors.As(err, new(*effect.Refusal)):
		return nil, err
	case ctx.Err() != nil:
		s.end()
		return nil, effect.Refuse(reasons.Interrupted, "it was stopped before the plugin was sent the call")
	case err != nil:
		hide := tools.Scrubber(call.Secrets)
		slog.Warn("a plugin cannot be started", "plugin", pin.Name, "error", forLog(hide.String(err.Error())))
		s.fail()
		return nil, unavailable(err, "the plugin did not start, and nothing was sent to it; try again, or have an administrator read the broker's log")
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(limited, s.process.stop)()
	result, err := tools.Run.Call(limited, s.process.worker, call)
	switch {
	case err == nil:
		s.failures.Store(0)
		return result, nil
	case ctx.Err() != nil:
		s.end() // Being stopped is no failure of the plugin's.
	default:
		s.fail()
	}
	if errors.Is(err, rpc.ErrNotSent) {
		return nil, effect.Refuse(reasons.PluginUnavailable, "the plugin stopped before it was sent the call; try again")
	}
	return nil, fmt.Errorf("plugin %s: %w", pin.Name, err)
}

var errNoSandbox = effect.Refuse(reasons.NoSandbox, "this host lacks the sandbox that plugins need; an administrator should read the broker's log, and run 'countersign-broker sandbox'")

func unavailable(err error, message string) error {
	if errors.Is(err, sandbox.ErrUnavailable) {
		return errNoSandbox
	}
	return effect.Refuse(reasons.PluginUnavailable, "%s", message)
}

func (s *slot) end() {
	if s.process != nil {
		s.process.end()
		s.process = nil
	}
}

// fail ends the process. The first restart is at once, and each one after that waits twice as long.
func (s *slot) fail() {
	s.end()
	failures := s.failures.Add(1)
	if failures > 1 {
		s.retry = time.Now().Add(min(time.Second<<min(failures-1, 10), maxBackOff))
	}
}

// prepare leaves in the slot a process that runs the pinned code, as pinned, and offers the pinned tools.
// It returns the plugin's secrets, by name.
func (h *Host) prepare(ctx context.Context, s *slot, job effect.Job, pin *Pin) (secrets map[string]string, err error) {
	ctx, cancel := context.WithTimeout(ctx, startFor)
	defer cancel()
	// It may have been disabled or replaced while this call waited for its turn.
	if now, err := h.Enabled(pin.Name); err != nil {
		return secrets, err
	} else if now.Request != pin.Request {
		return secrets, effect.Refuse(reasons.Stale, "the plugin has changed; ask again")
	}
	if !slices.Equal(bindings(job.Secrets, pin.Name), pin.Secrets) {
		return secrets, h.drifted(s, pin, "secrets_changed")
	}
	// A process that is already running would go on in a folder that is no longer the workspace.
	var workspace *os.File
	if pin.Workspace != "none" {
		// guard "plugins: a swapped root is not mounted"
		workspace, err = files.OpenRoot(job.Root)
		if err != nil {
			return secrets, err
		}
		defer workspace.Close()
	}
	l := launch{want: &pin.Code, root: job.Root, policy: job.Version}
	secrets = map[string]string{}
	for _, b := range pin.Secrets {
		value, err := job.ReadSecret(b.Name)
		if err != nil {
			return secrets, fmt.Errorf("secret %s: %w", b.Name, err)
		}
		l.secrets = append(l.secrets, b.Env+"="+value)
		secrets[b.Name] = value
	}
	if s.request != pin.Request {
		s.failures.Store(0)
		s.retry = time.Time{}
	}
	program, _ := interpreter(pin.Argv[0]) // If it is gone, the stamp changes and start says so.
	stamped := stamp(ctx, pin.Dir, program)
	if ctx.Err() != nil {
		return secrets, ctx.Err()
	}
	if s.process != nil && (s.process.ended() || s.request != pin.Request || s.stamp != stamped || !reflect.DeepEqual(s.launch, l)) {
		s.end()
	}
	fresh := s.process == nil
	if fresh {
		if wait := time.Until(s.retry); wait > 0 {
			return secrets, effect.Refuse(reasons.PluginUnavailable, "the plugin keeps failing; try again in %v", wait.Truncate(time.Second)+time.Second)
		}
		s.request, s.launch, s.stamp = pin.Request, l, stamped
		s.subjects.Clear()
		// These are not compared above: a neighbour can change what is hidden, and must not be able to restart the plugin.
		l.hide, l.workspace = sandbox.RealPaths(job.Hidden, job.Roots), workspace
		s.process, err = h.start(ctx, pin.Setup, l)
		if _, differs := errors.AsType[codeError](err); differs && ctx.Err() == nil && !errors.Is(err, syscall.ENOSPC) {
			slog.Warn("a plugin's code has changed", "plugin", pin.Name, "error", forLog(err.Error()))
			return secrets, h.drifted(s, pin, "code_changed")
		} else if err != nil {
			return secrets, err
		}
		go h.watch(s, s.process, pin)
	}
	s.subjects.Store(job.Caller.Subject, true)
	defer context.AfterFunc(ctx, s.process.stop)()
	if fresh {
		err = s.process.open(ctx)
	}
	var offered map[string]json.RawMessage
	if err == nil {
		offered, err = s.process.tools(ctx)
	}
	// guard "plugins: changed tools disable one"
	if err == nil && !maps.EqualFunc(offered, pin.Tools, slices.Equal) {
		err = h.drifted(s, pin, "tools_changed")
	}
	if err == nil {
		err = ctx.Err()
	}
	return secrets, err
}

// drifted disables a plugin, for every workspace and broker.
func (h *Host) drifted(s *slot, pin *Pin, what string) error {
	s.end()
	err := h.ledger.Write(func(tx *ledger.Tx) error {
		if now := Pins.Get(tx, pin.Name); now != nil && now.Request == pin.Request {
			Disable(tx, now, audit.Record{Reason: what, By: "broker"})
		}
		return nil
	})
	if err != nil {
		return err
	}
	return disabled(what)
}

// watch stops a process under a switch, or when its plugin is disabled or replaced. Between
// calls it also stops one that is idle, or was started under another policy.
func (h *Host) watch(s *slot, p *process, pin *Pin) {
	tick := time.NewTicker(watchEvery)
	defer tick.Stop()
	var seq, first, version int64
	for {
		over, switches := false, h.ledger.Latched()
		err := h.ledger.Read(func(tx *ledger.ReadTx) error {
			if version = tx.Policy; first == 0 {
				first = version
			}
			if switches = append(switches, tx.Switches()...); seq != tx.Seq {
				now := Pins.Get(tx, pin.Name)
				seq, over = tx.Seq, now == nil || now.Disabled != "" || now.Request != pin.Request
			}
			return nil
		})
		for subject := range s.subjects.Range {
			over = over || ledger.Stops(switches, subject.(string))
		}
		if over || err != nil {
			p.stop()
			return
		}
		select {
		case s.turn <- struct{}{}:
			if s.process == p && (version != first || time.Since(s.used) > idleFor) {
				s.end()
			}
			<-s.turn
		default:
		}
		select {
		case <-p.worker.Done():
			return
		case <-tick.C:
		}
	}
}
