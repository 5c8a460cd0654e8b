package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"countersign/internal/request"
	"countersign/internal/request/budget"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

const (
	// columns and height are a chart's size in its own units.
	columns, height = 480, 100
	maxCeilings     = 4
	// maxTotal keeps sums from overflowing, whatever amounts a damaged log holds.
	maxTotal = 1 << 62
)

// account is what a budget counts by.
type account struct{ Subject, Purpose, Action, Currency string }

// claim is one request's money.
type claim struct {
	budget.Span
	amount int64
	status request.Status // as of its latest record
}

type series struct {
	account
	claims          []*claim
	claimed, failed int64
}

type spending struct {
	series   map[account]*series
	open     map[string]*claim
	unusable int // claims whose amount cannot be added
}

// add follows each claim through the log, by the broker's own rule for how long money counts.
func (s *spending) add(r audit.Record) {
	if s.series == nil {
		s.series, s.open = map[account]*series{}, map[string]*claim{}
	}
	key := account{r.Subject, r.Purpose, r.Action, r.Currency}
	if r.Type == audit.Claim && r.Amount != 0 {
		s.addClaim(key, r)
		return
	}
	own, c, status := s.series[key], s.open[r.Request], request.Status(r.Status)
	if own == nil || c == nil || status == request.New {
		return
	}
	c.Span, c.status = c.After(c.status, status, r.Time), status
	if status.Refused() {
		own.failed += c.amount
	}
	if !status.Open() {
		delete(s.open, r.Request)
	}
}

func (s *spending) addClaim(key account, r audit.Record) {
	own := cmp.Or(s.series[key], &series{account: key})
	if r.Amount < 0 || r.Amount > maxTotal-own.claimed {
		s.unusable++
		return
	}
	c := &claim{budget.Claimed(r.Time), r.Amount, request.Running}
	own.claims = append(own.claims, c)
	own.claimed += r.Amount
	s.series[key], s.open[r.Request] = own, c
}

// period is a stretch of time, in Unix milliseconds.
type period struct{ from, until int64 }

func (p period) column(at int64) int {
	return int(min(max((at-p.from)*columns/max(p.until-p.from, 1), 0), columns-1))
}

// peaks returns the highest rolling sum in each column, so that no spike is lost, and the sum at the period's end.
func (s *series) peaks(p period) (peaks [columns]int64, sum int64) {
	var window budget.Window
	for _, c := range s.claims {
		window.Add(budget.Account{}, policy.Spent{Total: c.amount}, c.Span)
	}
	for i := range peaks {
		peaks[i] = sum
		for window.Next() <= p.until && p.column(window.Next()) == i {
			window.Advance(window.Next())
			sum = window.Spent("", policy.Scope{}).Total
			peaks[i] = max(peaks[i], sum)
		}
	}
	return peaks, sum
}

// ceiling is a per_day of the policy.
type ceiling struct {
	Source string
	Amount action.Money
	Path   string
}

// ceilings returns the tightest of those that bear on an account.
func (a account) ceilings(p *policy.Policy) (found []ceiling) {
	if p == nil {
		return nil
	}
	add := func(source string, c policy.Ceilings) {
		if c.Currency == a.Currency && c.PerDay != policy.Unlimited {
			found = append(found, ceiling{Source: source, Amount: c.Money(c.PerDay)})
		}
	}
	for _, g := range p.Grants {
		if g.Subject == a.Subject && g.Purpose == a.Purpose && g.Action == a.Action {
			add("grant "+g.ID, g.Ceilings)
		}
	}
	scope := policy.Scope{Subject: a.Subject, Purpose: a.Purpose, Action: a.Action}
	if s := p.Subjects[a.Subject]; s != nil {
		scope.Workspace = s.Workspace
	}
	for _, l := range p.Limits {
		if l.Holds(scope) {
			add("a limit, which other spending may share", l.Ceilings)
		}
	}
	slices.SortStableFunc(found, func(a, b ceiling) int { return cmp.Compare(a.Amount.Minor, b.Amount.Minor) })
	return found[:min(len(found), maxCeilings)]
}

type chart struct {
	account
	Claims                   int
	Top, Peak, Latest, Total action.Money
	Area                     string
	Ceilings                 []ceiling
}

// charts draws the busiest accounts over the whole period, and their ceilings where inForce says.
func (s *spending) charts(whole period, p *policy.Policy, inForce [columns]bool) (charts []chart) {
	var all []*series
	for _, each := range s.series {
		all = append(all, each)
	}
	slices.SortFunc(all, func(a, b *series) int {
		return cmp.Or(len(b.claims)-len(a.claims), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Purpose, b.Purpose),
			cmp.Compare(a.Action, b.Action), cmp.Compare(a.Currency, b.Currency))
	})
	for _, each := range all[:min(len(all), maxCharts)] {
		money := func(minor int64) action.Money { return action.Money{Minor: minor, Currency: each.Currency} }
		peaks, latest := each.peaks(whole)
		c := chart{
			account: each.account, Claims: len(each.claims), Ceilings: each.ceilings(p),
			Peak: money(slices.Max(peaks[:])), Latest: money(latest), Total: money(each.claimed - each.failed),
		}
		c.Top = c.Peak
		for _, line := range c.Ceilings {
			c.Top.Minor = max(c.Top.Minor, line.Amount.Minor)
		}
		y := func(minor int64) float64 { return height - height*float64(minor)/float64(max(c.Top.Minor, 1)) }
		var area strings.Builder
		for i, peak := range peaks {
			if i == 0 || peak != peaks[i-1] {
				fmt.Fprintf(&area, "H%dV%.1f", i, y(peak))
			}
		}
		c.Area = fmt.Sprintf("M0 %d%sH%dV%dZ", height, &area, columns, height)
		for i, line := range c.Ceilings {
			c.Ceilings[i].Path = level(y(line.Amount.Minor), inForce)
		}
		charts = append(charts, c)
	}
	return charts
}

// level returns the path of a horizontal line through the columns that are on.
func level(y float64, on [columns]bool) (path string) {
	for i := range on {
		if on[i] && (i == 0 || !on[i-1]) {
			path += fmt.Sprintf("M%d %.1f", i, y)
		}
		if on[i] && (i == columns-1 || !on[i+1]) {
			path += fmt.Sprintf("H%d", i+1)
		}
	}
	return path
}
