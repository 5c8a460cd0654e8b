// Package supervisor starts the broker's workers, lends them out for calls, and replaces them.
//
// A worker is started by the first call that needs it, and again by the first call after it has died.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"countersign/internal/worker"
	"countersign/internal/worker/confine"
	"countersign/internal/worker/rpc"
)

// Supervisor keeps the workers that jobs share. Its zero value is ready.
type Supervisor struct {
	mu     sync.Mutex
	slots  map[string]*slot
	closed bool
	all    map[*Process]bool // also those that were replaced, and still finish their calls

	lastStarted atomic.Bool // the latest worker did start
}

// slot holds the current process of one worker. Whoever has lock may replace it.
type slot struct {
	lock    chan struct{}
	process atomic.Pointer[Process]
}

// Spec describes a worker.
type Spec struct {
	Setup worker.Setup
	Of    string // what it serves, if its kind has several, such as a workspace
	// Places opens what the worker may use. It is called for each job, since a name may have come to
	// mean another file. A worker that was started with other files is replaced.
	Places func() []confine.Place
	Files  []*os.File    // for the worker to inherit
	Idle   time.Duration // how long it stays without a call; 0 is for good
}

func (s Spec) name() string { return strings.TrimSpace(string(s.Setup.Kind) + " " + s.Of) }

// Worker is an rpc.Target for the worker that a spec describes.
type Worker struct {
	supervisor *Supervisor
	spec       Spec
}

// Worker returns the target for a spec. It starts nothing. Specs of one kind with the same Of must be alike.
func (s *Supervisor) Worker(spec Spec) Worker { return Worker{s, spec} }

// Use implements rpc.Target.
func (w Worker) Use(ctx context.Context, call func(*rpc.Line) error) error {
	err := w.useOnce(ctx, call)
	// guard "workers: only a call that was not sent is tried again"
	if errors.Is(err, rpc.ErrClosed) { // It died while it was idle.
		return w.useOnce(ctx, call)
	}
	return err
}

func (w Worker) useOnce(ctx context.Context, call func(*rpc.Line) error) error {
	p, err := w.acquire(ctx)
	if err != nil {
		return fmt.Errorf("%w: worker %s: %w", rpc.ErrNotSent, w.spec.name(), err)
	}
	defer p.release()
	err = p.Use(ctx, call)
	if errors.Is(err, rpc.ErrClosed) {
		p.retire()
	}
	return err
}

// Running returns the worker's process, or nil if it has none. It starts nothing, and never waits for a start.
func (w Worker) Running() *Process {
	p := w.supervisor.slot(w.spec.name()).process.Load()
	if p == nil || p.Ended() {
		return nil
	}
	return p
}

// acquire returns a process that may use what the spec's places are now. The caller must release it.
func (w Worker) acquire(ctx context.Context) (*Process, error) {
	s := w.supervisor.slot(w.spec.name())
	select {
	case s.lock <- struct{}{}:
		defer func() { <-s.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	places := w.spec.open()
	defer closePlaces(places)

	if p := s.process.Load(); p != nil {
		// guard "workers: one whose places have changed is replaced"
		if p.hasPlaces(places) {
			if ok := p.retain(); ok {
				return p, nil
			}
		}
		p.retire()
	}
	p, err := w.supervisor.start(ctx, w.spec, places)
	if err != nil {
		return nil, err
	}
	s.process.Store(p)
	return p, nil
}

func (s *Supervisor) slot(name string) *slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slots == nil {
		s.slots = map[string]*slot{}
	}
	if s.slots[name] == nil {
		s.slots[name] = &slot{lock: make(chan struct{}, 1)}
	}
	return s.slots[name]
}

// Start starts a worker that is the caller's alone, and is never replaced. The caller must stop it.
func (s *Supervisor) Start(ctx context.Context, spec Spec) (*Process, error) {
	places := spec.open()
	defer closePlaces(places)
	return s.start(ctx, spec, places)
}

// start returns a process that is ready, and has one reference.
func (s *Supervisor) start(ctx context.Context, spec Spec, places []confine.Place) (_ *Process, err error) {
	defer func() { s.lastStarted.Store(err == nil) }()
	p, err := launch(spec, places)
	if err != nil {
		return nil, err
	}
	if ok := s.track(p); !ok {
		p.Stop()
		return nil, errors.New("the broker is stopping")
	}
	ctx, cancel := context.WithTimeout(ctx, startWithin)
	defer cancel()
	if _, err := worker.Ready.Call(ctx, p, struct{}{}); err != nil {
		p.Stop()
		return nil, errors.New("it did not start: " + err.Error()) // Not wrapped: no job was lost.
	}
	return p, nil
}

// track notes a process until it ends, unless the supervisor is closed.
func (s *Supervisor) track(p *Process) (ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	if s.all == nil {
		s.all = map[*Process]bool{}
	}
	s.all[p] = true
	go func() {
		<-p.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.all, p)
	}()
	return true
}

// Close stops every worker, and starts no more.
func (s *Supervisor) Close() {
	s.mu.Lock()
	s.closed = true
	all := slices.Collect(maps.Keys(s.all))
	s.mu.Unlock()
	for _, p := range all {
		p.Stop()
	}
}

// Check returns why no worker can be started, or nil. Unless the latest one did start, it tries one that has no job.
func (s *Supervisor) Check(ctx context.Context) error {
	if s.lastStarted.Load() {
		return nil
	}
	p, err := s.Start(ctx, Spec{Setup: worker.Setup{Kind: worker.Records}})
	if err != nil {
		return err
	}
	p.Stop()
	return nil
}
