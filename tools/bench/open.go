package main

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"countersign/internal/request/wire"
	"countersign/pkg/client"
	"countersign/test/testbed"
)

// measureOpen compares a broker that has 10,000 requests open with one that has 100.
func measureOpen(t testbed.T, runs int) []figure {
	beds := []*testbed.Bed{busyBed(t), busyBed(t)}
	var conns []*testbed.Conn
	for i, b := range beds {
		b.Start()
		addPendings(b, []int{100, 10_000}[i])
		conns = append(conns, b.Conn(testbed.Agent, wire.AgentSocket))
		defer conns[i].Close()
	}

	const watchFor = 10 * time.Second
	full := beds[1]
	time.Sleep(3 * time.Second) // shared.db is brought up to date.
	before := processorSeconds(full, full.PID())
	time.Sleep(watchFor)
	idle := (processorSeconds(full, full.PID()) - before) / watchFor.Seconds()

	var times [2][]time.Duration
	for range runs {
		for i, conn := range conns {
			start := time.Now()
			held := conn.Send(hostUse("Held"))
			times[i] = append(times[i], time.Since(start))
			if held.Status != client.Pending || conn.Send(client.Message{Op: "cancel", ID: held.ID}).Reason != "canceled" {
				t.Fatalf("the request was not held and canceled: %+v", held)
			}
		}
	}
	return []figure{
		{Name: "a new pending, among 100", Value: medianMS(times[0]), Unit: "ms"},
		{Name: "a new pending, among 10,000 / 100", Value: medianMS(times[1]) / medianMS(times[0]), Unit: "times", Target: 1.5},
		{Name: "idle broker, 10,000 open requests", Value: 100 * idle, Unit: "% of a core", Target: 2},
	}
}

// measurePolicy times 'policy check' on a policy, and on one ten times as large.
func measurePolicy(t testbed.T, _ int) (figures []figure) {
	b := testbed.New(t, testbed.People)
	syscall.Sync()
	grants := func(n int) string {
		return repeat(n, func(i int) string {
			return strings.NewReplacer(`"refunds"`, fmt.Sprintf(`"g%d"`, i), "ch_*", fmt.Sprintf("ch_%d_*", i)).Replace(testbed.Refunds) + "per_day = 100\n"
		})
	}
	workspaces := func(n int) string {
		return repeat(n, func(i int) string {
			root := b.Mkdir(fmt.Sprint("ws/", i), testbed.Admin, 0o755)
			return fmt.Sprintf("[workspace.w%d]\nroot = %q\n[subject.s%[1]d]\naccount = %[3]d\nworkspace = \"w%[1]d\"\n", i, root, 70_000+i)
		})
	}
	for _, c := range []struct {
		what  string
		small int
		build func(int) string
	}{{"grants", 1000, grants}, {"workspaces", 400, workspaces}} {
		paths := [2]string{
			b.Write("etc/small.toml", testbed.People+c.build(c.small), testbed.Admin, 0o644),
			b.Write("etc/large.toml", testbed.People+c.build(10*c.small), testbed.Admin, 0o644),
		}
		var times [2][]time.Duration
		for range 5 {
			for i, path := range paths {
				start := time.Now()
				b.Run(testbed.Admin, "broker", "policy", "check", path).Want(0)
				times[i] = append(times[i], time.Since(start))
			}
		}
		figures = append(figures,
			figure{Name: fmt.Sprintf("policy check, %d %s", 10*c.small, c.what), Value: medianMS(times[1]), Unit: "ms"},
			figure{Name: fmt.Sprintf("policy check, %d / %d %s", 10*c.small, c.small, c.what), Value: medianMS(times[1]) / medianMS(times[0]), Unit: "times", Target: 12})
	}
	return figures
}

func repeat(n int, part func(i int) string) string {
	var text strings.Builder
	for i := range n {
		text.WriteString(part(i))
	}
	return text.String()
}
