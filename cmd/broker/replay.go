package main

import (
	"cmp"
	"fmt"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/ledgeradmin"
	"countersign/internal/monitor/gate"
	"countersign/internal/request"
	"countersign/internal/request/budget"
	"countersign/internal/text/display"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// replaying decides past requests again under another policy, with the budgets that it would have built up.
type replaying struct {
	Requests  int          `json:"requests"`
	Erased    int          `json:"erased"` // left out: too old to have their arguments, or with facts too large to keep
	Different []difference `json:"different"`

	policy *policy.Policy
	spent  budget.Window
}

type difference struct {
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	Subject string    `json:"subject"`
	Summary string    `json:"summary"`
	Was     string    `json:"was"`
	Now     string    `json:"now"`
	Reason  string    `json:"reason"`
}

func replay(c *config.Config, p *policy.Policy, since time.Duration) (*replaying, error) {
	l, err := ledgeradmin.Open(c)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	r := &replaying{Different: []difference{}, policy: p}
	from := time.Now().Add(-since)
	// The day before counts towards the first budgets.
	return r, l.History(from.Add(-budget.Day), func(past *request.Request) { r.decide(past, !past.Created.Before(from)) })
}

func (r *replaying) decide(past *request.Request, report bool) {
	if past.Verdict == "" || past.Subject == "" {
		return
	}
	if past.Body == nil || past.Body.Trimmed {
		r.Erased++
		return
	}
	r.spent.Advance(past.Created.UnixMilli())
	resolved := past.Body.Call.Assumed()
	if past.Body.Plan != nil {
		resolved = past.Body.Plan.Resolved
	}
	// What a run knew is not kept, so its trace stands as it was.
	state := gate.State{Now: past.Created, Spent: r.spent.Spent, Untraced: len(past.Body.Untraced) > 0}
	d := gate.Prepare(r.policy, past.Caller, past.Action, resolved, past.Created).Verdict(state)
	r.spend(past, resolved, d.Verdict)
	if !report {
		return
	}
	// One that was never held, as when too many were pending, has no quorum of its own to compare.
	was, now := verdict(past.Verdict, cmp.Or(past.Quorum, d.Quorum)), verdict(d.Verdict.String(), d.Quorum)
	r.Requests++
	if was != now {
		summary := past.Summary
		if summary == "" {
			summary = past.Action + " " + resolved.Resource
		}
		r.Different = append(r.Different, difference{past.ID, past.Created, past.Subject, summary, was, now, d.Reason})
	}
}

// spend takes what the policy would allow to have run, and what it would hold to have gone as it really did.
func (r *replaying) spend(past *request.Request, resolved action.Resolved, verdict policy.Verdict) {
	account := budget.Account{Currency: resolved.Amount.Currency, Scope: past.Scope(past.Action, resolved)}
	amount := resolved.Amount.Minor
	switch {
	case amount == 0 || past.Status == request.Failed:
	case verdict == policy.Allow:
		r.spent.Add(account, policy.Spent{Total: amount, Unattended: amount}, budget.Claimed(past.Created))
	case verdict == policy.NeedApproval && !past.Claimed.IsZero():
		// Money counts from its claim, so what waited beside it did not see it.
		r.spent.Add(account, policy.Spent{Total: amount}, budget.Claimed(past.Claimed))
	}
}

func verdict(name string, quorum int) string {
	if name == policy.NeedApproval.String() && quorum > 1 {
		return fmt.Sprintf("%s of %d", name, quorum)
	}
	return name
}

func (r *replaying) lines() []string {
	lines := []string{fmt.Sprintf("it would decide %d of %d past requests differently", len(r.Different), r.Requests)}
	for _, d := range r.Different {
		lines = append(lines, fmt.Sprintf("  %s  %s  %s: %s; was %s, now %s (%s)", d.ID, d.Created.Format("2006-01-02 15:04"), d.Subject, display.Line(d.Summary), d.Was, d.Now, d.Reason))
	}
	if r.Erased > 0 {
		lines = append(lines, fmt.Sprintf("%d more were left out, since their arguments are erased or their facts were too large to keep", r.Erased))
	}
	return lines
}
