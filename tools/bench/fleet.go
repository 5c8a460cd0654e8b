package main

import (
	"slices"
	"strconv"
	"time"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

// measureFleet times how long a call that is stuck at Stripe on one host goes on after a kill on another.
func measureFleet(t testbed.T, runs int) []figure {
	a := testbed.New(t, testbed.People+testbed.Refunds)
	url, err := a.Postgres().Database()
	a.Must(err)
	a.UseDatabase(url)
	b := a.Host()
	a.Start()
	b.Start()
	var times []time.Duration
	for n := range max(runs/25, 3) {
		stuck := a.Stripe.Arm(simulator.Fault{Kind: simulator.HoldAfter, Method: "POST", Path: "/v1/refunds"})
		ended := make(chan testbed.Result)
		go func() { ended <- b.Refund("ch_1", "1", "--key", strconv.Itoa(n)) }()
		<-stuck.Reached()
		a.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
		start := time.Now()
		r := (<-ended).Want(7)
		times = append(times, time.Since(start))
		stuck.Release()
		a.Run(testbed.Admin, "kill", "resume", "--by", "admin").Want(0)
		b.Eventually("it is settled", func() bool { return b.Request("status", r.ID).Exit == 0 })
	}
	return []figure{{Name: "kill to another host's cancel, worst", Value: slices.Max(times).Seconds() * 1000, Unit: "ms", Target: 1000}}
}
