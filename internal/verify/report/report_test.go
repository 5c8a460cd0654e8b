package report

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"countersign/pkg/action"
	"countersign/pkg/audit"
)

var keepIn = flag.String("pages", "", "a folder to keep the pages in, to look at them in a browser")

var start = time.Date(2030, 1, 7, 0, 0, 0, 0, time.UTC)

const refunds = `version = 1
[subject.support]
account = "absent"
purpose = "remediation"
[[grant]]
id = "refunds"
subject = "support"
purpose = "remediation"
action = "stripe.refund"
currency = "USD"
approval = "never"
max_amount = "200.00"
per_day = "1000.00"
`

func step(at time.Duration, kind audit.Type, id, status string, amount int64) audit.Record {
	return audit.Record{
		Time: start.Add(at), Type: kind, Request: id, Status: status, Amount: amount,
		Subject: "support", Purpose: "remediation", Action: "stripe.refund", Currency: "USD",
	}
}

// adopt logs the policy as version 1, and shows it its opening a byte at a time.
func adopt(t *testing.T, l *Log) *Policy {
	p, err := ParsePolicy("policy.toml", refunds)
	if err != nil {
		t.Fatal(err)
	}
	e, _ := audit.Seal(audit.Record{}, strings.TrimSuffix(strings.TrimPrefix(string(p.ending), `"value":"`), `"}`), nil)
	for _, b := range e.AppendLine(nil) {
		_, _ = p.Write([]byte{b})
	}
	_, commitment, _ := strings.Cut(string(e.Record), `"rule":"`)
	l.Add(audit.Record{Time: start, Type: audit.Policy, Policy: 1, Rule: commitment[:64]})
	return p
}

func render(t *testing.T, l *Log, v Verdict, p *Policy, wants ...string) string {
	t.Helper()
	var b strings.Builder
	if err := l.Render(&b, v, p); err != nil {
		t.Fatal(err)
	}
	if *keepIn != "" {
		if err := os.WriteFile(filepath.Join(*keepIn, t.Name()+".html"), []byte(b.String()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	text := strings.NewReplacer("<bdi>", "", "</bdi>", "", "</td><td>", " ").Replace(b.String())
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, strings.Replace(text, style, "", 1))
		}
	}
	return b.String()
}

func TestSpendRollsAsTheBrokersBudgetDoes(t *testing.T) {
	var l Log
	p := adopt(t, &l)
	for _, r := range []audit.Record{
		step(0, audit.Claim, "lapses", "running", 100),
		step(time.Hour, audit.Claim, "fails", "running", 20), step(2*time.Hour, audit.Outcome, "fails", "failed", 20),
		step(3*time.Hour, audit.Claim, "resent", "running", 3), step(3*time.Hour, audit.Outcome, "resent", "unknown", 3),
		step(20*time.Hour, audit.Resend, "resent", "running", 3),
		step(24*time.Hour, audit.Claim, "late", "running", 4000),
		step(25*time.Hour, audit.Claim, "absurd", "running", math.MaxInt64),
		{Time: start.Add(30 * time.Hour), Type: audit.Policy, Policy: 2},
		step(40*time.Hour, audit.Deny, "denied", "denied", 50000),
	} {
		l.Add(r)
	}
	render(t, &l, Verdict{}, p, "Peak 40.03 USD; at the log's end 40.03 USD; in all 41.03 USD", "Left out: 1 claims",
		"Budget 1000.00 USD a day, from grant refunds", `d="M0 0.0H361"`, "Version 2 has since replaced it")
}

func TestWaitEndsWithTheQuorum(t *testing.T) {
	var l Log
	for _, r := range []audit.Record{
		step(0, audit.Hold, "a", "pending", 1), step(0, audit.Hold, "b", "pending", 1), step(0, audit.Hold, "c", "pending", 1),
		step(time.Second, audit.Approve, "a", "pending", 1), step(2*time.Minute, audit.Approve, "a", "approved", 1),
		step(3*time.Minute, audit.Deny, "a", "denied", 1), step(time.Hour, audit.Deny, "b", "denied", 1),
	} {
		l.Add(r)
	}
	render(t, &l, Verdict{}, nil, "Approved: 1. Ended while waiting: 1", "Median 2m;", "1m to 5m 1", "denied 2", "pending 1")
}

