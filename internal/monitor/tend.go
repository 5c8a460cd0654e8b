package monitor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	"countersign/internal/host/backup"
	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
)

const (
	// lookEvery is how soon the broker notices what another process, such as kill, has written.
	lookEvery = 100 * time.Millisecond
	// maxReadBacks bounds the chores that read providers, so that a backlog does not run into their rate limits.
	maxReadBacks = 8
)

// tend starts the background work until ctx ends: it cancels what a switch stops, denies void and expired requests,
// sends waiting codes, claims approved requests, reads unknown outcomes back and erases old data.
// It looks at every change and each second. A look reads only what is due, however many requests are open.
func (b *Broker) tend(ctx context.Context) {
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	var said string
	var swept time.Time
	for ctx.Err() == nil {
		changed := b.ledger.Changed()
		if err := protect(func() error { return b.tendOnce(ctx) }); err == nil {
			said = ""
		} else if err.Error() != said {
			slog.Error("the broker cannot do its work", "error", err)
			said = err.Error()
		}
		if time.Since(swept) > min(time.Minute, b.config.Retention) {
			b.work.chore("sweep", "", 1, func(context.Context) error { return b.sweep(ctx) })
			swept = time.Now()
		}
		time.Sleep(2 * time.Millisecond) // Changes come in bursts.
		b.idle(ctx, changed, look.C)
	}
}

// idle waits for a change, a latched switch, or a second to pass.
func (b *Broker) idle(ctx context.Context, changed <-chan struct{}, look <-chan time.Time) {
	for range time.Second / lookEvery {
		select {
		case <-changed:
			return
		case <-ctx.Done():
			return
		case <-look:
		}
		latched := len(b.ledger.Latched()) > 0
		if latched {
			return
		}
		// A read also announces what other processes have changed.
		err := b.ledger.Read(func(tx *ledger.ReadTx) error { latched = tx.Latched > 0; return nil })
		if latched || err != nil {
			return
		}
	}
}

// agenda is what one look found to do.
type agenda struct {
	latched, void, expired, spentBulk bool

	addresses []string // of approvers
	approved  []*request.Request
	abandoned []*request.Request
	readBacks []*request.Request
}

func (b *Broker) tendOnce(ctx context.Context) error {
	// This host's latch comes before anything that needs the ledger.
	latched := b.ledger.Latched()
	b.cancelStopped(latched)

	unloaded := b.Refresh()
	pol := b.active.Load()
	var a agenda
	tasks := b.work.inHand()
	err := b.ledger.Read(func(tx *ledger.ReadTx) error {
		for _, t := range tasks {
			if tx.Killed(t.who.Subject) || t.revoked(tx, pol) {
				t.cancel()
			}
		}
		a = b.agenda(tx, pol)
		return nil
	})
	if a.latched || len(latched) > 0 {
		b.work.chore("latch", "", 1, func(context.Context) error {
			return b.ledger.Write(func(*ledger.Tx) error { return nil }) // Any write moves a latch into the ledger.
		})
	}
	if err := cmp.Or(err, unloaded); err != nil {
		return err
	}

	if a.void {
		b.work.chore("void", "", 1, func(context.Context) error { return b.ledger.FinishVoiding(ctx) })
	}
	if a.expired {
		b.work.chore("expire", "", 1, func(context.Context) error { return b.ledger.InSteps(ctx, denyExpired) })
	}
	if a.spentBulk {
		b.work.chore("bulk", "", 1, func(context.Context) error { return b.ledger.EraseBulk(ctx, b.config.Retention) })
	}
	for _, address := range a.addresses {
		b.work.chore("offer", address, math.MaxInt, func(ctx context.Context) error { return b.renewOffer(ctx, pol, address) })
	}
	for _, r := range a.approved {
		b.work.chore("claim", r.ID, math.MaxInt, func(context.Context) error { return b.advanceApproved(r.ID) })
	}
	for _, r := range a.abandoned {
		b.work.chore("abandoned", r.ID, math.MaxInt, func(context.Context) error { return b.markAbandoned(r.ID) })
	}
	for _, r := range a.readBacks {
		b.work.chore("read back", r.ID, maxReadBacks, func(context.Context) error { return b.readBack(r.ID) })
	}
	return nil
}

func (b *Broker) agenda(tx *ledger.ReadTx, pol *active) agenda {
	a := agenda{
		latched:   tx.Latched > 0,
		void:      tx.Voiding(),
		expired:   len(tx.Expired()) > 0,
		spentBulk: tx.HasSpentBulk(b.config.Retention),
		addresses: b.method.Due(tx, pol.Policy, pol.version),
		readBacks: append(tx.Due(request.Unknown, 2*maxReadBacks), tx.Due(request.Done, 2*maxReadBacks)...),
	}
	for _, r := range tx.AllOpen(ledger.Filter{Status: request.Approved}) {
		if lapsed(tx, r) != "" || b.due(tx, r) {
			a.approved = append(a.approved, r)
		}
	}
	for _, r := range tx.AllOpen(ledger.Filter{Status: request.Running}) {
		if b.abandoned(tx, r) {
			a.abandoned = append(a.abandoned, r)
		}
	}
	return a
}

// renewOffer withdraws an offer that is of no more use, and makes the next.
func (b *Broker) renewOffer(ctx context.Context, pol *active, address string) error {
	if err := b.method.Withdraw(ctx, pol.Policy, pol.version, address); err != nil {
		return err
	}
	return b.method.OfferNext(ctx, pol.Policy, pol.version, address)
}

// cancelStopped cancels the tasks that these switches stop.
func (b *Broker) cancelStopped(switches []operator.Switch) {
	for _, t := range b.work.inHand() {
		if ledger.Stops(switches, t.who.Subject) {
			t.cancel()
		}
	}
}

func denyExpired(tx *ledger.Tx) (more bool) {
	expired := tx.Expired()
	for _, r := range expired {
		tx.Deny(r, cmp.Or(tx.Void(r), approval.Expired(r)))
	}
	return len(expired) > 0
}

// sweep drops what has outlived its use, and notes for health whether it could.
func (b *Broker) sweep(ctx context.Context) error {
	err := errors.Join(b.ledger.Sweep(ctx, b.config.Retention), backup.Sweep(b.config.StateDir))
	if ctx.Err() != nil {
		return nil //nolint:nilerr // The broker is stopping.
	}
	if err != nil {
		slog.Warn("old data is not yet erased", "error", err)
	}
	b.sweepFault.Store(&err)
	return err
}
