package plugin

import (
	"context"
	"sync"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
)

// maxTrials is how many trials run at once. A subject has at most one of them.
const maxTrials = 4

// trialTurns hands out the slots for trials. Its zero value is ready.
type trialTurns struct {
	mu       sync.Mutex
	all      chan struct{}
	subjects map[string]chan struct{}
}

// acquire waits for a slot. A subject's further trials wait behind its own, and so ahead of nobody else's.
func (t *trialTurns) acquire(ctx context.Context, subject string) (release func(), err error) {
	t.mu.Lock()
	if t.all == nil {
		t.all, t.subjects = make(chan struct{}, maxTrials), map[string]chan struct{}{}
	}
	if t.subjects[subject] == nil {
		// guard "plugins: a subject has one trial at a time"
		t.subjects[subject] = make(chan struct{}, 1)
	}
	own := t.subjects[subject]
	t.mu.Unlock()

	if err := acquire(ctx, own); err != nil {
		return nil, err
	}
	if err := acquire(ctx, t.all); err != nil {
		<-own
		return nil, err
	}
	return func() {
		<-t.all
		<-own
	}, nil
}

func acquire(ctx context.Context, lock chan struct{}) error {
	select {
	case lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return effect.Refuse(reasons.Interrupted, "it was stopped, or ran out of time, while it waited behind another request, and nothing ran; ask again")
	}
}
