package health

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"countersign/pkg/audit"
)

// These tests run on a clock that moves only when everything waits.

func wantConditions(t *testing.T, m *Monitor, problems, warnings int) {
	t.Helper()
	began := time.Now()
	p, w := m.Conditions()
	if len(p) != problems || len(w) != warnings || time.Since(began) > answerWithin {
		t.Fatalf("after %s, want %d problems and %d warnings, got %q and %q", time.Since(began), problems, warnings, p, w)
	}
}

func TestChecksThatHangHoldUpNoAnswerAndAreNotStartedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int64
		release := make(chan struct{})
		hang := func() []Finding {
			runs.Add(1)
			<-release
			return nil
		}
		m := NewMonitor(Check{Name: "a", Look: hang}, Check{Name: "b", Look: hang, Lenient: true}, Trouble("c", func() error { return errors.New("down") }))
		wantConditions(t, m, 1, 0)
		time.Sleep(hungAfter)
		wantConditions(t, m, 2, 1)
		if runs.Load() != 2 {
			t.Fatalf("two checks ran %d times", runs.Load())
		}
		close(release)
		synctest.Wait()
		wantConditions(t, m, 1, 0)
	})
}

func TestCostlyCheckRestsHoweverOftenHealthIsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int64
		m := NewMonitor(Check{Look: func() []Finding {
			runs.Add(1)
			time.Sleep(100 * time.Millisecond)
			return []Finding{problem("down")}
		}})
		for began := time.Now(); time.Since(began) < 20*time.Second; time.Sleep(10 * time.Millisecond) {
			wantConditions(t, m, 1, 0)
		}
		if runs.Load() != 10 {
			t.Fatalf("it ran %d times", runs.Load())
		}
	})
}

func TestFindingsStayFewShortAndPlain(t *testing.T) {
	many := slices.Repeat([]Finding{warning("\x1b[2J\n%s", strings.Repeat("x", 10_000))}, 400)
	synctest.Test(t, func(t *testing.T) {
		m := NewMonitor(Check{Look: func() []Finding { return many }}, Check{Look: func() []Finding { panic("bug") }})
		wantConditions(t, m, 0, maxFindings+2)
		if _, w := m.Conditions(); len(w[0]) > 2*maxText || strings.ContainsAny(w[0], "\x1b\n") {
			t.Fatalf("%q", w[0])
		}
		wantConditions(t, NewMonitor(Check{Look: func() []Finding { return append(many, problem("down")) }}), 1, maxFindings)
	})
}

func TestProviderTroubleClearsByASuccessOrByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &Providers{}
		m := NewMonitor(Check{Look: p.Look})
		note := func(kind audit.Type, action, status, reason string) {
			for range inARow {
				p.Note(audit.Record{Type: kind, Action: action, Status: status, Reason: reason})
			}
		}
		note(audit.Deny, "stripe.refund", "denied", "not_found")
		note(audit.Deny, "fs.read", "failed", "provider_unavailable")
		note(audit.Outcome, "stripe.charge", "failed", "declined")
		note(audit.Outcome, "net.connect", "unknown", "outcome_unknown")
		wantConditions(t, m, 0, 0)

		note(audit.Deny, "stripe.refund", "failed", "provider_unavailable")
		note(audit.Outcome, "stripe.transfer", "failed", "provider_refused")
		note(audit.Claim, "message.send", "running", "allowed")
		wantConditions(t, m, 1, 1)
		note(audit.Hold, "stripe.refund", "pending", "")
		note(audit.Outcome, "stripe.refund", "done", "done")
		wantConditions(t, m, 0, 1)

		note(audit.Deny, "stripe.refund", "failed", "provider_unavailable")
		note(audit.Code, "fs.write", "pending", "provider_lost")
		wantConditions(t, m, 1, 2)
		for range inARow - 1 {
			time.Sleep(codesApart + time.Second)
			note(audit.Code, "fs.write", "pending", "provider_lost")
		}
		wantConditions(t, m, 2, 1)
		time.Sleep(forgetAfter + time.Second)
		wantConditions(t, m, 0, 0)
	})
}

func TestShippingIsAProblemOnlyIfItKeepsFailingOrHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Shipping{To: "folder"}
		m := NewMonitor(Check{Look: s.Look})
		for range inARow {
			wantConditions(t, m, 0, 0)
			s.Begin()
			s.End(errors.New("refused"))
		}
		wantConditions(t, m, 1, 0)
		s.End(nil)
		s.Begin()
		wantConditions(t, m, 0, 0)
		time.Sleep(slowest + time.Second)
		wantConditions(t, m, 1, 0)
		s.End(nil)
		wantConditions(t, m, 0, 0)
	})
}
