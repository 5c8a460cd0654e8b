package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/test/testbed"
)

// busyPolicy lets support do a great deal. Its allowances of bytes and work are the defaults.
const busyPolicy = `
[workspace.main]
root = %q
[[grant]]
id = "held"
subject = "support"
purpose = "remediation"
action = "host.use"
resource = "Held"
approvers = ["oncall"]
[[grant]]
id = "allowed"
subject = "support"
purpose = "remediation"
action = "host.use"
resource = "Allowed"
approval = "never"
[[grant]]
id = "writes"
subject = "support"
purpose = "remediation"
action = "fs.write"
max_bytes = "4MiB"
approvers = ["oncall"]
[[grant]]
id = "reads"
subject = "support"
purpose = "remediation"
action = "fs.read"
`

// busyBed returns a bed that has not started, whose subject support has no limit on its rate or its pending requests.
func busyBed(t testbed.T) *testbed.Bed {
	b := testbed.New(t, "")
	root := b.Mkdir("ws", testbed.Broker, 0o755)
	b.Write("ws/large", strings.Repeat("a line of text\n", 69_000), testbed.Broker, 0o644)
	keys := "[subject.support]\nworkspace = \"main\"\nmax_pending = 100000\nrequests_per_minute = " + unlimited + "\n"
	b.Edit(b.Policy, "", strings.Replace(testbed.People, "[subject.support]\n", keys, 1)+fmt.Sprintf(busyPolicy, root))
	return b
}

func hostUse(tool string) client.Message {
	return client.Message{Op: "submit", Action: "host.use", Args: action.Args{"tool": {tool}, "input": {"{}"}}}
}

func largestWrite(n int) client.Message {
	content := strings.Repeat("a line of text.\n", 4<<20/16)
	return client.Message{Op: "submit", Action: "fs.write", Args: action.Args{"path": {"new" + strconv.Itoa(n)}, "content": {content}}}
}

// addPendings has support leave n more requests waiting for a person.
func addPendings(b *testbed.Bed, n int) {
	var left, refused atomic.Int64
	left.Store(int64(n))
	var all sync.WaitGroup
	for range 16 {
		all.Go(func() {
			conn := b.Conn(testbed.Agent, wire.AgentSocket)
			defer conn.Close()
			for left.Add(-1) >= 0 {
				if conn.Send(hostUse("Held")).Status != client.Pending {
					refused.Add(1)
				}
			}
		})
	}
	all.Wait()
	if refused.Load() > 0 {
		b.T.Fatalf("%d of %d requests were not held", refused.Load(), n)
	}
}

// floodWith has 64 connections of the agent's send one message again and again. stop ends that, and returns how many were answered.
func floodWith(b *testbed.Bed, socket string, message any) (stop func() int64) {
	ctx, cancel := context.WithCancel(context.Background())
	line := testbed.Line(message)
	var answered atomic.Int64
	var all sync.WaitGroup
	for range clients {
		all.Go(func() {
			conn := b.Conn(testbed.Agent, socket)
			defer conn.Close()
			for ctx.Err() == nil {
				if _, err := conn.Exchange(line); err == nil {
					answered.Add(1)
				}
			}
		})
	}
	b.Eventually("the flood has begun", func() bool { return answered.Load() > 2 })
	return func() int64 {
		cancel()
		all.Wait()
		return answered.Load()
	}
}

// processorSeconds returns the processor time that a process has used.
func processorSeconds(b *testbed.Bed, pid int) float64 {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	b.Must(err)
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	user, _ := strconv.ParseFloat(fields[11], 64)
	system, _ := strconv.ParseFloat(fields[12], 64)
	const ticksPerSecond = 100
	return (user + system) / ticksPerSecond
}
