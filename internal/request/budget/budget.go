// Package budget is the rolling day over which money counts against a budget.
//
// [Span.After] is the one rule for how long a request's money counts. The ledger applies it to its rows.
// A [Window] sums spans in memory, for what looks back over past requests: a report, or a dry run of a policy.
package budget

import (
	"container/heap"
	"math"
	"time"

	"countersign/internal/request"
	"countersign/pkg/policy"
)

// Day is the length of the window.
const Day = 24 * time.Hour

// Forever is the end of a span whose outcome is unknown.
const Forever = math.MaxInt64

// Span is when some money counts, in Unix milliseconds: at From, and no longer at Until.
type Span struct{ From, Until int64 }

// Claimed returns the span of money that is claimed at this time.
func Claimed(at time.Time) Span { return Span{at.UnixMilli(), at.Add(Day).UnixMilli()} }

// After returns the span once its request has moved from one status to another.
func (s Span) After(from, to request.Status, now time.Time) Span {
	switch {
	case to.Refused():
		s.Until = min(s.Until, now.UnixMilli())
	case to == request.Unknown: // The money may move on any day until someone finds out.
		// guard "ledger: an unknown outcome keeps its budget"
		s.Until = Forever
	case from == request.Unknown: // It is being sent again, or the money may have moved only now.
		s.Until = Claimed(now).Until
	}
	return s
}

// Account is whose money a sum holds.
type Account struct {
	Currency string
	policy.Scope
}

// Window is the sum of the spans that cover one moment, which only moves forward. The zero value is empty.
type Window struct {
	sums     map[Account]policy.Spent
	upcoming steps
}

// Add counts money during a span. It takes effect as the window advances.
func (w *Window) Add(a Account, amount policy.Spent, s Span) {
	if s.From < s.Until {
		heap.Push(&w.upcoming, step{s.From, a, amount})
		heap.Push(&w.upcoming, step{s.Until, a, policy.Spent{Total: -amount.Total, Unattended: -amount.Unattended}})
	}
}

// Next returns the next moment at which a sum changes, or Forever.
func (w *Window) Next() int64 {
	if len(w.upcoming) == 0 {
		return Forever
	}
	return w.upcoming[0].at
}

// Advance moves the window to a moment, which must be before Forever.
func (w *Window) Advance(to int64) {
	if w.sums == nil {
		w.sums = map[Account]policy.Spent{}
	}
	for w.Next() <= to {
		s := heap.Pop(&w.upcoming).(step)
		w.sums[s.account] = plus(w.sums[s.account], s.change)
	}
}

// Spent returns what counts against a budget with this scope now.
func (w *Window) Spent(currency string, scope policy.Scope) (sum policy.Spent) {
	for a, spent := range w.sums {
		if a.Currency == currency && scope.Holds(a.Scope) {
			sum = plus(sum, spent)
		}
	}
	return sum
}

func plus(a, b policy.Spent) policy.Spent {
	return policy.Spent{Total: a.Total + b.Total, Unattended: a.Unattended + b.Unattended}
}

// step is one end of a span.
type step struct {
	at      int64
	account Account
	change  policy.Spent
}

// steps implements heap.Interface, with the earliest first.
type steps []step

func (s steps) Len() int           { return len(s) }
func (s steps) Less(i, j int) bool { return s[i].at < s[j].at }
func (s steps) Swap(i, j int)      { s[i], s[j] = s[j], s[i] }
func (s *steps) Push(x any)        { *s = append(*s, x.(step)) }

func (s *steps) Pop() any {
	last := (*s)[len(*s)-1]
	*s = (*s)[:len(*s)-1]
	return last
}
