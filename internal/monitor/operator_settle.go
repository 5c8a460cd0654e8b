package monitor

import (
	"context"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// maySettle checks an operator's message that would settle unknown outcomes.
func (b *Broker) maySettle(c *message) error {
	if status := request.Status(c.operator.Outcome); status != request.Done && status != request.Failed {
		return wire.Errorf(reasons.Invalid, "the outcome is done or failed")
	}
	// It takes no code, and "failed" frees budget and lets the call be made again.
	if c.from.Has(subject) && !c.from.Has(admin) {
		return b.recordRefusal(c, c.operator.Op, wire.Refusef(reasons.NotAnApprover, "an account that an agent shares cannot settle outcomes; use root"))
	}
	return c.checkName()
}

// settle records an operator's word on an outcome. signed is their countersignature, if they used the page.
func (c *message) settle(tx *ledger.Tx, r *request.Request, signed *audit.Countersignature) {
	status := request.Status(c.operator.Outcome)
	r.Settled, r.Due = tx.Now, time.Time{}
	if status == request.Done {
		r.Effect = client.Unconfirmed
	}
	if r.Body != nil {
		r.Body.Message = ""
	}
	record := audit.Record{Type: audit.Outcome, Reason: string(reasons.Settled), By: c.operator.By}
	if signed != nil {
		record.Method, record.Verification, record.Countersignature = string(policy.Passkey), audit.KeyName(signed.Key), signed
	}
	tx.Move(r, status, c.from.Stamp(record))
}

// checkUnknown returns nil if r is an unknown outcome that this operator may see.
func (c *message) checkUnknown(id string, r *request.Request) error {
	if !c.sees(r) {
		return notFound(id)
	}
	if r.Status != request.Unknown {
		return wire.Refusef(reasons.NotUnknown, "request %s is %s, so there is nothing to settle", r.ID, r.Status)
	}
	return nil
}

// settleOne records what a person found out about an unknown outcome.
func (b *Broker) settleOne(_ context.Context, c *message) (reply any, err error) {
	if err := b.maySettle(c); err != nil {
		return nil, err
	}
	err = b.write(c.policy, func(tx *ledger.Tx) error {
		r := tx.Request(c.operator.ID)
		if err := c.checkUnknown(c.operator.ID, r); err != nil {
			return err
		}
		c.settle(tx, r, nil)
		reply = answer(r)
		return nil
	})
	return reply, err
}

// settleAll is settleOne for each of a subject's outcomes that was unknown when it was asked, a few to a transaction.
func (b *Broker) settleAll(ctx context.Context, c *message) (any, error) {
	m := c.operator
	if err := b.maySettle(c); err != nil {
		return nil, err
	}
	if _, known := action.Lookup(m.Action); m.Action != "" && !known {
		return nil, wire.Errorf(reasons.Invalid, "there is no action %.40q, so nothing was settled", m.Action)
	}
	filter := ledger.Filter{Status: request.Unknown, Subject: &m.Subject, Limit: 16, Whole: true}
	err := b.read(c.policy, func(tx *ledger.ReadTx) error {
		if c.policy.Subjects[m.Subject] == nil && (m.Subject == "" || tx.Share(m.Subject).Unknown == 0) {
			return wire.Errorf(reasons.Invalid, "there is no subject %.64q, so nothing was settled", m.Subject)
		}
		filter.Through = tx.Seq
		return nil
	})
	if err != nil {
		return nil, err
	}
	var settled operator.Settled
	err = b.ledger.InSteps(ctx, func(tx *ledger.Tx) (more bool) {
		page := tx.Open(filter)
		for _, r := range page.Requests {
			switch {
			case !c.sees(r) || m.Action != "" && r.Action != m.Action:
			case r.Deferred:
				settled.Skipped++
			default:
				c.settle(tx, r, nil)
				settled.Count++
			}
		}
		filter.After = page.Last
		return page.More
	})
	if err != nil {
		return nil, wire.Errorf(reasons.LedgerUnavailable, "settling stopped part way; see what is left with 'countersign-approve list', and run it again")
	}
	return settled, nil
}
