package broker

import (
	"context"
	"maps"
	"slices"
	"sync"

	"countersign/internal/ledger"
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
	chores map[string]bool
}

// task is an effect being performed.
type task struct {
	request  ledger.Request // as claimed
	resolved action.Resolved
	options  policy.Options
	ctx      context.Context
	cancel   context.CancelFunc
}

func (w *work) acting(r *ledger.Request, options policy.Options) *task {
	t := &task{request: *r, resolved: r.Body.Plan.Resolved, options: options}
	t.ctx, t.cancel = context.WithCancel(w.ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tasks == nil {
		w.tasks = map[*task]bool{}
	}
	w.tasks[t] = true
	w.all.Add(1)
	return t
}

// revoked reports whether the task's run has ended, or a newer policy would not have let it start as it did.
func (t *task) revoked(tx *ledger.Tx, pol *active) bool {
	r := &t.request
	if r.Run != "" && ledger.Runs.Get(tx, r.Run) == nil {
		return true
	}
	if pol.version <= r.Policy || r.Subject == "" {
		return false
	}
	d, s := pol.Decide(r.Caller, r.Action, t.resolved, tx.Now), pol.Subjects[r.Subject]
	for name, was := range t.options.Ceilings {
		if d.Options.Ceilings[name] < was {
			return true
		}
	}
	same := maps.EqualFunc(d.Options.Words, t.options.Words, slices.Equal) && maps.Equal(d.Options.Flags, t.options.Flags)
	return !same || s == nil || s.Workspace != r.Workspace || d.Verdict == policy.Deny || d.Verdict == policy.NeedApproval && r.Verdict == policy.Allow.String()
}

func (w *work) finish(t *task) {
	t.cancel()
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.tasks, t)
	w.all.Done()
}

// inHand returns the tasks. A request has two if it was sent again while this broker was taken for dead.
func (w *work) inHand() []*task {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.tasks))
}

// chore runs do in the background, unless a chore of that name is running already, or limit chores are.
func (w *work) chore(name string, limit int, do func(context.Context)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.chores[name] || len(w.chores) >= limit {
		return
	}
	if w.chores == nil {
		w.chores = map[string]bool{}
	}
	w.chores[name] = true
	w.all.Go(func() {
		do(w.ctx)
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.chores, name)
	})
}
