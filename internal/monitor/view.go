package monitor

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"countersign/internal/monitor/approval"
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
	var q operator.Queue
	err = c.slots.read(b.ledger, func(tx *ledger.ReadTx) error {
		q = b.queueOf(tx, c, math.MaxInt)
		return nil
	})
	return q, err
}

// queueOf returns what waits for an operator, with at most limit requests in each list.
func (b *Broker) queueOf(tx *ledger.ReadTx, c *message, limit int) operator.Queue {
	q := operator.Queue{
		You: append([]string{}, c.from.Approvers...), Reusables: []operator.Reusable{},
		Revision: tx.Revision, Switches: append(tx.Switches(), b.ledger.Latched()...),
		Pending: b.items(tx, c, request.Pending, limit), Unknown: b.items(tx, c, request.Unknown, limit),
	}
	for _, s := range ledger.Reusables.All(tx) {
		if r := tx.Brief(s.ID); c.sees(r) && tx.Now.Before(s.Expires) {
			q.Reusables = append(q.Reusables, reusableView(s, r))
		}
	}
	return q
}

// items returns the oldest open requests of a status that this operator may see.
func (b *Broker) items(tx *ledger.ReadTx, c *message, status request.Status, limit int) []operator.Item {
	items := []operator.Item{}
	filter := ledger.Filter{Status: status}
	for more := true; more; {
		page := tx.Open(filter)
		for _, r := range page.Requests {
			if len(items) == limit {
				return items
			}
			if c.sees(r) && tx.Void(r) == "" {
				items = append(items, b.item(tx, c, r))
			}
		}
		filter.After, more = page.Last, page.More
	}
	return items
}

func reusableView(s *ledger.Reusable, r *request.Request) operator.Reusable {
	return operator.Reusable{ID: s.ID, Subject: s.Subject, Summary: r.Summary, By: r.Votes[0].By, Method: cmp.Or(r.Votes[0].Method, policy.Code), UsesLeft: s.UsesLeft, Expires: s.Expires}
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
		reply = b.item(tx, c, r)
		return nil
	})
	return reply, err
}

// item returns a request as an operator sees it. It has a preview only if the request has its body.
func (b *Broker) item(tx *ledger.ReadTx, c *message, r *request.Request) operator.Item {
	a := answer(r)
	item := operator.Item{
		ID: r.ID, Status: string(a.Status), Reason: string(r.Reason), Subject: r.Subject, Purpose: r.Purpose, Action: r.Action, Summary: r.Summary,
		Created: r.Created, Expires: a.Expires, Quorum: r.Quorum, Approvers: b.approversOf(tx, c.policy, r), Simulated: b.config.Simulated,
		Amount: r.Amount, Outcome: approval.Outcome(r),
	}
	if r.Body == nil || r.Body.Plan == nil {
		return item
	}
	item.Preview, item.AgentReason, item.Untraced = approval.Preview(tx, r), r.Body.Call.Args.Get("reason"), r.Body.Untraced
	if r.Status == request.Pending {
		item.BudgetLeft = budgetLeft(tx, c.policy, r)
	}
	if r.Status == request.Pending && r.Quorum == 1 {
		item.Reusable = mostReusable(c.policy, r)
	}
	add := func(label, value string) {
		if value != "" {
			item.Preview = append(item.Preview, request.Field{Label: label, Value: value})
		}
	}
	if c.socket != wire.GatewaySocket { // The page has places of its own for these.
		add("FROM NOWHERE TRUSTED", strings.Join(item.Untraced, "\n"))
		if item.Untraced != nil && r.Status == request.Pending {
			add("If you approve", "these values, other than amounts, count for the same argument until the run ends")
		}
		add("Budget left", item.BudgetLeft)
	}
	return item
}

// budgetLeft says what the tightest budget leaves for a pending request, or "" if it has none.
func budgetLeft(tx *ledger.ReadTx, pol *active, r *request.Request) string {
	state := gate.StateOf(tx, r.Caller)
	state.Killed = false
	d := gate.Prepare(pol.Policy, r.Caller, r.Action, r.Body.Plan.Resolved, tx.Now).Verdict(state)
	switch {
	case d.Grant == nil || d.Left == policy.Unlimited:
		return ""
	case d.Left < r.Amount.Minor:
		return d.Grant.Money(d.Left).String() + ", which no longer covers this"
	}
	return fmt.Sprintf("%s now, %s after this", d.Grant.Money(d.Left), d.Grant.Money(d.Left-r.Amount.Minor))
}

// approversOf says where each of a request's approvers stands. Once it has ended, it lists only those who approved or could not be reached.
func (b *Broker) approversOf(tx *ledger.ReadTx, pol *active, r *request.Request) (all []operator.Approver) {
	for _, a := range approval.ApproversOf(r, pol.Policy) {
		s := operator.Approver{Name: a.Name, State: approval.Asked, Methods: a.MethodsWithin(r.Methods)}
		if slices.Contains(r.Unasked, a.Name) || len(s.Methods) == 0 {
			s.State = approval.Unasked
		}
		if vote := approval.VoteOf(r, a); vote != nil {
			s.State, s.Methods = approval.Approved, []policy.Method{cmp.Or(vote.Method, policy.Code)}
		} else {
			b.codes.Describe(tx, r, a, &s)
		}
		if r.Status == request.Pending || s.State == approval.Approved || s.State == approval.Undeliverable {
			all = append(all, s)
		}
	}
	return all
}
