package monitor

import (
	"context"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
)

// receipt signs for one of the caller's finished requests. Another run may prove how it ended, but not see what it asked.
func (b *Broker) receipt(_ context.Context, c *message) (reply any, err error) {
	if err := b.denyIfVoid(c); err != nil {
		return nil, err
	}
	err = c.slots.during(func() (err error) {
		reply, err = b.ledger.Receipt(c.finished)
		return err
	})
	return reply, err
}

// finished returns the request that the caller asks about, if it has ended, and whether the caller may see its arguments.
func (c *message) finished(tx *ledger.ReadTx) (r *request.Request, withArgs bool, err error) {
	r, err = c.own(tx)
	if err != nil {
		return nil, false, err
	}
	if r.Status != request.Done && r.Status != request.Failed && r.Status != request.Denied {
		e := wire.Errorf(reasons.NotFinished, "request %s is %s, so it has no receipt yet; ask again once it is done, failed or denied", r.ID, answer(r).Status)
		e.ID = r.ID
		return nil, false, e
	}
	return r, r.Run == c.who.Run, nil
}

// denyIfVoid denies a void request now, and not when the sweep reaches it, since a receipt needs that record.
func (b *Broker) denyIfVoid(c *message) error {
	var void bool
	err := c.slots.read(b.ledger, func(tx *ledger.ReadTx) error {
		r, err := c.own(tx)
		void = err == nil && tx.Void(r) != ""
		return err
	})
	if !void || err != nil {
		return err
	}
	return b.ledger.Write(func(tx *ledger.Tx) error {
		if r := tx.Request(c.agent.ID); r != nil && r.Waiting() {
			tx.Deny(r, tx.Void(r))
		}
		return nil
	})
}
