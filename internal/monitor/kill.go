package monitor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"path/filepath"

	"countersign/internal/host/account"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
)

// killPlan returns the switch that a message asks for, if the policy lets its sender engage that.
func (c *message) killPlan() (operator.Switch, error) {
	m := c.operator
	s := operator.Switch{Subject: cmp.Or(m.Subject, ledger.Everyone), By: m.By, Reason: m.Reason}
	if s.Subject != ledger.Everyone && c.policy.Subjects[s.Subject] == nil {
		return s, wire.Errorf(reasons.Invalid, "there is no subject %.64q, so nothing was stopped; leave --subject out to stop everything", s.Subject)
	}
	return s, c.checkName()
}

// mayKill reports whether the policy that is loaded is enough to let a kill through.
func (c *message) mayKill() bool {
	_, err := c.killPlan()
	return err == nil && c.from.Has(approver|admin)
}

// kill engages a switch for the person on call. No operation clears one.
func (b *Broker) kill(_ context.Context, c *message) (any, error) {
	s, err := c.killPlan()
	if err != nil {
		return nil, err
	}
	return b.engage(s, c.from.Peer)
}

func (b *Broker) engage(s operator.Switch, peer request.Peer) (operator.Switch, error) {
	engaged, err := b.ledger.Engage(s, peer)
	b.cancelStopped([]operator.Switch{s}) // Even if it could not be written anywhere.
	if engaged.Obstacle != nil {
		slog.Error("a switch is engaged, and is not yet in the log", "subject", s.Subject, "by", s.By, "error", engaged.Obstacle)
	}
	return engaged.Switch, err
}

// latched returns the switches that hold on this host and are not yet in the ledger.
func (b *Broker) latched(context.Context, *message) (any, error) { return b.ledger.Latched(), nil }

// GuardKillSocket lets only approvers connect to the socket for kill, so that no agent can fill its backlog. An approver
// who shares an agent's account is left out, and uses the operator's socket. So does everyone, if the disk has no ACLs.
func (b *Broker) GuardKillSocket() {
	b.serving.Store(true) // From now on, each policy that is loaded does this again.
	b.guarding.Lock()
	defer b.guarding.Unlock()
	p := b.active.Load()
	var uids []uint32
	for _, a := range p.Approvers {
		// guard "kill: no agent can reach its socket"
		if p.SubjectOf(a.UID) == nil && a.Account != "" {
			uids = append(uids, a.UID)
		}
	}
	err := account.OpenOnlyTo(filepath.Join(b.config.PublicDir, wire.KillSocket), uids)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("approvers cannot be given a socket of their own for kill, so they use the operator's", "error", err)
	}
}
