package plugin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"syscall"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/tools"
	"countersign/internal/worker/workspace/files"
	"countersign/pkg/audit"
)

// prepare leaves in the slot a process that runs the pinned code, as pinned, and offers the pinned tools.
// It returns the plugin's secrets, by name.
func (h *Host) prepare(ctx context.Context, s *slot, job effect.Job, pin *Known) (secrets map[string]string, err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	// It may have been disabled or replaced while this call waited in the queue.
	now, err := h.Enabled(pin.Name)
	if err != nil {
		return secrets, err
	}
	if now.Request != pin.Request {
		return secrets, effect.Refuse(reasons.Stale, "the plugin has changed; ask again")
	}
	if !slices.Equal(bindings(job.Secrets, pin.Name), pin.Secrets) {
		return secrets, h.disableChanged(s, pin.Pin, "secrets_changed")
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
	l := launch{want: &pin.Code, at: slotOf(job.Caller, pin.Pin), root: job.Root, policy: job.Version}
	if pin.Network {
		l.network = h.network.Network(job.Caller)
	}
	if pin.URL != "" && checkRemote(pin.Setup, job.Secrets) != nil {
		return secrets, h.disableChanged(s, pin.Pin, "secrets_changed")
	}
	secrets = map[string]string{}
	for _, b := range pin.Secrets {
		value, err := job.ReadSecret(b.Name)
		if err != nil {
			return secrets, fmt.Errorf("secret %s: %w", b.Name, err)
		}
		l.give(pin.Setup, job.Secrets[b.Name], value)
		secrets[b.Name] = value
	}
	if s.request != pin.Request {
		s.failures.Store(0)
		s.retry = time.Time{}
	}
	metadata := s.folder.metadata(ctx, pin.Setup)
	if ctx.Err() != nil {
		return secrets, ctx.Err()
	}
	if s.process != nil && (s.process.ended() || s.request != pin.Request || s.metadataHash != metadata || !reflect.DeepEqual(s.launch, l)) {
		s.close()
	}
	fresh := s.process == nil
	if fresh {
		if wait := time.Until(s.retry); wait > 0 {
			return secrets, effect.Refuse(reasons.PluginUnavailable, "the plugin keeps failing; try again in %v", wait.Truncate(time.Second)+time.Second)
		}
		s.request, s.launch, s.metadataHash = pin.Request, l, metadata
		s.subjects.Clear()
		// These are not compared above: a neighbour can change what is hidden, and must not be able to restart the plugin.
		l.hide, l.workspace = sandbox.RealPaths(job.Hidden, job.Roots), workspace
		s.process, err = h.start(ctx, pin.Setup, l)
		if _, differs := errors.AsType[codeError](err); differs && ctx.Err() == nil && !errors.Is(err, syscall.ENOSPC) {
			slog.Warn("a plugin's code has changed", "plugin", pin.Name, "error", forLog(err.Error()))
			return secrets, h.disableChanged(s, pin.Pin, "code_changed")
		}
		if err != nil {
			return secrets, err
		}
		go h.watch(s, s.process, pin.Pin)
	}
	s.subjects.Store(job.Caller.Subject, true)
	defer context.AfterFunc(ctx, s.process.stop)()
	if fresh {
		err = s.process.open(ctx)
	}
	var offered string
	if err == nil {
		offered, err = tools.Offers.Call(ctx, s.process.worker, struct{}{})
	}
	// guard "plugins: changed tools disable one"
	if err == nil && offered != pin.offers {
		err = h.disableChanged(s, pin.Pin, "tools_changed")
	}
	if err == nil {
		err = ctx.Err()
	}
	return secrets, err
}

// disableChanged disables a plugin, for every workspace and broker.
func (h *Host) disableChanged(s *slot, pin *Pin, what string) error {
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

// prepareAgain is prepare. A remote server may have ended its session or its token, so that has a second try, with new ones.
func (h *Host) prepareAgain(ctx context.Context, s *slot, job effect.Job, pin *Known) (secrets map[string]string, err error) {
	secrets, err = h.prepare(ctx, s, job, pin)
	if _, refused := errors.AsType[*effect.Refusal](err); err == nil || refused || pin.URL == "" || ctx.Err() != nil {
		return secrets, err
	}
	s.end()
	for _, b := range pin.Secrets {
		h.secrets.Doubt(job.Secrets[b.Name])
	}
	return h.prepare(ctx, s, job, pin)
}
