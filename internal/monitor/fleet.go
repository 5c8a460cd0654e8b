package monitor

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/pkg/action"
)

// cutOffAfter is how long a broker that cannot read the ledger, and so cannot see the switch, lets running work go on.
const cutOffAfter = 3 * time.Second

// mine reports whether this broker should move a request on. That is for the one
// that took it, where its files are. Of a dead one's, any broker takes those that only need a provider.
func (b *Broker) mine(tx *ledger.ReadTx, r *request.Request) bool {
	if r.Broker == b.ledger.Broker || !b.ledger.Fleet() {
		return true
	}
	spec, _ := action.Lookup(r.Action)
	return spec.Portable && b.effects[r.Action] != nil && tx.Dead(r.Broker)
}

// abandoned reports whether a request is running in no process.
func (b *Broker) abandoned(tx *ledger.ReadTx, r *request.Request) bool {
	if r.Status != request.Running {
		return false
	}
	if r.Broker == b.ledger.Broker {
		return !slices.ContainsFunc(b.work.inHand(), func(t *task) bool { return t.id == r.ID && t.claimed.Load() != nil })
	}
	return tx.Dead(r.Broker)
}

// beat tells the fleet that this broker lives, until ctx ends.
func (b *Broker) beat(ctx context.Context) {
	for tick := time.Tick(ledger.BeatEvery); ctx.Err() == nil; <-tick {
		_ = b.ledger.Write(func(tx *ledger.Tx) error { tx.Beat(); return nil }) // Health reports a ledger that cannot be written.
	}
}

// cutOff cancels running work once the ledger has been out of reach for too long. Reads may hang, so it keeps its own time.
func (b *Broker) cutOff(ctx context.Context) {
	for tick := time.Tick(lookEvery); ctx.Err() == nil; <-tick {
		if b.ledger.Silent() < cutOffAfter {
			continue
		}
		for _, t := range b.work.inHand() {
			if t.ctx.Err() == nil {
				slog.Error("the database is out of reach, so running work is canceled", "request", t.id)
				t.cancel()
			}
		}
	}
}
