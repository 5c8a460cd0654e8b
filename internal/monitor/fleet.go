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

// isResponsibleFor reports whether this broker is the one to advance a request. Normally that is the broker which took
// it, since the request may need that host's files. If it is dead, any broker advances those that need only a provider.
func (b *Broker) isResponsibleFor(tx *ledger.ReadTx, r *request.Request) bool {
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
		return !slices.ContainsFunc(b.work.inFlight(), func(t *attempt) bool { return t.id == r.ID && t.isClaimed() })
	}
	return tx.Dead(r.Broker)
}

// beat sends the fleet this broker's heartbeat, until ctx ends.
func (b *Broker) beat(ctx context.Context) {
	for tick := time.Tick(ledger.BeatEvery); ctx.Err() == nil; <-tick {
		_ = b.ledger.Write(func(tx *ledger.Tx) error { tx.Beat(); return nil }) // Health reports a ledger that cannot be written.
	}
}

// cutOff cancels running work once the ledger has been out of reach for too long. Reads may hang, so it keeps its own time.
func (b *Broker) cutOff(ctx context.Context) {
	for tick := time.Tick(lookEvery); ctx.Err() == nil; <-tick {
		if b.ledger.SinceRead() < cutOffAfter {
			continue
		}
		for _, t := range b.work.inFlight() {
			if t.ctx.Err() == nil {
				slog.Error("the database is out of reach, so running work is canceled", "request", t.id)
				t.cancel()
			}
		}
	}
}
