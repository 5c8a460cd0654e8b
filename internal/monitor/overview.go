package monitor

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request/relay"
	"countersign/pkg/policy"
)

const (
	// overviewWithin is how long an overview waits for a change. Proxies often give up after 30 seconds.
	overviewWithin = 25 * time.Second
	maxDecisions   = 20
	maxBudgets     = 20
)

// overview returns an approver's first screen, once that differs from the revision that they have or a while has passed.
func (b *Broker) overview(ctx context.Context, c *message) (any, error) {
	err := b.watch(ctx, c.slots, overviewWithin, func(tx *ledger.ReadTx) bool { return tx.Revision != c.operator.After })
	if err != nil {
		return nil, err
	}
	o := relay.Overview{Health: b.Health()}
	err = c.slots.read(b.ledger, func(tx *ledger.ReadTx) error {
		// The session may have ended during the wait.
		if _, err := b.passkeys.SignedIn(tx, c.relayed.Session); err != nil {
			return err
		}
		o.Queue, o.Away, o.Now = b.queueOf(tx, c, relay.MaxListed+1), approval.Absence(tx, c.signedIn), tx.Now
		o.Decisions, o.Budgets = b.decisions(tx, c), budgets(tx, c.policy, c.signedIn)
		return nil
	})
	o.MorePending, o.MoreUnknown = len(o.Pending) > relay.MaxListed, len(o.Unknown) > relay.MaxListed
	o.Pending, o.Unknown = o.Pending[:min(len(o.Pending), relay.MaxListed)], o.Unknown[:min(len(o.Unknown), relay.MaxListed)]
	return o, err
}

func (b *Broker) decisions(tx *ledger.ReadTx, c *message) (all []relay.Decision) {
	for _, d := range approval.RecentDecisions(tx) {
		if r := asSeen(tx, tx.Find(d.Request)); c.sees(r) && len(all) < maxDecisions {
			all = append(all, relay.Decision{Request: b.item(tx, c, r), By: d.By, Method: d.Method, At: d.At})
		}
	}
	return all
}

// budgets returns the daily ceilings on the grants that list an approver.
func budgets(tx *ledger.ReadTx, pol *active, approver string) (all []relay.Budget) {
	add := func(scope policy.Scope, c policy.Ceilings, most int64, unattended bool) {
		of := cmp.Or(strings.Join(strings.Fields(strings.Join([]string{scope.Subject, scope.Purpose, scope.Workspace, scope.Plugin, scope.Action}, " ")), ", "), "everything")
		listed := slices.ContainsFunc(all, func(b relay.Budget) bool { return b.Of == of && b.Max == c.Money(most) && b.Unattended == unattended })
		if c.Currency == "" || most < 0 || most == policy.Unlimited || listed || len(all) == maxBudgets {
			return
		}
		spent := tx.Spent(c.Currency, scope)
		if unattended {
			spent.Total = spent.Unattended
		}
		if tx.Frozen() {
			spent.Total = most
		}
		all = append(all, relay.Budget{Of: of, Unattended: unattended, Spent: c.Money(spent.Total), Max: c.Money(most)})
	}
	for _, g := range pol.Grants {
		if !slices.Contains(g.Approvers, approver) {
			continue
		}
		own := policy.Scope{Subject: g.Subject, Purpose: g.Purpose, Action: g.Action}
		add(own, g.Ceilings, g.PerDay, false)
		add(own, g.Ceilings, g.UnattendedPerDay, true)
		own.Workspace = pol.Subjects[g.Subject].Workspace
		for _, l := range pol.Limits {
			own.Plugin = l.Plugin // Which plugin a grant is used for is known only from a call.
			if l.Currency == g.Currency && l.Holds(own) {
				add(l.Scope, l.Ceilings, l.PerDay, false)
			}
		}
	}
	return all
}
