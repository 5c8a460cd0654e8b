package broker

import (
	"context"
	"sync"

	"countersign/internal/ledger"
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
	request, subject string
	ctx              context.Context
	cancel           context.CancelFunc
}

func (w *work) acting(r *ledger.Request) *task {
	t := &task{request: r.ID, subject: r.Subject}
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

func (w *work) finish(t *task) {
	t.cancel()
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.tasks, t)
	w.all.Done()
}

// inHand returns the tasks by request.
func (w *work) inHand() map[string]*task {
	w.mu.Lock()
	defer w.mu.Unlock()
	tasks := make(map[string]*task, len(w.tasks))
	for t := range w.tasks {
		tasks[t.request] = t
	}
	return tasks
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
