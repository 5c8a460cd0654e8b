package process

import (
	"context"
	"time"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/slots"
)

// queueLimits keeps one subject from taking every slot.
var queueLimits = slots.Limits{Total: 16, PerSubject: 4}

// Queue lets only so many programs run at once. It runs in the broker's own process, since each workspace has a worker of its own.
type Queue struct {
	effect.Effect
	pool slots.Pool
}

// Perform waits for a slot, for at most the job's timeout, and then performs.
func (q *Queue) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	waiting, cancel := context.WithTimeout(ctx, max(timeoutOf(job), time.Second))
	defer cancel()
	release, err := q.pool.Acquire(waiting, job.Caller.Subject, queueLimits)
	if err != nil && ctx.Err() != nil {
		return effect.Outcome{}, errInterrupted
	}
	if err != nil {
		return effect.Outcome{}, effect.Refuse(reasons.Busy, "too many programs are running, so this one did not start; try again when one has ended")
	}
	defer release()
	return q.Effect.Perform(ctx, job)
}
