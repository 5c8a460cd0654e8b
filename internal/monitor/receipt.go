package monitor

import (
	"context"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
)

// receipt signs for one of the caller's finished requests. Another run may prove how it ended, but not see what it asked.
func (b *Broker) receipt(_ context.Context, c *call) (reply any, err error) {
	if err := b.denyIfVoid(c); err != nil {
		return nil, err
	}
	err = c.turns.during(func() (err error) {
		reply, err = b.ledger.Receipt(c.finished)
		return err
	})
	return reply, err
}

// finished returns the request that the caller asks about, if it has ended, and whether the caller may see its arguments.
func (c *call) finished(tx *ledger.ReadTx) (r *request.Request, withArgs bool, err error) {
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

// denyIfVoid gives a void request its record ahead of its turn, since a receipt needs that.
func (b *Broker) denyIfVoid(c *call) error {
	var void bool
	err := c.turns.read(b.ledger, func(tx *ledger.ReadTx) error {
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
