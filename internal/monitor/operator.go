package monitor

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// sees reports whether this operator may see a request: an administrator sees all, and an approver those
// that list them, as well as unknown outcomes that list nobody.
func (c *message) sees(r *request.Request) bool {
	return r != nil && (c.from.Has(admin) || r.Status == request.Unknown && len(r.Approvers) == 0 ||
		slices.ContainsFunc(r.Approvers, c.from.IsApprover))
}

// approverFor checks that name is tied to the calling account and is one of the request's approvers.
func (b *Broker) approverFor(c *message, name string) (*policy.Approver, *request.Request, error) {
	var r *request.Request
	if err := b.read(c.policy, func(tx *ledger.ReadTx) error { r = tx.Brief(c.operator.ID); return nil }); err != nil {
		return nil, nil, err
	}
	a := c.policy.Approvers[name]
	var refusal *wire.Error
	switch {
	case !c.from.IsApprover(name):
		refusal = wire.Refusef(reasons.NotAnApprover, "%.64q is not an approver of this account, which is %s", name, strings.Join(c.from.Approvers, " and "))
	case r == nil:
		return nil, nil, notFound(c.operator.ID)
	case !slices.Contains(r.Approvers, name):
		refusal = wire.Refusef(reasons.NotAnApprover, "%s is not an approver of request %s", name, r.ID)
		refusal.ID = r.ID
	default:
		return a, r, nil
	}
	return nil, nil, b.recordRefusal(c, c.operator.Op, refusal)
}

func (b *Broker) approve(ctx context.Context, c *message) (any, error) {
	a, r, err := b.approverFor(c, c.operator.By)
	if err != nil {
		return nil, err
	}
	method := cmp.Or(c.operator.Method, policy.Code)
	// guard "approval: the operator's socket takes only codes and the terminal"
	if method != policy.Code && method != policy.Terminal {
		return nil, wire.Errorf(reasons.Invalid, "from a terminal, the method is code or terminal")
	}
	// A proof is spent once it is checked, so this context lets the check finish even if the broker is asked to stop.
	proof := approval.Proof{Requests: []string{r.ID}, Approver: a, Peer: &c.from.Peer, Text: c.operator.Code}
	if err := b.team.Methods[method].Verify(b.work.ctx, c.policy.Policy, proof); err != nil {
		return nil, err
	}
	r, err = b.await(ctx, c.slots, r.ID, r.Run, maxLongPoll, carriedOut)
	if err != nil {
		return nil, wire.Lost("the approval was accepted, but the outcome cannot be read; look at the request later")
	}
	reply := answer(r)
	if r.Status == request.Pending {
		reply.Message = "your approval is recorded; the request waits for another approver's"
	}
	return reply, nil
}

// carriedOut reports whether the broker has done what it can for now about a request that was given a vote.
func carriedOut(r *request.Request) bool {
	return r.Status != request.Running && (r.Status != request.Approved || r.Looks > 0 || r.Carried)
}

func (b *Broker) send(ctx context.Context, c *message) (any, error) {
	m := c.operator
	offer := approval.Offer{Channel: m.Channel, By: &c.from.Peer}
	name := m.By
	if name == "" {
		if err := b.read(c.policy, func(tx *ledger.ReadTx) error { name = c.nextApprover(tx.Brief(m.ID)); return nil }); err != nil {
			return nil, err
		}
	}
	a, r, err := b.approverFor(c, name)
	if err != nil {
		return nil, err
	}
	if m.Uses != 0 || m.For != 0 {
		offer.Terms, err = reusableTerms(c, r)
		if err != nil {
			return nil, err
		}
		if !b.config.ShowsRequests() {
			return nil, wire.Refusef(reasons.NotReusable, "the phone could not be told the terms; that needs from or psd2 under [twilio]")
		}
	}
	offer.Request, offer.Approver = r.ID, a
	if err := b.codes.Offer(b.work.ctx, c.policy.Policy, offer); err != nil {
		return nil, err
	}
	return b.show(ctx, c)
}

// nextApprover returns the first of this account's approvers whose approval r could still use.
func (c *message) nextApprover(r *request.Request) string {
	mine := c.from.Approvers
	for _, name := range mine {
		if r != nil && slices.Contains(r.Approvers, name) && approval.VoteOf(r, c.policy.Approvers[name]) == nil {
			return name
		}
	}
	return mine[0]
}

