package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
	"countersign/test/testbed"
)

const largeRecords, largeSpends = 1_000_000, 100_000

// fill adds today's refunds of a cent each, and denials, through the ledger's own code.
func fill(b *testbed.Bed) {
	l, err := ledger.Open(ledger.Options{StateDir: b.State, PublicDir: b.Public, Simulated: true})
	b.Must(err)
	defer l.Close()
	for n, seq := 0, int64(0); seq < largeRecords; {
		b.Must(l.Write(func(tx *ledger.Tx) error {
			for end := n + 5000; n < end && tx.Seq < largeRecords; n++ {
				call := action.Call{Action: "stripe.refund", Args: action.Args{"charge": {"ch_" + strconv.Itoa(n)}, "amount": {"0.01"}, "currency": {"USD"}}}
				r := &request.Request{
					ID: request.NewID(), Caller: policy.Caller{Subject: "support", Purpose: "remediation"}, Action: call.Action, Amount: call.Money(),
					Policy: tx.Policy, Grant: "refunds", Created: tx.Now, Fingerprint: l.Digest("fill", n), Body: &request.Body{Call: call},
				}
				for tx.Taken(r.ID) { // Among a million ids, two are often alike.
					r.ID = request.NewID()
				}
				if n >= largeSpends {
					tx.Deny(r, policy.OverBudget)
					continue
				}
				r.Claimed, r.Digest = tx.Now, r.Fingerprint
				tx.Reserve(r, true)
				tx.Move(r, request.Running, audit.Record{Type: audit.Claim, Reason: policy.Allowed})
				r.Effect, r.Due = client.Confirmed, tx.Now.Add(time.Hour)
				tx.Move(r, request.Done, audit.Record{Type: audit.Outcome, Reason: "done"})
			}
			seq = tx.Seq
			return nil
		}))
	}
}

// measureLarge compares a full ledger with an empty one, and verifies its log.
func measureLarge(t testbed.T, runs int) []figure {
	source := testbed.People + testbed.Refunds + "per_day = 100000\nunattended_per_day = 100000\n"
	beds := []*testbed.Bed{testbed.New(t, source), testbed.New(t, source)}
	for _, b := range beds {
		b.Edit(b.Policy, "[subject.support]\n", "[subject.support]\nrequests_per_minute = 1000000\n")
		b.Start()
		b.Stop(syscall.SIGTERM)
	}
	full := beds[1]
	fill(full)
	syscall.Sync()

	var starts, requests [2][]time.Duration
	for range 15 {
		for i, b := range beds {
			b.Stop(syscall.SIGTERM)
			start := time.Now()
			b.Start()
			starts[i] = append(starts[i], time.Since(start))
		}
	}
	for n := range warmUps + runs/2 {
		for i, b := range beds {
			charge := fmt.Sprint("ch_new", n)
			b.Stripe.AddCharge(charge, 100, "usd")
			requests[i] = append(requests[i], timed(whole(b, 0, "request", "stripe.refund", "--charge", charge, "--amount", "0.01", "--currency", "USD")))
		}
	}
	request, start := [2]float64{medianMS(requests[0][warmUps:]), medianMS(requests[1][warmUps:])}, [2]float64{medianMS(starts[0]), medianMS(starts[1])}
	return append([]figure{
		{Name: "allowed refund, empty ledger", Value: request[0], Unit: "ms"},
		{Name: "allowed refund, full / empty", Value: request[1] / request[0], Unit: "times", Target: 1.2},
		{Name: "broker start, empty ledger", Value: start[0], Unit: "ms"},
		{Name: "broker start, full / empty", Value: start[1] / start[0], Unit: "times", Target: 2},
	}, verifyLarge(full)...)
}

func verifyLarge(b *testbed.Bed) []figure {
	path := b.Write("log.jsonl", "", testbed.Admin, 0o644)
	out, err := os.OpenFile(path, os.O_WRONLY, 0)
	b.Must(err)
	export := b.Command(testbed.Admin, "broker", "export")
	export.Stdout = out
	b.Must(export.Run())
	b.Must(out.Sync())
	b.Must(out.Close())

	var sums, checks []time.Duration
	peak := 0.0
	for range 3 {
		sums = append(sums, timed(whole(b, 0, "/usr/bin/sha256sum", path)))
		verify := b.Command(testbed.Stranger, "verify", "log", path, "--key", filepath.Join(b.Public, "broker.pub"))
		start := time.Now()
		b.Must(verify.Start())
		exited := make(chan error, 1)
		go func() { exited <- verify.Wait() }()
		// The kernel's own figure at exit would include this process's memory from before the exec.
		for len(exited) == 0 {
			peak = max(peak, peakMB(verify.Process.Pid))
			time.Sleep(10 * time.Millisecond)
		}
		b.Must(<-exited)
		checks = append(checks, time.Since(start))
	}
	return []figure{
		{Name: "verify log, 1,000,000 records", Value: medianMS(checks), Unit: "ms"},
		{Name: "verify log / sha256sum", Value: medianMS(checks) / medianMS(sums), Unit: "times", Target: 10},
		{Name: "verify log, peak resident", Value: peak, Unit: "MB", Target: 64},
	}
}