func TestHostileTextStaysText(t *testing.T) {
	var l Log
	v := Verdict{}
	for i, text := range []string{
		`</bdi><script>alert(1)</script><img src=x onerror="alert(1)">`, "\u202eevil\x1b[2J\nnext", strings.Repeat("W", 5000), "Z" + strings.Repeat("\u0301\u0316", 60), "שלום 12",
	} {
		for _, kind := range []audit.Type{audit.Claim, audit.Deny, audit.Kill} {
			r := audit.Record{
				Time: start.Add(time.Duration(i) * time.Hour), Type: kind, Request: fmt.Sprint(text, kind), Subject: text, Purpose: text, Action: text,
				Amount: 1 << 61, Currency: text, Status: text, Reason: text, By: text,
			}
			if kind == audit.Deny {
				r.Status = "denied"
			}
			l.Add(r)
		}
		v.Fault += text
		v.Mismatches = append(v.Mismatches, Item{1, text, text, text, text, action.Money{Minor: -1, Currency: text}})
	}
	html := render(t, &l, v, nil, "&lt;script&gt;", `\u202eevil`, "default-src 'none'")
	for _, bad := range []string{"<script", "<img", "\u202e", "\x1b", strings.Repeat("W", 601), "ZgotmplZ"} {
		if strings.Contains(html, bad) {
			t.Errorf("the page holds %.20q", bad)
		}
	}
}

func TestPageForAMillionRecordsIsSmall(t *testing.T) {
	var l Log
	var v Verdict
	for i := range 1_000_000 {
		id := fmt.Sprint(i)
		r := step(time.Duration(i)*time.Minute, []audit.Type{audit.Claim, audit.Deny, audit.Deny, audit.Kill}[i%4], id, "denied", int64(i%9973))
		r.Subject, r.Reason = fmt.Sprint("agent-", i%1000), fmt.Sprint("reason-", i%5000)
		l.Add(r)
		if i%100 == 0 {
			v.Unknown = append(v.Unknown, Item{Request: id})
		}
	}
	html := render(t, &l, v, nil, "1000000 records", "24 of 250 charts", "The newest 50 of 250000", "still open:&nbsp;10000")
	t.Logf("%d bytes", len(html))
	if len(html) > 300<<10 {
		t.Fatal("the page is over 300 KiB")
	}
}

func TestAWeekOfRefundsFillsEverySection(t *testing.T) {
	var l Log
	p, random := adopt(t, &l), rand.New(rand.NewPCG(1, 2)) //nolint:gosec // Seeded test data.
	for i := range 250 {
		at, id, amount := time.Duration(i)*40*time.Minute, fmt.Sprint("r", i), random.Int64N(int64(2500+i%110*30))
		if i%5 == 0 {
			r := step(at, audit.Deny, id, "denied", amount)
			r.Reason = []string{"no_grant", "no_grant", "over_max_amount", "untrusted_argument"}[i%4]
			l.Add(r)
			continue
		}
		if amount > 2500 {
			l.Add(step(at, audit.Hold, id, "pending", amount))
			at += time.Duration(random.ExpFloat64() * float64(3*time.Minute))
			l.Add(step(at, audit.Approve, id, "approved", amount))
		}
		l.Add(step(at, audit.Claim, id, "running", amount))
		l.Add(step(at, audit.Outcome, id, "done", amount))
	}
	l.Add(audit.Record{Time: start.Add(167 * time.Hour), Type: audit.Kill, Subject: "*", By: "oncall"})
	v := Verdict{Origin: "countersign/5f1c", Root: strings.Repeat("Qk7x", 11), Confirmed: 200}
	v.Outside = []Item{{412, "outside", "", "re_3Nq8Ld2eZvKYlo2C0x7", "stripe.refund", action.Money{Minor: 1800, Currency: "USD"}}}
	render(t, &l, v, p, "done 200", "denied 50", "no_grant 26", "everyone", "18.00 USD", "Median")
}

func TestSpendCountsAnUnknownOutcomeUntilSettledAndAnUnrecordedPayment(t *testing.T) {
	var l Log
	p := adopt(t, &l)
	found := step(72*time.Hour, audit.Finding, "failed", "", 700)
	found.Reason, found.Ref = "unrecorded", "re_1"
	for _, r := range []audit.Record{
		step(0, audit.Claim, "held", "running", 100), step(0, audit.Outcome, "held", "unknown", 100),
		step(0, audit.Claim, "settled", "running", 20), step(0, audit.Outcome, "settled", "unknown", 20),
		step(30*time.Hour, audit.Outcome, "settled", "done", 20),
		found,
	} {
		l.Add(r)
	}
	render(t, &l, Verdict{}, p, "Peak 1.20 USD; at the log's end 1.00 USD", "(unrecorded)", "in all 7.00 USD")
}
