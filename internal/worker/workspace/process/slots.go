package process

import (
	"context"
	"sync"
	"time"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
)

// How many programs run at once. One subject cannot take every slot.
const (
	maxRunning    = 16
	maxPerSubject = 4
)

// Queue lets only so many programs run at once. It runs in the broker's own process, since each workspace has a worker of its own.
type Queue struct {
	effect.Effect
	slots slots
}

// Perform waits for a slot, and then performs.
func (q *Queue) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	release, err := q.slots.take(ctx, job.Caller.Subject, timeoutOf(job))
	if err != nil {
		return effect.Outcome{}, err
	}
	defer release()
	return q.Effect.Perform(ctx, job)
}

// slots hands out the slots. Its zero value is ready.
type slots struct {
	mu       sync.Mutex
	all      chan struct{}
	subjects map[string]chan struct{}
}

// take waits for a slot, for at most timeout.
func (s *slots) take(ctx context.Context, subject string, timeout time.Duration) (release func(), err error) {
	s.mu.Lock()
	if s.all == nil {
		s.all, s.subjects = make(chan struct{}, maxRunning), map[string]chan struct{}{}
	}
	if s.subjects[subject] == nil {
		s.subjects[subject] = make(chan struct{}, maxPerSubject)
	}
	queues := []chan struct{}{s.subjects[subject], s.all}
	s.mu.Unlock()

	taken := 0
	release = func() {
		for _, queue := range queues[:taken] {
			<-queue
		}
	}
	deadline := time.After(max(timeout, time.Second))
	for _, queue := range queues {
		select {
		case queue <- struct{}{}:
			taken++
		case <-ctx.Done():
			release()
			return nil, errInterrupted
		case <-deadline:
			release()
			return nil, effect.Refuse(reasons.Busy, "too many programs are running, so this one did not start; try again when one has ended")
		}
	}
	return release, nil
}