// mostReusable returns the most that a request's grant lets one approval cover, or zero.
func mostReusable(pol *active, r *request.Request) request.Terms {
	i := slices.IndexFunc(pol.Grants, func(g *policy.Grant) bool { return g.ID == r.Grant && g.Action == r.Action })
	if i < 0 {
		return request.Terms{}
	}
	return request.Terms{Uses: int(pol.Grants[i].ReusableUses), For: pol.Grants[i].ReusableFor}
}

// reusableTerms checks the terms that an operator asks for against the grant.
func reusableTerms(c *message, r *request.Request) (request.Terms, error) {
	t, most := request.Terms{Uses: c.operator.Uses, For: c.operator.For}, mostReusable(c.policy, r)
	switch {
	case t.Uses < 2 || t.For < time.Second:
		return t, wire.Errorf(reasons.Invalid, "a reusable approval needs --uses of 2 or more, and --for")
	case most.Uses == 0:
		return t, wire.Refusef(reasons.NotReusable, "this request's grant does not allow reusable approvals; it would need reusable_uses")
	case t.Uses > most.Uses || t.For > most.For:
		return t, wire.Refusef(reasons.NotReusable, "the grant allows at most %d uses within %s", most.Uses, display.FormatSpan(most.For))
	case r.Quorum > 1:
		return t, wire.Refusef(reasons.NotReusable, "a request that needs several approvers cannot be approved for reuse")
	}
	return t, nil
}

func (b *Broker) deny(_ context.Context, c *message) (reply any, err error) {
	a, brief, err := b.approverFor(c, c.operator.By)
	if err != nil {
		return nil, err
	}
	note := strings.Join(strings.Fields(c.operator.Note), " ")
	if len(note) > relay.MaxNote {
		return nil, wire.Errorf(reasons.Invalid, "the note has %d bytes, and the most is %d, so nothing was denied; shorten it", len(note), relay.MaxNote)
	}
	err = b.ledger.Write(func(tx *ledger.Tx) error {
		r := tx.Request(brief.ID)
		if err := approval.Deny(tx, r, c.from.Stamp(audit.Record{By: a.Name, Text: b.ledger.Text(note)}), note); err != nil {
			return err
		}
		denied := answer(r)
		denied.Message = "nothing ran"
		reply = denied
		return nil
	})
	return reply, err
}

// away marks an approver as away, or as back. An administrator may do so for any.
func (b *Broker) away(ctx context.Context, c *message) (any, error) {
	m := c.operator
	if err := c.checkName(); err != nil {
		return nil, err
	}
	switch {
	case c.policy.Approvers[m.By] == nil:
		return nil, wire.Errorf(reasons.Invalid, "there is no approver %.64q", m.By)
	// guard "teams: an agent cannot choose who is away"
	case c.from.Has(subject) && !c.from.Has(admin): // An agent could choose who is asked.
		return nil, wire.Refusef(reasons.NotAnApprover, "an account that an agent shares cannot change who is away; use the page, or root")
	case m.For < 0 || m.For > 0 && m.Back:
		return nil, wire.Errorf(reasons.Invalid, "give how long they are away, or say that they are back")
	case m.Back:
		return approval.SetBack(b.ledger, m.By, c.from.Peer)
	}
	return approval.SetAway(ctx, b.ledger, m.By, m.For, c.from.Peer)
}

// checkName checks that an operator may act under the name that they give for the record. An administrator may give any.
func (c *message) checkName() error {
	name := c.operator.By
	if c.from.IsApprover(name) || c.from.Has(admin) && policy.ValidName(name) {
		return nil
	}
	return wire.Refusef(reasons.NotAnApprover, "--by must name an approver of this account: %s", strings.Join(c.from.Approvers, " or "))
}

func (b *Broker) revoke(_ context.Context, c *message) (reply any, err error) {
	if err := c.checkName(); err != nil {
		return nil, err
	}
	err = b.write(c.policy, func(tx *ledger.Tx) error {
		r := tx.Brief(c.operator.ID)
		if !c.sees(r) {
			return notFound(c.operator.ID)
		}
		s := ledger.Reusables.Get(tx, r.ID)
		if s == nil {
			return wire.Errorf(reasons.NotFound, "request %s has no reusable approval in force", r.ID)
		}
		tx.Revoke(s, c.from.Stamp(audit.Record{Reason: "revoked", By: c.operator.By}))
		reply = reusableView(s, r)
		return nil
	})
	return reply, err
}
