package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/monitor/gate"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/text/display"
	"countersign/pkg/policy"
)

// replaying decides past requests again under another policy, with the budgets that it would have built up.
type replaying struct {
	Requests  int          `json:"requests"`
	Erased    int          `json:"erased"` // left out: too old to have their arguments, or with facts too large to keep
	Different []difference `json:"different"`

	policy *policy.Policy
	day    []spending // counted, oldest first
	later  []spending // approved after the request in hand was made, oldest first
	spent  map[budget]policy.Spent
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

type budget struct {
	currency string
	policy.Scope
}

type spending struct {
	at time.Time
	budget
	policy.Spent
}

func replay(c *config.Config, p *policy.Policy, since time.Duration) (*replaying, error) {
	l, err := openLedger(c)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	r := &replaying{Different: []difference{}, policy: p, spent: map[budget]policy.Spent{}}
	from := time.Now().Add(-since)
	// The day before counts towards the first budgets.
	return r, l.History(from.Add(-ledger.Day), func(past *request.Request) { r.decide(past, !past.Created.Before(from)) })
}

func (r *replaying) decide(past *request.Request, report bool) {
	if past.Verdict == "" || past.Subject == "" {
		return
	}
	if past.Body == nil || past.Body.Trimmed {
		r.Erased++
		return
	}
	for len(r.later) > 0 && !r.later[0].at.After(past.Created) {
		r.add(r.later[0], 1)
		r.day, r.later = append(r.day, r.later[0]), r.later[1:]
	}
	for len(r.day) > 0 && past.Created.Sub(r.day[0].at) >= ledger.Day {
		r.add(r.day[0], -1)
		r.day = r.day[1:]
	}
	resolved := past.Body.Call.Assumed()
	if past.Body.Plan != nil {
		resolved = past.Body.Plan.Resolved
	}
	// What a run knew is not kept, so its trace stands as it was.
	state := gate.State{Now: past.Created, Spent: r.spentIn, Untraced: len(past.Body.Untraced) > 0}
	d := gate.Prepare(r.policy, past.Caller, past.Action, resolved, past.Created).Verdict(state)

	// What it would allow is taken to have run, and what it would hold to have gone as it really did.
	s := spending{past.Created, budget{resolved.Amount.Currency, past.Scope(past.Action, resolved)}, policy.Spent{Total: resolved.Amount.Minor}}
	if d.Verdict == policy.Allow {
		s.Unattended = s.Total
	} else {
		s.at = past.Claimed // Money counts from its claim, so what waited beside it did not see it.
	}
	if s.Total > 0 && past.Status != request.Failed && (d.Verdict == policy.Allow || d.Verdict == policy.NeedApproval && !past.Claimed.IsZero()) {
		i, _ := slices.BinarySearchFunc(r.later, s.at, func(other spending, at time.Time) int { return other.at.Compare(at) })
		r.later = slices.Insert(r.later, i, s)
	}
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

// spentIn returns what the replayed requests have spent in a scope.
func (r *replaying) spentIn(currency string, s policy.Scope) (sum policy.Spent) {
	for b, spent := range r.spent {
		if b.currency == currency && s.Holds(b.Scope) {
			sum.Total += spent.Total
			sum.Unattended += spent.Unattended
		}
	}
	return sum
}

func verdict(name string, quorum int) string {
	if name == policy.NeedApproval.String() && quorum > 1 {
		return fmt.Sprintf("%s of %d", name, quorum)
	}
	return name
}

func (r *replaying) add(s spending, sign int64) {
	sum := r.spent[s.budget]
	r.spent[s.budget] = policy.Spent{Total: sum.Total + sign*s.Total, Unattended: sum.Unattended + sign*s.Unattended}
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
