// Package dryrun shows what a policy would decide, with the broker's own evaluator, and does nothing.
// Explain decides one example call, a Table several, and AgainstLog the requests of the past.
package dryrun

import (
	"cmp"
	"fmt"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/ledgeradmin"
	"countersign/internal/monitor/gate"
	"countersign/internal/request"
	"countersign/internal/request/budget"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Comparison says which past requests a policy would decide differently.
type Comparison struct {
	Requests  int          `json:"requests"`
	Erased    int          `json:"erased"` // left out: too old to have their arguments, or with facts too large to keep
	Different []Difference `json:"different"`

	policy *policy.Policy
	spent  budget.Window
}

// Difference is a past request whose verdict would change.
type Difference struct {
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	Subject string    `json:"subject"`
	Summary string    `json:"summary"`
	Was     string    `json:"was"`
	Now     string    `json:"now"`
	Reason  string    `json:"reason"`
}

// AgainstLog decides the requests of a recent period again under p, with the
// spending that p would have allowed. It gives up root.
func AgainstLog(c *config.Config, p *policy.Policy, since time.Duration) (*Comparison, error) {
	l, err := ledgeradmin.Open(c)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	r := &Comparison{Different: []Difference{}, policy: p}
	from := time.Now().Add(-since)
	// The day before counts towards the first budgets.
	err = l.History(from.Add(-budget.Day), func(past *request.Request) {
		inPeriod := !past.Created.Before(from)
		r.decide(past, inPeriod)
	})
	return r, err
}

// decide judges one past request and counts its spending. With report, it also notes a changed verdict.
func (c *Comparison) decide(past *request.Request, report bool) {
	if past.Verdict == "" || past.Subject == "" {
		return
	}
	if past.Body == nil || past.Body.Trimmed {
		c.Erased++
		return
	}
	c.spent.Advance(past.Created.UnixMilli())
	resolved := past.Body.Call.Assumed()
	if past.Body.Plan != nil {
		resolved = past.Body.Plan.Resolved
	}
	// The values that a run had seen are not kept, so the original provenance check is reused.
	state := gate.State{Now: past.Created, Spent: c.spent.Spent, Untraced: len(past.Body.Untraced) > 0}
	d := gate.Prepare(c.policy, past.Caller, past.Action, resolved, past.Created).Verdict(state)
	c.spend(past, resolved, d)
	if !report {
		return
	}
	// A request that needed approval but was refused, as when too many were pending, recorded no quorum.
	was, now := verdict(past.Verdict, cmp.Or(past.Quorum, d.Quorum)), verdict(d.Verdict.String(), d.Quorum)
	c.Requests++
	if was != now {
		summary := past.Summary
		if summary == "" {
			summary = past.Action + " " + resolved.Resource
		}
		c.Different = append(c.Different, Difference{past.ID, past.Created, past.Subject, summary, was, now, d.Reason})
	}
}

// spend adds a request to the budgets. One that the policy allows is assumed to have run.
// One that needs approval counts only if it really was claimed.
func (c *Comparison) spend(past *request.Request, resolved action.Resolved, d policy.Decision) {
	add := func(account budget.Account, amount int64) {
		switch {
		case d.Verdict == policy.Allow:
			c.spent.Add(account, policy.Spent{Total: amount, Unattended: amount}, budget.Claimed(past.Created))
		case d.Verdict == policy.NeedApproval && !past.Claimed.IsZero():
			// It counts from the time of its claim, so requests made while it waited are not affected.
			c.spent.Add(account, policy.Spent{Total: amount}, budget.Claimed(past.Claimed))
		}
	}
	if resolved.Amount.Minor != 0 && past.Status != request.Failed {
		add(budget.Account{Currency: resolved.Amount.Currency, Scope: past.Scope(past.Action, resolved)}, resolved.Amount.Minor)
	}
	for _, count := range d.Counts() {
		add(budget.Account{Currency: count.Counter, Scope: count.Scope}, 1)
	}
}

func verdict(name string, quorum int) string {
	if name == policy.NeedApproval.String() && quorum > 1 {
		return fmt.Sprintf("%s of %d", name, quorum)
	}
	return name
}
