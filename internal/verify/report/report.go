// Package report turns a log's records into one self-contained HTML page, whose size does not depend on the log's.
package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"countersign/internal/text/display"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// The most that a page shows of each kind.
const (
	maxRows   = 50
	maxBars   = 20
	maxCharts = 24
)

// Log gathers the figures of a log. Its zero value is ready for Add.
type Log struct {
	records, simulated int64
	first, last        time.Time
	open               map[string]openRequest
	ended, denials     map[string]int
	methods            map[string]int // of approvals, by label
	waits              []time.Duration
	unapproved         int
	switches           []audit.Record // the newest
	switchCount        int
	versions           []audit.Record
	spending           spending
}

// openRequest is one that may yet change its status.
type openRequest struct {
	status string
	held   time.Time // zero unless it waits for a person
}

// Add takes the log's next record.
func (l *Log) Add(r audit.Record) {
	l.records++
	if l.records == 1 {
		l.first, l.last = r.Time, r.Time
		l.open, l.ended, l.denials = map[string]openRequest{}, map[string]int{}, map[string]int{}
		l.methods = map[string]int{}
	}
	if r.Time.Before(l.first) {
		l.first = r.Time
	} else if r.Time.After(l.last) {
		l.last = r.Time
	}
	if r.Simulated {
		l.simulated++
	}
	switch r.Type {
	case audit.Kill, audit.Resume:
		l.switchCount++
		l.switches = append(l.switches[max(0, len(l.switches)-maxRows+1):], r)
	case audit.Finding:
		if r.Reason == "unrecorded" { // The money moved, though no claim stands for it.
			l.spending.add(audit.Record{Type: audit.Claim, Time: r.Time, Request: r.Ref,
				Subject: cmp.Or(r.Subject, "(unknown)"), Purpose: "(unrecorded)", Action: r.Action, Amount: r.Amount, Currency: r.Currency})
		}
	case audit.Policy:
		l.versions = append(l.versions, r)
	case audit.Deny, audit.Hold, audit.Approve, audit.Claim, audit.Resend, audit.Outcome:
		l.follow(r)
		l.spending.add(r)
	}
}

func (l *Log) follow(r audit.Record) {
	if r.Type == audit.Approve {
		l.methods[cmp.Or(policy.Method(r.Method), policy.Code).Label()]++
	}
	req := l.open[r.Request]
	switch status := client.Status(r.Status); {
	case r.Type == audit.Hold:
		req.held = r.Time
	case req.held.IsZero() || status == client.Pending:
	case r.Type == audit.Deny:
		l.unapproved++
	default:
		l.waits, req.held = append(l.waits, max(r.Time.Sub(req.held), 0)), time.Time{}
	}
	req.status = r.Status
	switch client.Status(r.Status) {
	case client.Denied:
		l.denials[r.Reason]++
		fallthrough
	case client.Done, client.Failed:
		l.ended[r.Status]++
		delete(l.open, r.Request)
	default:
		l.open[r.Request] = req
	}
}

// bar is a row of a bar chart.
type bar struct {
	Label   string
	Count   int
	Percent float64 // of the longest
}

func scaled(bars []bar) []bar {
	longest := 1
	for _, b := range bars {
		longest = max(longest, b.Count)
	}
	for i, b := range bars {
		if b.Count > 0 {
			bars[i].Percent = max(100*float64(b.Count)/float64(longest), 0.5)
		}
	}
	return bars
}

// ranked returns the largest counts first, and sums those that do not fit.
func ranked(counts map[string]int) (bars []bar) {
	for label, n := range counts {
		bars = append(bars, bar{Label: cmp.Or(label, "(none)"), Count: n})
	}
	slices.SortFunc(bars, func(a, b bar) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Label, b.Label)) })
	if len(bars) > maxBars {
		rest := bar{Label: fmt.Sprintf("%d others", len(bars)-maxBars)}
		for _, b := range bars[maxBars:] {
			rest.Count += b.Count
		}
		bars = append(bars[:maxBars], rest)
	}
	return scaled(bars)
}

func (l *Log) outcomes() []bar {
	counts := maps.Clone(l.ended)
	for _, r := range l.open {
		counts[r.status]++
	}
	return ranked(counts)
}

// approvals describes the time from a hold to the approval that completed its quorum.
type approvals struct {
	Approved, Unapproved int
	Median, P90, Longest string
	Bars                 []bar
}

func (l *Log) approvals() approvals {
	n := len(l.waits)
	a := approvals{Approved: n, Unapproved: l.unapproved}
	if n == 0 {
		return a
	}
	slices.Sort(l.waits)
	rank := func(percent int) string { return display.FormatSpan(l.waits[(n*percent+99)/100-1].Round(time.Second)) }
	a.Median, a.P90, a.Longest = rank(50), rank(90), rank(100)
	counted, from := 0, "0s"
	for _, bound := range []time.Duration{30 * time.Second, time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour} {
		below, _ := slices.BinarySearch(l.waits, bound)
		to := display.FormatSpan(bound)
		a.Bars, counted, from = append(a.Bars, bar{Label: from + " to " + to, Count: below - counted}), below, to
	}
	a.Bars = scaled(append(a.Bars, bar{Label: from + " or more", Count: n - counted}))
	return a
}
