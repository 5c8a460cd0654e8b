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

// work is what this process has in hand.
type work struct {
	ctx   context.Context // ends when the broker stops waiting for it
	abort context.CancelFunc
	all   sync.WaitGroup

	mu     sync.Mutex
	tasks  map[*task]bool
	chores map[string]map[string]bool // by kind, the names of those that are running
}

// task is one attempt at a request, from before the gate until its outcome is recorded. The switch cancels it at
// any step. It exists before its claim commits, so a running request without one was left by a crash.
type task struct {
	id      string
	who     policy.Caller
	ctx     context.Context
	cancel  context.CancelFunc
	claimed atomic.Pointer[claimed] // nil until the claim

	work    *work
	started bool          // a goroutine performs it, and will finish it
	done    chan struct{} // closed when it is finished
}

// claimed is what a task was claimed with.
type claimed struct {
	request  request.Request
	resolved action.Resolved
	options  policy.Options
}

// begin returns a new task. The caller must release it.
func (w *work) begin(r *request.Request) *task {
	t := &task{id: r.ID, who: r.Caller, work: w, done: make(chan struct{})}
	t.ctx, t.cancel = context.WithCancel(w.ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tasks[t] = true
	w.all.Add(1)
	return t
}

// release finishes a task that was never started.
func (t *task) release() {
	if !t.started {
		t.finish()
	}
}

func (t *task) finish() {
	t.cancel()
	close(t.done)
	t.work.mu.Lock()
	defer t.work.mu.Unlock()
	delete(t.work.tasks, t)
	t.work.all.Done()
}

// wait waits until the task is finished, ctx ends or the time is up. It returns the time that is left.
func (t *task) wait(ctx context.Context, within time.Duration) time.Duration {
	deadline := time.Now().Add(within)
	select {
	case <-t.done:
	case <-ctx.Done():
	case <-time.After(within):
	}
	return time.Until(deadline)
}

// revoked reports whether the task's run has ended, or a newer policy would not have let it start as it did.
func (t *task) revoked(tx *ledger.ReadTx, pol *active) bool {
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

// inHand returns the tasks. A request has two if it was sent again while this broker was taken for dead.
func (w *work) inHand() []*task {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.tasks))
}

// chore runs do in the background, unless a chore of that kind and name is running already, or limit of that kind are.
// After a failure it rests, so that it is not tried again at once.
func (w *work) chore(kind, name string, limit int, do func(context.Context) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.chores[kind][name] || len(w.chores[kind]) >= limit {
		return
	}
	if w.chores[kind] == nil {
		w.chores[kind] = map[string]bool{}
	}
	w.chores[kind][name] = true
	w.all.Go(func() {
		rest(w.ctx, protect(func() error { return do(w.ctx) }))
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.chores[kind], name)
	})
}

func rest(ctx context.Context, err error) {
	if err != nil {
		select {
		case <-ctx.Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// protect turns a panic into effect.ErrPanicked, so that it fails one request and not the broker.
func protect(do func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("panic", "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
			err = effect.ErrPanicked
		}
	}()
	return do()
}
