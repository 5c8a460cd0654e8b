package broker

import (
	"context"

	"countersign/internal/ledger"
	"countersign/internal/wire"
)

// receipt signs for one of the caller's finished requests. Another run may prove how it ended, but not see what it asked.
func (b *Broker) receipt(_ context.Context, c *call) (any, error) {
	return b.ledger.Receipt(func(tx *ledger.Tx) (*ledger.Request, bool, error) {
		r, err := c.own(tx)
		if err != nil {
			return nil, false, err
		}
		if r.Status != ledger.Done && r.Status != ledger.Failed && r.Status != ledger.Denied {
			e := wire.Errorf("not_finished", "request %s is %s, so it has no receipt yet; ask again once it is done, failed or denied", r.ID, answer(r).Status)
			e.ID = r.ID
			return nil, false, e
		}
		return r, r.Run == c.who.Run, nil
	})
}
