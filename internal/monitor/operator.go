package monitor

import (
	"context"
	"slices"
	"strings"
	"time"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// approversAt returns the names of the approvers tied to an account, in order.
func (p *active) approversAt(uid uint32) (names []string) {
	for name, a := range p.Approvers {
		if a.UID == uid {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// sees reports whether a request is any of this operator's business.
func (c *call) sees(r *request.Request) bool {
	mine := c.policy.approversAt(c.uid)
	return r != nil && (c.policy.roles(c.uid)&admin != 0 || r.Status == request.Unknown && len(r.Approvers) == 0 ||
		slices.ContainsFunc(r.Approvers, func(name string) bool { return slices.Contains(mine, name) }))
}

// approverFor checks that name is tied to the calling account and is one of the request's approvers.
func (b *Broker) approverFor(c *call, name string) (*policy.Approver, *request.Request, error) {
	var r *request.Request
	if err := b.read(c.policy, func(tx *ledger.Tx) error { r = tx.Brief(c.operator.ID); return nil }); err != nil {
		return nil, nil, err
	}
	a := c.policy.Approvers[name]
	var refusal *wire.Error
	switch {
	// guard "approval: an approver is one account"
	case a == nil || a.UID != c.uid:
		refusal = wire.Refusef("not_an_approver", "%.64q is not an approver of this account, which is %s", name, strings.Join(c.policy.approversAt(c.uid), " and "))
	case r == nil:
		return nil, nil, notFound(c.operator.ID)
	case !slices.Contains(r.Approvers, name):
		refusal = wire.Refusef("not_an_approver", "%s is not an approver of request %s", name, r.ID)
		refusal.ID = r.ID
	default:
		return a, r, nil
	}
	return nil, nil, b.recordRefusal(c, c.operator.Op, refusal)
}

func (b *Broker) approve(ctx context.Context, c *call) (any, error) {
	a, r, err := b.approverFor(c, c.operator.By)
	if err != nil {
		return nil, err
	}
	code := c.operator.Code
	if len(code) < 4 || len(code) > 10 || strings.Trim(code, "0123456789") != "" {
		return nil, wire.Errorf(wire.Invalid, "a code is 4 to 10 digits")
	}
	// A code is spent once it is checked, so a stop in between waits for the answer.
	if err := b.desk.Approve(b.work.ctx, a, r.ID, code); err != nil {
		return nil, err
	}
	r, err = b.await(ctx, c.turns, r.ID, r.Run, maxHold, func(r *request.Request) bool {
		return r.Status != request.Running && (r.Status != request.Approved || r.Looks > 0)
	})
	if err != nil {
		return nil, &wire.Error{Status: string(client.Unknown), Reason: wire.ReplyLost, Message: "the code was accepted, but the outcome cannot be read; look at the request later"}
	}
	reply := answer(r)
	if r.Status == request.Pending {
		reply.Message = "your approval is recorded; the request waits for another approver's"
	}
	return reply, nil
}

func (b *Broker) send(ctx context.Context, c *call) (any, error) {
	m := c.operator
	order := approval.Order{Channel: m.Channel, UID: &c.uid}
	if m.Channel != "" && m.Channel != "sms" && m.Channel != "call" {
		return nil, wire.Errorf(wire.Invalid, "the channel is sms or call")
	}
	name := m.By
	if name == "" {
		if err := b.read(c.policy, func(tx *ledger.Tx) error { name = c.nextApprover(tx.Brief(m.ID)); return nil }); err != nil {
			return nil, err
		}
	}
	a, r, err := b.approverFor(c, name)
	if err != nil {
		return nil, err
	}
	if m.Uses != 0 || m.For != 0 {
		if order.Terms, err = b.reusable(c, r); err != nil {
			return nil, err
		}
	}
	order.Request, order.Approver = r.ID, a
	if err := b.desk.Send(b.work.ctx, c.policy.Policy, order); err != nil {
		return nil, err
	}
	return b.show(ctx, c)
}

// nextApprover returns the first of this account's approvers whose approval r could still use.
func (c *call) nextApprover(r *request.Request) string {
	mine := c.policy.approversAt(c.uid)
	for _, name := range mine {
		voted := func(v request.Vote) bool { return v.Phone == c.policy.Approvers[name].Phone }
		if r != nil && slices.Contains(r.Approvers, name) && !slices.ContainsFunc(r.Votes, voted) {
			return name
		}
	}
	return mine[0]
}

// reusable checks the terms that an operator asks for against the grant.
func (b *Broker) reusable(c *call, r *request.Request) (request.Terms, error) {
	t := request.Terms{Uses: c.operator.Uses, For: c.operator.For}
	i := slices.IndexFunc(c.policy.Grants, func(g *policy.Grant) bool { return g.ID == r.Grant && g.Action == r.Action })
	const reason = "not_reusable"
	switch {
	case t.Uses < 2 || t.For < time.Second:
		return t, wire.Errorf(wire.Invalid, "a reusable approval needs --uses of 2 or more, and --for")
	case i < 0 || c.policy.Grants[i].ReusableUses == 0:
		return t, wire.Refusef(reason, "this request's grant does not allow reusable approvals; it would need reusable_uses")
	case int64(t.Uses) > c.policy.Grants[i].ReusableUses || t.For > c.policy.Grants[i].ReusableFor:
		return t, wire.Refusef(reason, "the grant allows at most %d uses within %s", c.policy.Grants[i].ReusableUses, display.FormatSpan(c.policy.Grants[i].ReusableFor))
	case r.Quorum > 1:
		return t, wire.Refusef(reason, "a request that needs several approvers cannot be approved for reuse")
	case !b.desk.Shows:
		return t, wire.Refusef(reason, "the phone could not be told the terms; that needs from or psd2 under [twilio]")
	}
	return t, nil
}

func (b *Broker) deny(_ context.Context, c *call) (reply any, err error) {
	a, brief, err := b.approverFor(c, c.operator.By)
	if err != nil {
		return nil, err
	}
	err = b.ledger.Write(func(tx *ledger.Tx) error {
		r := tx.Request(brief.ID)
		if r == nil || !r.Waiting() || tx.Void(r) != "" {
			return approval.Pending(tx, r)
		}
		tx.Move(r, request.Denied, audit.Record{Type: audit.Deny, Reason: deniedByApprover, By: a.Name, UID: &c.uid})
		denied := answer(r)
		denied.Message = "nothing ran"
		reply = denied
		return nil
	})
	return reply, err
}

// named checks the name that an operator gives for the record. An administrator may give any.
func (c *call) named() error {
	name := c.operator.By
	if a := c.policy.Approvers[name]; a != nil && a.UID == c.uid || c.policy.roles(c.uid)&admin != 0 && policy.ValidName(name) {
		return nil
	}
	return wire.Refusef("not_an_approver", "--by must name an approver of this account: %s", strings.Join(c.policy.approversAt(c.uid), " or "))
}

func (b *Broker) revoke(_ context.Context, c *call) (reply any, err error) {
	if err := c.named(); err != nil {
		return nil, err
	}
	err = b.write(c.policy, func(tx *ledger.Tx) error {
		r := tx.Brief(c.operator.ID)
		if !c.sees(r) {
			return notFound(c.operator.ID)
		}
		s := ledger.Scopes.Get(tx, r.ID)
		if s == nil {
			return wire.Errorf("not_found", "request %s has no reusable approval in force", r.ID)
		}
		tx.Revoke(s, audit.Record{Reason: "revoked", By: c.operator.By, UID: &c.uid})
		reply = scope(s, r)
		return nil
	})
	return reply, err
}
