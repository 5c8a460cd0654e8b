package monitor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"countersign/internal/monitor/gate"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/policy"
)

// queue returns what waits for an operator, once that differs from the revision that they have or a while has passed.
func (b *Broker) queue(ctx context.Context, c *message) (any, error) {
	err := b.watch(ctx, c.slots, maxLongPoll, func(tx *ledger.ReadTx) bool { return tx.Revision != c.operator.After })
	if err != nil {
		return nil, err
	}
	q := operator.Queue{You: append([]string{}, c.from.Approvers...), Reusables: []operator.Reusable{}}
	latched := b.ledger.Latched()
	err = c.slots.read(b.ledger, func(tx *ledger.ReadTx) error {
		q.Revision, q.Switches = tx.Revision, append(tx.Switches(), latched...)
		q.Pending, q.Unknown = b.items(tx, c, request.Pending), b.items(tx, c, request.Unknown)
		for _, s := range ledger.Reusables.All(tx) {
			if r := tx.Brief(s.ID); c.sees(r) && tx.Now.Before(s.Expires) {
				q.Reusables = append(q.Reusables, reusableView(s, r))
			}
		}
		return nil
	})
	return q, err
}

// items returns the open requests of a status that this operator may see.
func (b *Broker) items(tx *ledger.ReadTx, c *message, status request.Status) []operator.Item {
	items := []operator.Item{}
	for _, r := range tx.AllOpen(ledger.Filter{Status: status}) {
		if c.sees(r) && tx.Void(r) == "" {
			items = append(items, b.item(tx, c.policy, r))
		}
	}
	return items
}

func reusableView(s *ledger.Reusable, r *request.Request) operator.Reusable {
	return operator.Reusable{ID: s.ID, Subject: s.Subject, Summary: r.Summary, By: r.Votes[0].By, UsesLeft: s.UsesLeft, Expires: s.Expires}
}

func (b *Broker) show(_ context.Context, c *message) (reply any, err error) {
	err = b.read(c.policy, func(tx *ledger.ReadTx) error {
		r := asSeen(tx, tx.Request(c.operator.ID))
		if !c.sees(r) {
			return notFound(c.operator.ID)
		}
		// What has ended may have lost its arguments. What waits must be shown whole, or not at all.
		unreadable := tx.LoadArgs(r)
		if unreadable != nil && r.Waiting() {
			return wire.Errorf(reasons.BadRecord, "what was stored of request %s is damaged, so it cannot be shown; deny it", r.ID)
		}
		reply = b.item(tx, c.policy, r)
		return nil
	})
	return reply, err
}

func (b *Broker) item(tx *ledger.ReadTx, pol *active, r *request.Request) operator.Item {
	a := answer(r)
	item := operator.Item{
		ID: r.ID, Status: string(a.Status), Reason: string(r.Reason), Subject: r.Subject, Purpose: r.Purpose, Action: r.Action, Summary: r.Summary,
		Created: r.Created, Expires: a.Expires, Quorum: r.Quorum, Approvers: b.method.Standing(tx, pol.Policy, r), Simulated: b.config.Simulated,
	}
	if r.Body == nil || r.Body.Plan == nil {
		return item
	}
	item.Preview, item.AgentReason = slices.Clone(r.Body.Plan.Preview), r.Body.Call.Args.Get("reason")
	add := func(label, value string) {
		if value != "" {
			item.Preview = append(item.Preview, request.Field{Label: label, Value: value})
		}
	}
	add("Sends the real value of", strings.Join(r.Body.Plan.Releases, ", "))
	add("FROM NOWHERE TRUSTED", strings.Join(r.Body.Untraced, "\n"))
	add("Run", r.Run)
	add("For", strings.TrimSpace(r.For.Provider+" "+r.For.ID+" "+r.For.Channel))
	add("Task", tx.Task(r.Run))
	if r.Status != request.Pending {
		return item
	}
	state := gate.StateOf(tx, r.Caller)
	state.Killed = false
	d := gate.Prepare(pol.Policy, r.Caller, r.Action, r.Body.Plan.Resolved, tx.Now).Verdict(state)
	if d.Grant != nil && d.Left != policy.Unlimited {
		left := d.Grant.Money(d.Left).String() + ", which no longer covers this"
		if d.Left >= r.Amount.Minor {
			left = fmt.Sprintf("%s now, %s after this", d.Grant.Money(d.Left), d.Grant.Money(d.Left-r.Amount.Minor))
		}
		add("Budget left", left)
	}
	return item
}
