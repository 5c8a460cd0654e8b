package broker

import (
	"context"
	"time"

	"countersign/internal/ledger"
	"countersign/internal/wire"
	"countersign/pkg/client"
)

// own returns one of the caller's requests. Another subject's looks like none at all.
func (c *call) own(tx *ledger.Tx) (*ledger.Request, error) {
	r := tx.Brief(c.agent.ID)
	if r == nil || r.Subject != c.policy.SubjectOf(c.uid).Name {
		return nil, notFound(c.agent.ID)
	}
	return r, nil
}

func (b *Broker) status(ctx context.Context, c *call) (any, error) {
	if err := b.ledger.Read(func(tx *ledger.Tx) error { _, err := c.own(tx); return err }); err != nil {
		return nil, err
	}
	within := time.Duration(min(c.agent.WaitMS, maxHold.Milliseconds())) * time.Millisecond
	r, err := b.await(ctx, c.agent.ID, within, func(r *ledger.Request) bool { return !r.Waiting() && r.Status != ledger.Running })
	if err != nil {
		return nil, err
	}
	return answer(r), nil
}

func (b *Broker) cancel(_ context.Context, c *call) (reply any, err error) {
	err = b.ledger.Write(func(tx *ledger.Tx) error {
		r, err := c.own(tx)
		if err != nil {
			return err
		}
		if r.Waiting() {
			r = tx.Request(r.ID)
			tx.Deny(r, "canceled")
		} else if r.Status != ledger.Denied {
			e := wire.Errorf("not_pending", "request %s is already %s, and cannot be canceled", r.ID, r.Status)
			e.ID = r.ID
			return e
		}
		reply = answer(r)
		return nil
	})
	return reply, err
}

func (b *Broker) list(_ context.Context, c *call) (any, error) {
	list := client.Requests{Requests: []client.Answer{}}
	err := b.ledger.Read(func(tx *ledger.Tx) error {
		for _, r := range tx.Recent(c.policy.SubjectOf(c.uid).Name) {
			list.Requests = append(list.Requests, answer(r))
		}
		return nil
	})
	return list, err
}

func (b *Broker) grants(_ context.Context, c *call) (any, error) {
	s := c.policy.SubjectOf(c.uid)
	reply := client.Grants{Subject: s.Name, Purpose: s.Purpose, Grants: []client.Grant{}}
	err := b.ledger.Read(func(tx *ledger.Tx) error {
		for _, g := range c.policy.Grants {
			if g.Subject != s.Name || g.Purpose != reply.Purpose || g.Expired(tx.Now) {
				continue
			}
			grant := client.Grant{Action: g.Action, Currency: g.Currency, Approval: string(g.Approval)}
			for _, pattern := range g.Resources {
				grant.Resources = append(grant.Resources, string(pattern))
			}
			reply.Grants = append(reply.Grants, grant)
		}
		return nil
	})
	return reply, err
}
