package schedule

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

const (
	pollInterval = 250 * time.Millisecond
	// grace lets a firing get its facts when the broker is stopping. Cut short, it would be recorded as failed.
	grace      = 3 * time.Second
	retryAfter = 5 * time.Second
)

// Scheduler fires the schedules of a ledger. Several may share one.
type Scheduler struct {
	Ledger *ledger.Ledger
	// Submit submits a request. For an idempotency key that it has seen, it returns the earlier request.
	Submit func(ctx context.Context, who policy.Caller, call action.Call, key string) (client.Answer, error)
}

// Run fires schedules as they come due, until ctx ends.
func (s Scheduler) Run(ctx context.Context) {
	work, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	var firing sync.WaitGroup
	var busy sync.Map
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			timer := time.AfterFunc(grace, abort)
			firing.Wait()
			timer.Stop()
			return
		case <-ticker.C:
		}
		for _, id := range s.due() {
			_, taken := busy.LoadOrStore(id, true)
			if taken {
				continue
			}
			firing.Go(func() {
				defer busy.Delete(id)
				if err := s.fire(work, id); err != nil {
					slog.Warn("a schedule will be tried again", "schedule", id, "error", err)
					select {
					case <-ctx.Done():
					case <-time.After(retryAfter):
					}
				}
			})
		}
	}
}

func (s Scheduler) due() (ids []string) {
	_ = s.Ledger.Read(func(tx *ledger.ReadTx) error { // The broker reports a ledger that cannot be read.
		for _, each := range stored.All(tx) {
			if each.expired(tx) || !tx.Now.Before(each.Next) && s.firesHere(tx, each) {
				ids = append(ids, each.ID)
			}
		}
		return nil
	})
	return ids
}

// firesHere reports whether this broker should fire a schedule. Normally the broker that created it does, since
// the files are on its host. If that broker is dead, any other fires the actions that need only a provider.
func (s Scheduler) firesHere(tx *ledger.ReadTx, due *schedule) bool {
	if !s.Ledger.Fleet() || due.Broker == "" || due.Broker == s.Ledger.Broker {
		return true
	}
	spec, _ := action.Lookup(due.Call.Action)
	return spec.Portable && tx.Dead(due.Broker)
}

// fire submits the firing that is due, and only then moves the schedule on. Its key
// names the time that was due, so after a crash, or on another broker, it is the same request.
func (s Scheduler) fire(ctx context.Context, id string) error {
	var due *schedule
	err := s.Ledger.Write(func(tx *ledger.Tx) error {
		due = takeDue(tx, id)
		return nil
	})
	if due == nil || err != nil {
		return err
	}
	answer, err := s.Submit(ctx, due.Owner, due.Call, fmt.Sprintf("schedule %s %d", id, due.Next.UnixMilli()))
	if err != nil {
		return err
	}
	if !answer.Repeat {
		slog.Info("fired", "schedule", id, "request", answer.ID)
	}
	return s.Ledger.Write(func(tx *ledger.Tx) error {
		now := stored.Get(tx, id)
		if now == nil || now.Revision != due.Revision {
			withdraw(tx, answer.ID)
		}
		if now != nil && now.Next.Equal(due.Next) {
			now.Fired++
			now.Last = answer.ID
			now.advance(tx)
		}
		return nil
	})
}

// takeDue returns a schedule that should fire now. It ends one that has
// expired, and skips a firing while the previous one is unsettled.
func takeDue(tx *ledger.Tx, id string) *schedule {
	s := stored.Get(tx, id)
	switch {
	case s == nil:
	case s.expired(tx.ReadTx):
		s.end(tx, audit.Record{Reason: "schedule_expired"})
	case tx.Now.Before(s.Next):
	case unsettled(tx.Brief(s.Last)):
		s.advance(tx)
	default:
		return s
	}
	return nil
}

func unsettled(r *request.Request) bool {
	return r != nil && (r.Waiting() || r.Status == request.Running || r.Status == request.Unknown)
}

// advance sets Next to the first firing time in the future, however many were missed.
func (s *schedule) advance(tx *ledger.Tx) {
	s.Next = s.Next.Add((max(tx.Now.Sub(s.Next), 0)/s.Every + 1) * s.Every)
	stored.Put(tx, s.ID, s)
}
