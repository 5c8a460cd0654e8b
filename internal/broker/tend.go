package broker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"time"

	"countersign/internal/approval"
	"countersign/internal/backup"
	"countersign/internal/effect"
	"countersign/internal/ledger"
	"countersign/pkg/action"
)

const (
	// lookEvery is how soon the broker notices what another process, such as kill, has written.
	lookEvery = 100 * time.Millisecond
	// An effect is sent again at most maxResends times, and well inside the day for which Stripe remembers its key.
	maxResends   = 8
	resendWithin = 12 * time.Hour
	// maxReadBacks bounds the chores that read providers, so that a backlog does not run into their rate limits.
	maxReadBacks = 8
)

func backOff(n int) time.Duration { return min(time.Second<<min(n, 20), time.Hour) }

// tend moves on all that does not move by itself, at every change and each second, until ctx ends.
func (b *Broker) tend(ctx context.Context) {
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	var said string
	var swept time.Time
	for ctx.Err() == nil {
		changed := b.ledger.Changed()
		if err := b.tendOnce(); err == nil {
			said = ""
		} else if err.Error() != said {
			slog.Error("the broker cannot do its work", "error", err)
			said = err.Error()
		}
		if time.Since(swept) > min(time.Minute, b.config.Retention) {
			b.work.chore("sweep", math.MaxInt, func(context.Context) { b.sweep() })
			swept = time.Now()
		}
		time.Sleep(2 * time.Millisecond) // Changes come in bursts.
	idle:
		for range time.Second / lookEvery {
			select {
			case <-changed:
				break idle
			case <-ctx.Done():
				break idle
			case <-look.C:
				if len(b.ledger.Latched()) > 0 || b.ledger.Read(func(*ledger.Tx) error { return nil }) != nil {
					break idle
				}
			}
		}
	}
}

func (b *Broker) tendOnce() error {
	stopped := b.ledger.Latched()
	latched := len(stopped) > 0
	unloaded := b.Refresh()
	pol := b.active.Load()
	var open, due []*ledger.Request
	var phones []string
	tasks := b.work.inHand()
	err := b.ledger.Read(func(tx *ledger.Tx) error {
		stopped, open = append(stopped, tx.Switches()...), tx.Open()
		due = slices.DeleteFunc(tx.Due(), func(r *ledger.Request) bool { return !b.mine(tx, r) && !overdue(tx, r) })
		for _, r := range open {
			if b.abandoned(tx, r) {
				due = append(due, r)
			}
		}
		phones = b.desk.Untended(tx, pol.Policy, open)
		for _, t := range tasks {
			if t.revoked(tx, pol) {
				t.cancel()
			}
		}
		return nil
	})
	for _, t := range tasks {
		if ledger.Stops(stopped, t.request.Subject) {
			t.cancel()
		}
	}
	if latched { // Any write moves the latch into the ledger.
		err = cmp.Or(err, b.ledger.Write(func(*ledger.Tx) error { return nil }))
	}
	if err = cmp.Or(err, unloaded); err != nil {
		return err
	}

	for _, number := range phones {
		b.work.chore(number, math.MaxInt, func(ctx context.Context) { rest(ctx, b.desk.Tend(ctx, pol.Policy, pol.version, number)) })
	}
	for _, r := range due {
		limit := maxReadBacks
		if r.Waiting() || r.Status == ledger.Running {
			limit = math.MaxInt
		}
		b.work.chore(r.ID, limit, func(ctx context.Context) {
			rest(ctx, b.withPolicy(func(pol *active) error { return b.advance(ctx, pol, r.ID) }))
		})
	}
	return nil
}

func overdue(tx *ledger.Tx, r *ledger.Request) bool { return r.Waiting() && !tx.Now.Before(r.Expires) }

// rest keeps a chore that failed from being tried again at once.
func rest(ctx context.Context, err error) {
	if err != nil {
		select {
		case <-ctx.Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// advance does what is next for a request whose time has come.
func (b *Broker) advance(ctx context.Context, pol *active, id string) error {
	var r *ledger.Request
	late := false
	err := b.ledger.Read(func(tx *ledger.Tx) error {
		if r = tx.Request(id); r != nil && r.Status != ledger.Running && (r.Due.IsZero() || tx.Now.Before(r.Due) || !b.mine(tx, r) && !overdue(tx, r)) {
			r = nil
		}
		late = r != nil && overdue(tx, r)
		return nil
	})
	switch {
	case r == nil || err != nil:
		return err
	case r.Status == ledger.Approved && !late:
		return b.claimApproved(ctx, pol, r)
	case r.Status == ledger.Unknown || r.Status == ledger.Done:
		return b.lookAgain(ctx, pol, r)
	}
	return b.ledger.Write(func(tx *ledger.Tx) error {
		switch r := tx.Request(id); {
		case r == nil:
		case overdue(tx, r):
			tx.Deny(r, approval.Expired(r))
		case b.abandoned(tx, r):
			settle(tx, id, ledger.Running, result{status: ledger.Unknown, reason: "outcome_unknown"})
		}
		return nil
	})
}

// lookAgain reads the provider, to settle an unknown outcome or follow up a known one.
func (b *Broker) lookAgain(ctx context.Context, pol *active, r *ledger.Request) error {
	seen, err := effect.Observation{}, errors.New("the action is no longer set up")
	if e := b.effect(r.Action); e != nil {
		seen, err = b.observe(e, b.job(pol, r))
	}
	spec, _ := action.Lookup(r.Action)
	lost := r.Status == ledger.Unknown && errors.Is(err, effect.ErrNoTrace)
	if lost && spec.Idempotent && r.Resends < maxResends {
		if sent, err := b.resend(ctx, pol, r); sent || err != nil {
			return err
		}
	}
	refusal, refused := errors.AsType[*effect.Refusal](err)
	return b.ledger.Write(func(tx *ledger.Tx) error {
		switch now := tx.Request(r.ID); {
		case now == nil || now.Status != r.Status || now.Resends != r.Resends:
		case err == nil:
			settle(tx, r.ID, r.Status, result{status: ledger.Done, reason: "done", Observation: seen})
		case refused && r.Status == ledger.Unknown:
			settle(tx, r.ID, r.Status, result{status: ledger.Failed, reason: refusal.Reason, message: refusal.Message})
		case lost && !spec.Idempotent, tx.Now.Sub(r.Claimed) > 35*ledger.Day:
			tx.Postpone(now, time.Time{}) // Only a person can settle it.
		default:
			now.Looks++
			tx.Postpone(now, tx.Now.Add(backOff(now.Looks-1)))
		}
		return nil
	})
}

// sweep drops what has outlived its use.
func (b *Broker) sweep() {
	err := b.ledger.Write(func(tx *ledger.Tx) error {
		tx.Prune()
		tx.EndExpiredRuns()
		tx.Unshelve(tx.Now.Add(-b.config.Retention))
		for _, s := range ledger.Scopes.All(tx) {
			if !tx.Now.Before(s.Expires) {
				ledger.Scopes.Delete(tx, s.ID)
			}
		}
		return nil
	})
	if err = errors.Join(err, b.ledger.Erase(b.config.Retention), backup.Sweep(b.config.StateDir)); err != nil {
		slog.Warn("old data is not yet erased", "error", err)
	}
}
