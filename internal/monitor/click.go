package monitor

import (
	"errors"
	"log/slog"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/notice"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Click acts on a button that was pressed in Slack, and returns what to tell whoever pressed it. A repeat changes nothing.
func (b *Broker) Click(c notice.Click) (reply string) {
	err := recoverPanic(func() (err error) {
		// Stopping must work when the ledger does not, so the policy that is loaded will do.
		if c.Button == notice.Stop {
			_ = b.Refresh()
			reply, err = b.stopFromSlack(b.active.Load(), c)
			return err
		}
		return b.withPolicy(func(pol *active) (err error) {
			reply, err = b.decideFromSlack(pol, c)
			return err
		})
	})
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return refusal.Message
	}
	if err != nil {
		slog.Error("a click in Slack failed", "error", err)
		return "the broker could not do that; its own log says why"
	}
	return reply
}

var errNotAnApproverInSlack = wire.Refusef(reasons.NotAnApprover, "the policy does not name you as an approver of this, so nothing was done")

func (b *Broker) stopFromSlack(pol *active, c notice.Click) (string, error) {
	a := b.slack.Approver(pol.Policy, nil, c)
	if a == nil {
		return "", errNotAnApproverInSlack
	}
	_, err := b.engage(operator.Switch{Subject: ledger.Everyone, By: a.Name, Reason: "stopped from Slack"}, request.Self())
	return "every agent is stopped; only an administrator can clear the switch", err
}

func (b *Broker) decideFromSlack(pol *active, c notice.Click) (reply string, err error) {
	var r *request.Request
	if err := b.read(pol, func(tx *ledger.ReadTx) error { r = tx.Brief(c.Request); return nil }); err != nil {
		return "", err
	}
	a := b.slack.Approver(pol.Policy, r, c)
	if r == nil || a == nil {
		return "", errNotAnApproverInSlack
	}
	switch c.Button {
	case notice.Approve:
		err = b.slack.Verify(b.work.ctx, pol.Policy, approval.Proof{Requests: []string{r.ID}, Approver: a})
		return "your approval of request " + r.ID + " is recorded, by " + policy.Slack.Label(), err
	case notice.Deny:
		err = b.write(pol, func(tx *ledger.Tx) error {
			return approval.Deny(tx, tx.Request(r.ID), audit.Record{By: a.Name, Detail: map[string]string{"via": string(policy.ViaSlack)}}, "")
		})
		return "request " + r.ID + " is denied, and nothing ran", err
	}
	return "", wire.Errorf(reasons.Invalid, "there is no such button")
}
