package monitor

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"countersign/internal/monitor/gate"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// work is all that this process is doing in the background, which a shutdown waits for.
type work struct {
	ctx   context.Context // ends when the broker stops waiting for it
	abort context.CancelFunc
	all   sync.WaitGroup

	mu       sync.Mutex
	attempts map[*attempt]bool
	running  map[string]map[string]bool // by kind, the names of those that are running
}

// attempt is one try at carrying out a request, from before the gate until its outcome is recorded. The switch cancels it at
// any step. It exists before its claim commits, so a running request without one was left by a crash.
type attempt struct {
	id      string
	who     policy.Caller
	effect  effect.Effect // nil if the action is not set up
	ctx     context.Context
	cancel  context.CancelFunc
	claimed atomic.Pointer[claimed] // nil until the claim

	// ending is set, and ended closed, once its effect has returned. recorded is set before done is closed, if it recorded the outcome.
	ending   result
	ended    chan struct{}
	recorded *request.Request

	work    *work
	started bool          // a goroutine performs it, and will finish it
	done    chan struct{} // closed when it is finished
}

// claimed is what an attempt was claimed with.
type claimed struct {
	request  request.Request
	resolved action.Resolved
	options  policy.Options
}

// begin returns a new attempt. The caller must release it.
func (w *work) begin(r *request.Request, e effect.Effect) *attempt {
	t := &attempt{id: r.ID, who: r.Caller, effect: e, work: w, ended: make(chan struct{}), done: make(chan struct{})}
	t.ctx, t.cancel = context.WithCancel(w.ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.attempts[t] = true
	w.all.Add(1)
	return t
}

func (t *attempt) isClaimed() bool { return t.claimed.Load() != nil }

// release finishes an attempt that was never started.
func (t *attempt) release() {
	if !t.started {
		t.finish()
	}
}

func (t *attempt) finish() {
	t.cancel()
	close(t.done)
	t.work.mu.Lock()
	defer t.work.mu.Unlock()
	delete(t.work.attempts, t)
	t.work.all.Done()
}

// wait waits until the attempt is finished, ctx ends or the time is up. It returns what the attempt recorded, if anything, and the time that is left.
func (t *attempt) wait(ctx context.Context, within time.Duration) (*request.Request, time.Duration) {
	deadline := time.Now().Add(within)
	select {
	case <-t.done:
		return t.recorded, time.Until(deadline)
	case <-ctx.Done():
	case <-time.After(within):
	}
	return nil, time.Until(deadline)
}

// revoked reports whether the attempt's run has ended, or a newer policy would not have let it start as it did.
func (t *attempt) revoked(tx *ledger.ReadTx, pol *active) bool {
	if t.who.Run != "" && ledger.Runs.Get(tx, t.who.Run) == nil {
		return true
	}
	c := t.claimed.Load()
	if c == nil || pol.version <= c.request.Policy || t.who.Subject == "" {
		return false
	}
	d := gate.Prepare(pol.Policy, t.who, c.request.Action, c.resolved, tx.Now).Verdict(gate.State{Now: tx.Now})
	if d.Verdict == policy.Deny || d.Verdict == policy.NeedApproval && c.request.Verdict == policy.Allow.String() {
		return true
	}
	for name, was := range c.options.Ceilings {
		if d.Options.Ceilings[name] < was {
			return true
		}
	}
	same := maps.EqualFunc(d.Options.Words, c.options.Words, slices.Equal) && maps.Equal(d.Options.Flags, c.options.Flags)
	s := pol.Subjects[t.who.Subject]
	return !same || s == nil || s.Workspace != t.who.Workspace
}

// inFlight returns the attempts. A request has two if it was sent again while this broker was taken for dead.
func (w *work) inFlight() []*attempt {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.attempts))
}

// runOnce runs do in a goroutine, unless one of that kind and name is running already, or limit of that kind are.
// After a failure it pauses, so that the next sweep does not try again at once.
func (w *work) runOnce(kind, name string, limit int, do func(context.Context) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running[kind][name] || len(w.running[kind]) >= limit {
		return
	}
	if w.running[kind] == nil {
		w.running[kind] = map[string]bool{}
	}
	w.running[kind][name] = true
	w.all.Go(func() {
		pauseAfter(w.ctx, recoverPanic(func() error { return do(w.ctx) }))
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.running[kind], name)
	})
}

func pauseAfter(ctx context.Context, err error) {
	if err != nil {
		select {
		case <-ctx.Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// recoverPanic turns a panic into effect.ErrPanicked, so that it fails one request and not the broker.
func recoverPanic(do func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("panic", "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
			err = effect.ErrPanicked
		}
	}()
	return do()
}
