package plugin

import (
	"context"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/slots"
)

// maxTrials is how many trials run at once. A subject has at most one of them.
const maxTrials = 4

var errStoppedWaiting = effect.Refuse(reasons.Interrupted, "it was stopped, or ran out of time, while it waited behind another request, and nothing ran; ask again")

// trialQueue limits the trials that run at once. Its zero value is ready.
type trialQueue struct{ pool slots.Pool }

func (q *trialQueue) acquire(ctx context.Context, subject string) (release func(), err error) {
	// guard "plugins: a subject has one trial at a time"
	release, err = q.pool.Acquire(ctx, subject, slots.Limits{Total: maxTrials, PerSubject: 1})
	if err != nil {
		return nil, errStoppedWaiting
	}
	return release, nil
}

// acquire takes a slot's lock, unless ctx ends first.
func acquire(ctx context.Context, lock chan struct{}) error {
	select {
	case lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return errStoppedWaiting
	}
}
