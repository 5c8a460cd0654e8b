package plugin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/effects/network"
	"countersign/internal/host/renewal"
	"countersign/internal/host/supervisor"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request/reasons"
	"countersign/internal/worker"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/rpc"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/sandbox/space"
	"countersign/internal/worker/schemas"
	"countersign/internal/worker/tools"
	"countersign/pkg/policy"
)

const (
	startTimeout  = 25 * time.Second // to copy the code, start it and list its tools
	checkTimeout  = 5 * time.Second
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
	secrets *renewal.Secrets
	trials  trialQueue
	known   sync.Map // the *Known that was last read of each name

	mu    sync.Mutex
	slots map[slotKey]*slot
}

// NewHost returns a Host, which starts nothing until it is asked to.
func NewHost(c *config.Config, l *ledger.Ledger, workers *supervisor.Supervisor, proxy *network.Host, secrets *renewal.Secrets) *Host {
	return &Host{config: c, ledger: l, workers: workers, network: proxy, secrets: secrets, slots: map[slotKey]*slot{}}
}

// RemoveStaleCopies removes the private copies that an earlier broker left. Only the owner of the state may call it.
func RemoveStaleCopies(c *config.Config) error {
	return os.RemoveAll(filepath.Join(c.StateDir, "plugins"))
}

func (h *Host) store() space.Store { return space.Store(h.config.Sandboxes()) }

// Close lets each plugin that is between calls save and exit.
func (h *Host) Close() {
	h.mu.Lock()
	slots := slices.Collect(maps.Values(h.slots))
	h.mu.Unlock()
	var closing sync.WaitGroup
	defer closing.Wait()
	for _, s := range slots {
		closing.Go(func() {
			soon, cancel := context.WithTimeout(context.Background(), watchInterval)
			defer cancel()
			if err := acquire(soon, s.lock); err == nil {
				s.close()
				<-s.lock
			}
		})
	}
}

// CheckArguments returns what is wrong with a call's arguments by a pinned schema, or "".
func (h *Host) CheckArguments(ctx context.Context, pin *Known, call schemas.Call) (problem string, err error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return schemas.Check.Call(ctx, h.workers.Worker(supervisor.Spec{Setup: worker.Setup{Kind: worker.Schemas}, Of: pin.Name, Idle: idleTimeout}), call)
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

// slotOf says which process serves a caller. What one subject may fetch is not for another to find.
func slotOf(who policy.Caller, pin *Pin) slotKey {
	at := slotKey{plugin: pin.Name, workspace: who.Workspace}
	if at.workspace == "" || pin.Network || pin.URL != "" {
		at.subject = who.Subject
	}
	return at
}

// Call sends a plugin one call, and returns the result without the plugin's secrets. After a *effect.Refusal nothing was sent.
func (h *Host) Call(ctx context.Context, job effect.Job, pin *Known, method rpc.Method[tools.Call, map[string]any], call tools.Call) (map[string]any, error) {
	at, timeout := slotOf(job.Caller, pin.Pin), time.Duration(job.Options.Ceilings["timeout"])*time.Millisecond
	call.MaxResult = job.Options.Ceilings["max_result"]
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
		if s.process == nil {
			s.folder.close()
		}
		<-s.lock
	}()
	var err error
	call.Secrets, err = h.prepareAgain(ctx, s, job, pin)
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
	result, err := method.Call(limited, s.process.worker, call)
	switch {
	case err == nil:
		s.failures.Store(0)
		return result, nil
	case ctx.Err() != nil:
		s.end() // Being stopped is no failure of the plugin's.
	default:
		s.fail()
	}
	if errors.Is(err, rpc.ErrNotSent) || errors.Is(err, tools.ErrUnreached) {
		return nil, effect.Refuse(reasons.PluginUnavailable, "the plugin stopped before it was sent the call; try again")
	}
	hide := tools.Scrubber(call.Secrets)
	return nil, fmt.Errorf("plugin %s: %s", pin.Name, hide.String(err.Error()))
}

var errNoSandbox = effect.Refuse(reasons.NoSandbox, "this host lacks the sandbox that plugins need; an administrator should read the broker's log, and run 'countersign-broker sandbox'")

func unavailable(err error, message string) error {
	if errors.Is(err, sandbox.ErrUnavailable) {
		return errNoSandbox
	}
	return effect.Refuse(reasons.PluginUnavailable, "%s", message)
}
