// Package slots limits how many jobs run at once, in all and for each subject.
package slots

import (
	"context"
	"sync"
)

// Limits are the most slots that can be taken at once.
type Limits struct{ Total, PerSubject int }

// Pool is a semaphore with a share for each subject. Its zero value is ready.
type Pool struct {
	mu       sync.Mutex
	all      chan struct{}
	subjects map[string]chan struct{}
}

// Acquire waits for a slot until ctx ends. A subject's further jobs queue behind its own, so they
// delay nobody else's. Every call on a pool must give the same limits.
func (p *Pool) Acquire(ctx context.Context, subject string, limits Limits) (release func(), err error) {
	own, all := p.semaphores(subject, limits)
	select {
	case own <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case all <- struct{}{}:
	case <-ctx.Done():
		<-own
		return nil, ctx.Err()
	}
	return func() {
		<-all
		<-own
	}, nil
}

func (p *Pool) semaphores(subject string, limits Limits) (own, all chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.all == nil {
		p.all = make(chan struct{}, limits.Total)
		p.subjects = map[string]chan struct{}{}
	}
	if p.subjects[subject] == nil {
		p.subjects[subject] = make(chan struct{}, limits.PerSubject)
	}
	return p.subjects[subject], p.all
}
