package plugin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/effects/network"
	"countersign/internal/host/supervisor"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/rpc"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/tools"
)

const (
	startTimeout  = 25 * time.Second // to copy the code, start it and list its tools
	watchInterval = 200 * time.Millisecond
	idleTimeout   = 15 * time.Minute
	maxBackOff    = time.Minute
)

// Host supervises the plugins' processes. They die with the broker.
type Host struct {
	config  *config.Config
	ledger  *ledger.Ledger
	workers *supervisor.Supervisor
	network *network.Host
	trials  trialQueue

	mu    sync.Mutex
	slots map[slotKey]*slot
}

// NewHost returns a Host, which starts nothing until it is asked to.
func NewHost(c *config.Config, l *ledger.Ledger, workers *supervisor.Supervisor, proxy *network.Host) *Host {
	return &Host{config: c, ledger: l, workers: workers, network: proxy, slots: map[slotKey]*slot{}}
}

// RemoveStaleCopies removes the private copies that an earlier broker left. Only the owner of the state may call it.
func RemoveStaleCopies(c *config.Config) error {
	return os.RemoveAll(filepath.Join(c.StateDir, "plugins"))
}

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
	err = h.ledger.Read(func(tx *ledger.ReadTx) error {
		pin = Pins.Get(tx, name)
		return nil
	})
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
	at := slotKey{plugin: pin.Name, workspace: job.Caller.Workspace}
	if at.workspace == "" || pin.Network { // What one subject may fetch is not for another to find.
		at.subject = job.Caller.Subject
	}
	h.mu.Lock()
	if h.slots[at] == nil {
		h.slots[at] = &slot{lock: make(chan struct{}, 1)}
	}
	s := h.slots[at]
	h.mu.Unlock()

	ready, cancel := context.WithTimeout(ctx, timeout+startTimeout)
	defer cancel()
	if err := acquire(ready, s.lock); err != nil {
		return nil, err
	}
	defer func() {
		s.used = time.Now()
		<-s.lock
	}()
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
	s.process.calling.Store(&calling{monitor.Carrier{Caller: job.Caller}, limited})
	defer s.process.calling.Store(nil)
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
