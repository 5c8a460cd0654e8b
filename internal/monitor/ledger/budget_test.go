package ledger

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"countersign/internal/request"
	"countersign/internal/request/budget"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

func TestRollingBudgetEqualsANaiveSum(t *testing.T) {
	must(t, flag.Set("rapid.seed", "1"))
	o, _ := fresh(t)
	l := open(t, o)
	type payment struct {
		*request.Request
		at         time.Time
		unattended bool
	}
	runs := 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "name") }
		usd, eur := fmt.Sprint("USD", runs), fmt.Sprint("EUR", runs) // They keep the runs apart in one ledger.
		var paid []*payment
		var steps []func(*Tx)
		var wrong string
		for range 40 {
			subject, name, currency := pick("a", "b"), pick("refund", "charge"), pick(usd, eur)
			n, unattended := rapid.IntRange(1, 9999).Draw(t, "n"), rapid.Bool().Draw(t, "unattended")
			scope := policy.Scope{Subject: pick("", "a", "b"), Purpose: pick("", "p"), Action: pick("", "refund")}
			wait := rapid.SampledFrom([]time.Duration{time.Millisecond, budget.Day / 2, budget.Day - time.Millisecond}).Draw(t, "wait")
			step := pick("pay", "pay", "wait", "fail", "renew", "prune")
			steps = append(steps, func(tx *Tx) {
				var p *payment
				if len(paid) > 0 {
					p = paid[n%len(paid)]
				}
				switch {
				case step == "pay":
					paid = append(paid, &payment{claim(tx, subject, name, action.Money{Minor: int64(n), Currency: currency}, unattended), tx.Now, unattended})
				case step == "wait":
					tx.Now = tx.Now.Add(wait)
				case step == "prune":
					tx.dropOldSpending()
				case p == nil || p.Status != request.Running:
				case step == "fail":
					tx.Move(p.Request, request.Failed, audit.Record{Type: audit.Outcome})
				case tx.Now.Sub(p.at) < budget.Day:
					tx.Move(p.Request, request.Unknown, audit.Record{Type: audit.Outcome})
					tx.Move(p.Request, request.Running, audit.Record{Type: audit.Resend})
					p.at = tx.Now
				}
				var want policy.Spent
				for _, p := range paid {
					if p.Status != request.Failed && tx.Now.Sub(p.at) < budget.Day && p.Amount.Currency == currency &&
						(scope.Subject == "" || scope.Subject == p.Subject) && (scope.Action == "" || scope.Action == p.Action) {
						want.Total += p.Amount.Minor
						if p.unattended {
							want.Unattended += p.Amount.Minor
						}
					}
				}
				var window budget.Window
				for _, p := range paid {
					amount := policy.Spent{Total: p.Amount.Minor}
					if p.unattended {
						amount.Unattended = amount.Total
					}
					account := budget.Account{Currency: p.Amount.Currency, Scope: p.Scope(p.Action, action.Resolved{})}
					window.Add(account, amount, budget.Claimed(p.at).After(request.Running, p.Status, tx.Now))
				}
				window.Advance(tx.Now.UnixMilli())
				if got := window.Spent(currency, scope); got != want {
					wrong = fmt.Sprintf("after %s, a window has %+v for %+v, want %+v", step, got, scope, want)
				}
				if got := tx.Spent(currency, scope); got != want {
					wrong = fmt.Sprintf("after %s, %+v has spent %+v, want %+v", step, scope, got, want)
				}
			})
		}
		write(t, l, func(tx *Tx) {
			for _, step := range steps {
				step(tx)
			}
		})
		if wrong != "" {
			t.Fatal(wrong)
		}
	})
}

func TestTimeNeverGoesBack(t *testing.T) {
	o, offset := fresh(t)
	l := open(t, o)
	now := func(l *Ledger) (now time.Time) {
		must(t, l.Read(func(tx *ReadTx) error { now = tx.Now; return nil }))
		return now
	}
	must(t, l.Write(appendOne))
	for name, leave := range map[string]func(){
		"an idle sweep and a crash": func() { must(t, l.EraseOld(t.Context(), 90*budget.Day)) },
		"a clean stop":              func() { l.Close() },
	} {
		l = open(t, o)
		offset.Store(int64(time.Until(now(l)) + time.Hour))
		seen := now(l)
		offset.Store(int64(-30 * budget.Day))
		if got := now(l); got.Before(seen) {
			t.Fatalf("the time went from %v to %v", seen, got)
		}
		leave()
		if got := now(open(t, o)); got.Before(seen) {
			t.Fatalf("after %s, the time went from %v to %v", name, seen, got)
		}
	}
}
