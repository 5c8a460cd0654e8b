package monitor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/approval/passkeys"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
)

const (
	// lookEvery is how soon the broker notices what another process, such as kill, has written.
	lookEvery = 100 * time.Millisecond
	// maxReadBacks bounds the read-backs that run at once, so that a backlog does not run into their rate limits.
	maxReadBacks = 8
)

// keepSweeping starts the background work until ctx ends. A sweep cancels what a switch stops, denies void and expired requests,
// asks the next approvers, sends waiting codes and notices, claims approved requests, reads unknown outcomes back and erases old data.
// There is one after every change, and one each second. It reads only what is due, however many requests are open.
func (b *Broker) keepSweeping(ctx context.Context) {
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	var lastLogged string
	var erased time.Time
	for ctx.Err() == nil {
		changed, began := b.ledger.Changed(), time.Now()
		err := recoverPanic(func() error { return b.sweep(ctx) })
		if err == nil {
			lastLogged = ""
		} else if err.Error() != lastLogged {
			slog.Error("the broker cannot do its work", "error", err)
			lastLogged = err.Error()
		}
		if time.Since(erased) > min(time.Minute, b.config.Retention) {
			b.work.runOnce("erase", "", 1, func(context.Context) error { return b.eraseOld(ctx) })
			erased = time.Now()
		}
		time.Sleep(min(30*time.Since(began), lookEvery/2)) // Changes come in bursts, and sweeping must not take their processor.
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

// offer is an address at which a courier has something to do.
type offer struct {
	courier approval.Courier
	address string
}

// agenda is what one sweep found to do.
type agenda struct {
	latched, void, expired, spentBulk, turn bool

	offers    []offer
	approved  []*request.Request
	abandoned []*request.Request
	readBacks []*request.Request
}

func (b *Broker) sweep(ctx context.Context) error {
	// This host's latch is read first, since it must stop running work even when the ledger cannot be read.
	latched := b.ledger.Latched()
	b.cancelStopped(latched)

	unloaded := b.Refresh()
	pol := b.active.Load()
	var a agenda
	attempts := b.work.inFlight()
	err := b.ledger.Read(func(tx *ledger.ReadTx) error {
		for _, t := range attempts {
			if tx.Killed(t.who.Subject) || t.revoked(tx, pol) {
				t.cancel()
			}
		}
		a = b.agenda(tx, pol)
		return nil
	})
	if a.latched || len(latched) > 0 {
		b.work.runOnce("latch", "", 1, func(context.Context) error {
			return b.ledger.Write(func(*ledger.Tx) error { return nil }) // Any write moves a latch into the ledger.
		})
	}
	if err := cmp.Or(err, unloaded); err != nil {
		return err
	}

	if a.void {
		b.work.runOnce("void", "", 1, func(context.Context) error { return b.ledger.FinishVoiding(ctx) })
	}
	if a.expired {
		b.work.runOnce("expire", "", 1, func(context.Context) error { return b.ledger.InSteps(ctx, denyExpired) })
	}
	if a.spentBulk {
		b.work.runOnce("bulk", "", 1, func(context.Context) error { return b.ledger.EraseBulk(ctx, b.config.Retention) })
	}
	if a.turn {
		b.work.runOnce("turn", "", 1, func(context.Context) error {
			return b.ledger.InSteps(ctx, func(tx *ledger.Tx) bool { return tx.Policy == pol.version && b.team.TakeTurns(tx, pol.Policy) })
		})
	}
	for _, o := range a.offers {
		b.work.runOnce("offer", o.address, math.MaxInt, func(ctx context.Context) error { return o.renew(ctx, pol) })
	}
	for _, r := range a.approved {
		b.work.runOnce("claim", r.ID, math.MaxInt, func(context.Context) error { return b.advanceApproved(r.ID) })
	}
	for _, r := range a.abandoned {
		b.work.runOnce("abandoned", r.ID, math.MaxInt, func(context.Context) error { return b.markAbandoned(r.ID) })
	}
	for _, r := range a.readBacks {
		b.work.runOnce("read back", r.ID, maxReadBacks, func(context.Context) error { return b.readBack(r.ID) })
	}
	return nil
}

func (b *Broker) agenda(tx *ledger.ReadTx, pol *active) agenda {
	a := agenda{
		latched:   tx.Latched > 0,
		void:      tx.Voiding(),
		expired:   len(tx.Expired()) > 0,
		spentBulk: tx.HasSpentBulk(b.config.Retention),
		turn:      approval.TurnIsDue(tx),
		readBacks: append(tx.Due(request.Unknown, 2*maxReadBacks), tx.Due(request.Done, 2*maxReadBacks)...),
	}
	for _, c := range b.team.Couriers {
		for _, address := range c.Due(tx, pol.Policy, pol.version) {
			a.offers = append(a.offers, offer{c, address})
		}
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

// renew withdraws what is of no more use, and makes the next offer.
func (o offer) renew(ctx context.Context, pol *active) error {
	if err := o.courier.Withdraw(ctx, pol.Policy, pol.version, o.address); err != nil {
		return err
	}
	return o.courier.OfferNext(ctx, pol.Policy, pol.version, o.address)
}

// cancelStopped cancels the attempts that these switches stop.
func (b *Broker) cancelStopped(switches []operator.Switch) {
	for _, t := range b.work.inFlight() {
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

// eraseOld erases the data that is past the retention, and notes for health whether it could.
func (b *Broker) eraseOld(ctx context.Context) error {
	err := errors.Join(b.ledger.InSteps(ctx, passkeys.EraseExpired), b.ledger.EraseOld(ctx, b.config.Retention))
	if ctx.Err() != nil {
		return nil //nolint:nilerr // The broker is stopping.
	}
	if err != nil {
		slog.Warn("old data is not yet erased", "error", err)
	}
	b.eraseFault.Store(&err)
	return err
}
