package broker

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"countersign/internal/approval"
	"countersign/internal/ledger"
	"countersign/internal/operator"
	"countersign/pkg/policy"
)

func (b *Broker) queue(ctx context.Context, c *call) (any, error) {
	var q operator.Queue
	err := b.watch(ctx, maxHold, func(tx *ledger.Tx) bool {
		q = operator.Queue{
			Revision: tx.Revision, You: append([]string{}, c.policy.approversAt(c.uid)...),
			Pending: []operator.Item{}, Unknown: []operator.Item{}, Scopes: []operator.Scope{}, Switches: append(tx.Switches(), b.ledger.Latched()...),
		}
		for _, r := range tx.Open() {
			if r.Status == ledger.Pending && c.sees(r) {
				q.Pending = append(q.Pending, b.item(tx, c.policy, r))
			} else if r.Status == ledger.Unknown && c.sees(r) {
				q.Unknown = append(q.Unknown, b.item(tx, c.policy, r))
			}
		}
		for _, s := range ledger.Scopes.All(tx) {
			if r := tx.Brief(s.ID); c.sees(r) && tx.Now.Before(s.Expires) {
				q.Scopes = append(q.Scopes, scope(s, r))
			}
		}
		return tx.Revision != c.operator.After
	})
	return q, err
}

func scope(s *ledger.Scope, r *ledger.Request) operator.Scope {
	return operator.Scope{ID: s.ID, Subject: s.Subject, Summary: r.Summary, By: r.Votes[0].By, UsesLeft: s.UsesLeft, Expires: s.Expires}
}

func (b *Broker) show(_ context.Context, c *call) (reply any, err error) {
	err = b.read(c.policy, func(tx *ledger.Tx) error {
		r := tx.Request(c.operator.ID)
		if !c.sees(r) {
			return notFound(c.operator.ID)
		}
		reply = b.item(tx, c.policy, r)
		return nil
	})
	return reply, err
}

func (b *Broker) item(tx *ledger.Tx, pol *active, r *ledger.Request) operator.Item {
	a := answer(r)
	item := operator.Item{
		ID: r.ID, Status: string(a.Status), Reason: r.Reason, Subject: r.Subject, Purpose: r.Purpose, Action: r.Action, Summary: r.Summary,
		Created: r.Created, Expires: a.Expires, Quorum: r.Quorum, Approvers: approval.Standing(tx, pol.Policy, r), Simulated: b.config.Simulated,
	}
	if r.Body == nil || r.Body.Plan == nil {
		return item
	}
	item.Preview, item.AgentReason = slices.Clone(r.Body.Plan.Preview), r.Body.Call.Args.Get("reason")
	add := func(label, value string) {
		if value != "" {
			item.Preview = append(item.Preview, operator.Field{Label: label, Value: value})
		}
	}
	add("Sends the real value of", strings.Join(r.Body.Plan.Releases, ", "))
	add("FROM NOWHERE TRUSTED", strings.Join(r.Body.Untraced, "\n"))
	add("Run", r.Run)
	add("For", strings.TrimSpace(r.For.Provider+" "+r.For.ID+" "+r.For.Channel))
	add("Task", tx.Task(r.Run))
	if r.Status != ledger.Pending {
		return item
	}
	if d := decide(tx, pol, r, r.Body.Plan.Resolved); d.Left != policy.Unlimited {
		left := d.Grant.Money(d.Left).String() + ", which no longer covers this"
		if d.Left >= r.Amount.Minor {
			left = fmt.Sprintf("%s now, %s after this", d.Grant.Money(d.Left), d.Grant.Money(d.Left-r.Amount.Minor))
		}
		add("Budget left", left)
	}
	return item
}

func (b *Broker) health(context.Context, *call) (any, error) { return b.Health(), nil }

// Health says whether the broker can do its work, and what stands in the way.
func (b *Broker) Health() operator.Health {
	h := operator.Health{Broker: b.ledger.Broker, Simulated: b.config.Simulated, Problems: []string{}}
	problem := func(is bool, text string) {
		if is {
			h.Problems = append(h.Problems, text)
		}
	}
	err := b.ledger.Read(func(tx *ledger.Tx) error {
		h.Policy, h.Records, h.Switches = tx.Policy, tx.Seq, append(tx.Switches(), b.ledger.Latched()...)
		for _, r := range tx.Open() {
			switch r.Status {
			case ledger.Pending:
				h.Pending++
			case ledger.Unknown:
				h.Unknown++
			default:
				h.Running++
			}
		}
		problem(tx.Frozen(), "budgets count as spent since a restore; run 'countersign-broker reconcile'")
		problem(tx.Ahead() > time.Minute, fmt.Sprintf("the clock is %s behind the ledger's, which runs on by itself; set the clock", tx.Ahead().Round(time.Second)))
		return nil
	})
	for _, err := range []error{err, b.Refresh(), b.ledger.Fault()} {
		if err != nil && !slices.Contains(h.Problems, err.Error()) {
			h.Problems = append(h.Problems, err.Error())
		}
	}
	h.OK = len(h.Problems) == 0
	return h
}
