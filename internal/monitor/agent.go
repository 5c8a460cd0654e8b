package monitor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// own returns one of the caller's requests. Another subject's looks like none at all.
func (c *message) own(tx *ledger.ReadTx) (*request.Request, error) {
	r := tx.Brief(c.agent.ID)
	// guard "door: a request is its subject's"
	if r == nil || r.Subject != c.who.Subject {
		return nil, notFound(c.agent.ID)
	}
	return r, nil
}

func (b *Broker) status(ctx context.Context, c *message) (any, error) {
	if err := c.slots.read(b.ledger, func(tx *ledger.ReadTx) error { _, err := c.own(tx); return err }); err != nil {
		return nil, err
	}
	within := time.Duration(min(c.agent.WaitMS, maxLongPoll.Milliseconds())) * time.Millisecond
	r, err := b.await(ctx, c.slots, c.agent.ID, c.who.Run, within, func(r *request.Request) bool { return !r.Waiting() && r.Status != request.Running })
	if err != nil {
		return nil, err
	}
	return answer(r), nil
}

func (b *Broker) cancel(_ context.Context, c *message) (reply any, err error) {
	err = b.ledger.Write(func(tx *ledger.Tx) error {
		r, err := c.own(tx.ReadTx)
		if err != nil {
			return err
		}
		if r.Run != c.who.Run {
			return notFound(r.ID)
		}
		if r.Waiting() {
			r = tx.Request(r.ID)
			tx.Deny(r, cmp.Or(tx.Void(r), reasons.Canceled))
		} else if r.Status != request.Denied {
			e := wire.Errorf(reasons.NotPending, "request %s is already %s, and cannot be canceled", r.ID, r.Status)
			e.ID = r.ID
			return e
		}
		reply = answer(r)
		return nil
	})
	if e, ok := errors.AsType[*wire.Error](err); ok && e.Reason == string(reasons.NotPending) {
		err = b.recordRefusal(c, "cancel", e)
	}
	return reply, err
}

func (b *Broker) list(_ context.Context, c *message) (any, error) {
	list := client.Requests{Requests: []client.Answer{}}
	err := c.slots.read(b.ledger, func(tx *ledger.ReadTx) error {
		for _, r := range tx.Recent(c.who.Subject) {
			if r.Run == c.who.Run {
				list.Requests = append(list.Requests, answer(asSeen(tx, r)))
			}
		}
		return nil
	})
	return list, err
}

func (b *Broker) grants(_ context.Context, c *message) (reply any, err error) {
	err = c.slots.read(b.ledger, func(tx *ledger.ReadTx) error {
		reply = c.describe(c.liveGrants(tx))
		return nil
	})
	return reply, err
}

// liveGrants returns the caller's grants that are in force, and any that stand in while it is observed.
func (c *message) liveGrants(tx *ledger.ReadTx) []*policy.Grant {
	run := cmp.Or(ledger.Runs.Get(tx, c.who.Run), &ledger.Run{})
	own := slices.DeleteFunc(slices.Clone(c.policy.Grants), func(g *policy.Grant) bool {
		return g.Subject != c.who.Subject || g.Purpose != c.who.Purpose || !g.Serves(c.who.For) || g.Expired(tx.Now)
	})
	return slices.DeleteFunc(append(own, c.policy.StandIns(c.who, tx.Now)...), func(g *policy.Grant) bool { return run.Affords(g.Action, action.Money{}) != "" })
}

func (c *message) describe(grants []*policy.Grant) client.Grants {
	reply := client.Grants{Subject: c.who.Subject, Purpose: c.who.Purpose, Grants: []client.Grant{}}
	for _, g := range grants {
		grant := client.Grant{Action: g.Action, Currency: g.Currency, Approval: string(g.Approval)}
		for _, pattern := range g.Resources {
			grant.Resources = append(grant.Resources, string(pattern))
		}
		reply.Grants = append(reply.Grants, grant)
	}
	return reply
}
