package ledger

import (
	"encoding/json"
	"flag"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"countersign/internal/request"
	"countersign/internal/request/budget"
	"countersign/internal/request/operator"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

func hold(tx *Tx, subject string) *request.Request {
	r := &request.Request{ID: request.NewID(), Caller: policy.Caller{Subject: subject}, Body: &request.Body{}, Expires: tx.Now.Add(budget.Day), Due: tx.Now.Add(budget.Day)}
	tx.Move(r, request.Pending, audit.Record{Type: audit.Hold, Quorum: 1, Expires: r.Expires})
	return r
}

func TestWhatKillVoidsIsVoidAtOnceAndDeniedInSteps(t *testing.T) {
	o, _ := fresh(t)
	l := open(t, o)
	var last, theirs, later *request.Request
	write(t, l, func(tx *Tx) {
		for range 10 * voidStep {
			last = hold(tx, "a")
		}
		theirs = hold(tx, "b")
	})
	write(t, l, func(tx *Tx) {
		before := tx.Seq
		tx.Kill(operator.Switch{Subject: "a"}, nil)
		if wrote := tx.Seq - before; wrote != 1+voidStep {
			t.Errorf("kill wrote %d records", wrote)
		}
		tx.Resume("a", "admin", nil)
		later = hold(tx, "a")
	})
	write(t, l, func(tx *Tx) {
		if tx.Void(tx.Brief(last.ID)) != "killed" || tx.Void(theirs) != "" || tx.Void(later) != "" {
			t.Errorf("the voidings are %+v", tx.voidings())
		}
	})
	must(t, l.FinishVoiding(t.Context()))
	write(t, l, func(tx *Tx) {
		if left := tx.AllOpen(Filter{Status: request.Pending}); len(left) != 2 || tx.Brief(last.ID).Reason != "killed" || tx.Voiding() || tx.Share("a").Pending != 1 {
			t.Errorf("%d are left, and the share is %+v", len(left), tx.Share("a"))
		}
	})
	verified(t, l)
}

func TestSharesEqualACountOfTheRows(t *testing.T) {
	must(t, flag.Set("rapid.seed", "1"))
	o, _ := fresh(t)
	l := open(t, o)
	next := map[request.Status][]audit.Type{request.Pending: {audit.Approve, audit.Deny}, request.Approved: {audit.Claim, audit.Deny}, request.Running: {audit.Outcome}, request.Unknown: {audit.Outcome, audit.Resend}}
	rapid.Check(t, func(t *rapid.T) {
		subject := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "subject")
		choices := rapid.SliceOfN(rapid.IntRange(0, 5), 0, 6).Draw(t, "choices")
		undone := rapid.Bool().Draw(t, "undone")
		_ = l.Write(func(tx *Tx) error {
			r := hold(tx, subject)
			for _, n := range choices {
				if kinds := next[r.Status]; kinds != nil {
					kind := kinds[n%len(kinds)]
					targets := request.Transitions[kind][r.Status]
					tx.Move(r, targets[n%len(targets)], audit.Record{Type: kind})
				}
			}
			if undone {
				return ErrNone
			}
			return nil
		})
		must(t, l.Read(func(tx *ReadTx) error {
			share := tx.Share(subject)
			for status, counted := range map[request.Status]int64{request.Pending: share.Pending, request.Approved: share.Approved, request.Running: share.Running, request.Unknown: share.Unknown} {
				if rows := len(tx.AllOpen(Filter{Status: status, Subject: &subject})); int64(rows) != counted {
					t.Fatalf("%d are %s, and the share is %+v", rows, status, share)
				}
			}
			return nil
		}))
	})
}

func TestFingerprintInTwoStepsIsTheDigestOfAllItsTerms(t *testing.T) {
	o, _ := fresh(t)
	l := open(t, o)
	call := action.Call{Action: "fs.write", Args: action.Args{"content": {"<a>\u2028é"}}}
	r := &request.Request{ID: request.NewID(), Caller: policy.Caller{Subject: "a"}, Policy: 3, Expires: time.Now().UTC(), Body: &request.Body{Call: call}}
	resolved := action.Resolved{Resource: "x", Facts: map[string]string{"old": "&"}}
	binding := l.Bind(r, resolved)
	for _, terms := range []request.Terms{{}, {Uses: 2, For: time.Hour}} {
		if got, want := binding.Fingerprint(r, terms), l.Digest("fingerprint", r.ID, call, resolved, r.Caller, r.Policy, r.Expires, terms); got != want {
			t.Errorf("%+v: %s, want %s", terms, got, want)
		}
	}
}

func TestResultIsKeptWholeUnlessItIsTooDeep(t *testing.T) {
	o, offset := fresh(t)
	l := open(t, o)
	stored := func(result string) string {
		kept := l.StoreResult("a", json.RawMessage(result), 1<<30)
		var r *request.Request
		write(t, l, func(tx *Tx) {
			r = claim(tx, "a", "fs.read", action.Money{}, true)
			tx.SetResult(r, kept, nil)
			tx.Move(r, request.Done, audit.Record{Type: audit.Outcome})
		})
		must(t, l.Read(func(tx *ReadTx) error { r = tx.Request(r.ID); tx.LoadResult(r); return nil }))
		return string(r.Body.Result)
	}
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for _, whole := range []string{nested(maxDepth), `"\"` + strings.Repeat("[", 10_000) + `"`, `"` + strings.Repeat("€", partSize) + `"`} {
		if got := stored(whole); got != whole {
			t.Errorf("%.40s came back as %.80s", whole, got)
		}
	}
	for _, depth := range []int{maxDepth + 1, 9_999} {
		if got := stored(nested(depth)); got != string(tooDeep) {
			t.Errorf("%d levels came back as %.80s", depth, got)
		}
	}

	l.StoreResult("a", strings.Repeat("x", 3*partSize), 1<<30) // No request takes this one up, as after a crash.
	offset.Store(int64(KeepBulk + 2*attachWithin))
	must(t, l.EraseBulk(t.Context(), budget.Day))
	write(t, l, func(tx *Tx) {
		if tx.one(`SELECT n FROM part`, nil, new(int)) || tx.Share("a").Stored != 0 {
			t.Errorf("parts are left, or the share is %+v", tx.Share("a"))
		}
	})
}

func TestMoneyOfAnUnknownOutcomeCountsUntilItIsSettledAndForADayAfter(t *testing.T) {
	o, offset := fresh(t)
	l := open(t, o)
	var r *request.Request
	write(t, l, func(tx *Tx) {
		r = claim(tx, "a", "stripe.refund", action.Money{Minor: 2500, Currency: "USD"}, true)
		tx.Move(r, request.Unknown, audit.Record{Type: audit.Outcome})
	})
	spentAfter := func(wait time.Duration) (total int64) {
		offset.Add(int64(wait))
		must(t, l.EraseOld(t.Context(), 90*budget.Day))
		write(t, l, func(tx *Tx) { total = tx.Spent("USD", policy.Scope{}).Total })
		return total
	}
	if got := spentAfter(10 * budget.Day); got != 2500 {
		t.Fatalf("while it is unknown, %d counts", got)
	}
	write(t, l, func(tx *Tx) { tx.Move(r, request.Done, audit.Record{Type: audit.Outcome}) })
	if soon, later := spentAfter(budget.Day/2), spentAfter(budget.Day); soon != 2500 || later != 0 {
		t.Fatalf("once it is done, %d counts, and a day later %d", soon, later)
	}
}
