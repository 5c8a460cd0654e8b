package budget

import (
	"testing"
	"time"

	"countersign/internal/request"
	"countersign/pkg/policy"
)

func TestHowLongMoneyCounts(t *testing.T) {
	claimed := time.Unix(1_000_000, 0)
	later := claimed.Add(3 * Day)
	unknown := Claimed(claimed).After(request.Running, request.Unknown, claimed)
	for name, c := range map[string]struct {
		got  Span
		want int64
	}{
		"done":                {Claimed(claimed).After(request.Running, request.Done, claimed.Add(time.Minute)), claimed.Add(Day).UnixMilli()},
		"failed":              {Claimed(claimed).After(request.Running, request.Failed, claimed.Add(time.Minute)), claimed.Add(time.Minute).UnixMilli()},
		"unknown":             {unknown, Forever},
		"sent again":          {unknown.After(request.Unknown, request.Running, later), later.Add(Day).UnixMilli()},
		"settled as done":     {unknown.After(request.Unknown, request.Done, later), later.Add(Day).UnixMilli()},
		"settled as not done": {unknown.After(request.Unknown, request.Failed, later), later.UnixMilli()},
	} {
		if want := (Span{claimed.UnixMilli(), c.want}); c.got != want {
			t.Errorf("%s: got %v, want %v", name, c.got, want)
		}
	}
}

func TestAWindowCountsASpanFromItsStartUntilItsEnd(t *testing.T) {
	var w Window
	w.Add(Account{"USD", policy.Scope{Subject: "a"}}, policy.Spent{Total: 5, Unattended: 5}, Span{10, 20})
	w.Add(Account{"USD", policy.Scope{Subject: "b"}}, policy.Spent{Total: 7}, Span{15, Forever})
	w.Add(Account{"EUR", policy.Scope{Subject: "a"}}, policy.Spent{Total: 100}, Span{0, Forever})
	for _, c := range []struct{ at, all, ofA int64 }{{9, 0, 0}, {10, 5, 5}, {19, 12, 5}, {20, 7, 0}, {1 << 60, 7, 0}} {
		w.Advance(c.at)
		all, ofA := w.Spent("USD", policy.Scope{}), w.Spent("USD", policy.Scope{Subject: "a"})
		if all.Total != c.all || all.Unattended != c.ofA || ofA.Total != c.ofA {
			t.Errorf("at %d: all have spent %+v and a %+v, want %d and %d", c.at, all, ofA, c.all, c.ofA)
		}
	}
}
