package main

import (
	"bufio"
	"os"
	"strings"
	"syscall"
	"time"

	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/test/testbed"
)

// killers are the two ways to the switch: root writes it, and an approver asks the broker to.
var killers = [2]struct {
	name string
	as   testbed.Account
}{{"root's", testbed.Admin}, {"an approver's", testbed.Operator}}

// A burden is a state in which kill is timed. before sets it up for each kill, and after ends it.
type burden struct {
	name   string
	before func(b *testbed.Bed) (after func())
	slow   bool // setting it up takes long, so it gets fewer runs
	mute   bool // nobody reads the broker's stderr
}

var burdens = []burden{
	{name: "10,000 pendings", slow: true, before: func(b *testbed.Bed) func() { addPendings(b, 10_000); return awaitVoided(b) }},
	{name: "the largest pendings", slow: true, before: fillWithLargestPendings},
	{name: "stderr stalled", mute: true, before: func(b *testbed.Bed) func() { addPendings(b, 100); return awaitVoided(b) }},
	floodOf("denials", wire.AgentSocket, client.Message{Op: "submit", Action: "stripe.transfer"}),
	floodOf("allowed calls", wire.AgentSocket, hostUse("Allowed")),
	floodOf("pendings", wire.AgentSocket, hostUse("Held")),
	floodOf("4 MiB writes", wire.AgentSocket, largestWrite(0)),
	floodOf("1 MiB reads", wire.AgentSocket, readLarge),
	floodOf("lists", wire.AgentSocket, client.Message{Op: "list"}),
	floodOf("an agent's kills", wire.OperatorSocket, operator.Message{Op: "kill", By: "oncall"}),
	floodAbout("1 MiB statuses", "status"),
	floodAbout("receipts", "receipt"),
}

var readLarge = client.Message{Op: "submit", Action: "fs.read", Args: action.Args{"path": {"large"}}}

func floodOf(what, socket string, message any) burden {
	return burden{name: "a flood of " + what, before: func(b *testbed.Bed) func() {
		stop := floodWith(b, socket, message)
		time.Sleep(200 * time.Millisecond)
		return func() { stop(); awaitVoided(b)() }
	}}
}

// floodAbout floods the broker with one operation on a request that has a large result.
func floodAbout(what, op string) burden {
	return burden{name: "a flood of " + what, before: func(b *testbed.Bed) func() {
		conn := b.Conn(testbed.Agent, wire.AgentSocket)
		defer conn.Close()
		read := conn.Send(readLarge)
		if len(read.Result) < 1_000_000 {
			b.T.Fatalf("the read gave %.200s: %s", read.Result, read.Message)
		}
		return floodOf(what, wire.AgentSocket, client.Message{Op: op, ID: read.ID}).before(b)
	}}
}

// fillWithLargestPendings leaves 4 MiB writes pending until the subject's allowance refuses one.
func fillWithLargestPendings(b *testbed.Bed) func() {
	conn := b.Conn(testbed.Agent, wire.AgentSocket)
	defer conn.Close()
	held := 0
	for conn.Send(largestWrite(held)).Status == client.Pending {
		held++
	}
	if held < 20 {
		b.T.Fatalf("only %d of the largest writes were held", held)
	}
	return awaitVoided(b)
}

// awaitVoided returns a function that waits until the broker has cleared up after a kill.
func awaitVoided(b *testbed.Bed) func() {
	return func() {
		b.Eventually("what was pending is denied and erased", func() bool {
			var h operator.Health
			b.Run(testbed.Admin, "broker", "health", "--json").Decode(&h)
			return h.Pending == 0 && h.Running == 0
		})
		for idle := false; !idle; { // Erasing follows denying.
			before := processorSeconds(b, b.PID())
			time.Sleep(100 * time.Millisecond)
			idle = processorSeconds(b, b.PID())-before < 0.02
		}
	}
}

func timeKill(b *testbed.Bed, as testbed.Account) time.Duration {
	start := time.Now()
	r := b.Run(as, "kill", "--by", "oncall", "--json").Want(0)
	took := time.Since(start)
	if strings.Contains(r.Stdout, "latched") || strings.Contains(r.Stdout, "unlogged") {
		b.T.Fatalf("kill did not reach the log: %s", r.Stdout)
	}
	return took
}

func resume(b *testbed.Bed) { b.Run(testbed.Admin, "kill", "resume", "--by", "admin").Want(0) }

// measureKill compares kill under each burden with kill on the same broker while that is idle.
func measureKill(t testbed.T, runs int) (figures []figure) {
	for _, load := range burdens {
		figures = append(figures, killUnder(busyBed(t), load, runs)...)
	}
	return append(figures, killFrozen(t)...)
}

// measureFleetKill is measureKill on PostgreSQL, for the burdens that weigh on the ledger's lock.
func measureFleetKill(t testbed.T, runs int) (figures []figure) {
	server := busyBed(t).Postgres()
	for _, load := range burdens[:7] {
		b := busyBed(t)
		url, err := server.Database()
		b.Must(err)
		b.UseDatabase(url)
		load.name = "PostgreSQL, " + load.name
		figures = append(figures, killUnder(b, load, runs)...)
	}
	return figures
}

func killUnder(b *testbed.Bed, load burden, runs int) (figures []figure) {
	if load.mute {
		defer startMuted(b)()
	} else {
		b.Start()
		defer b.Stop(syscall.SIGKILL)
	}
	rounds := max(runs/50, 3)
	if load.slow {
		rounds = 3
	}
	for _, killer := range killers {
		var idle, burdened []time.Duration
		for range rounds {
			for range 3 {
				idle = append(idle, timeKill(b, killer.as))
				resume(b)
			}
			after := load.before(b)
			burdened = append(burdened, timeKill(b, killer.as))
			after()
			resume(b)
		}
		if load.name == burdens[0].name {
			figures = append(figures, figure{Name: killer.name + " kill, idle", Value: medianMS(idle), Unit: "ms"})
		}
		figures = append(figures, figure{Name: killer.name + " kill, " + load.name + " / idle", Value: medianMS(burdened) / medianMS(idle), Unit: "times", Target: 5})
	}
	return figures
}

// startMuted starts a broker whose stderr is a pipe that is full, and that nobody reads any more.
func startMuted(b *testbed.Bed) (stop func()) {
	unread, stderr, err := os.Pipe()
	b.Must(err)
	b.StartWith(stderr, func() bool {
		line, err := bufio.NewReaderSize(unread, 16).ReadString('\n')
		b.Must(err)
		return strings.Contains(line, `"msg":"ready"`)
	})
	conn := b.Conn(testbed.Agent, wire.AgentSocket)
	defer conn.Close()
	for range 2000 {
		conn.Send(hostUse("Allowed"))
	}
	return func() {
		b.Stop(syscall.SIGKILL)
		_, _ = unread.Close(), stderr.Close()
	}
}

// killFrozen times how long kill takes to latch when every process of the database is stopped.
func killFrozen(t testbed.T) (figures []figure) {
	for _, killer := range killers {
		b := busyBed(t)
		server := b.Postgres()
		url, err := server.Database()
		b.Must(err)
		b.UseDatabase(url)
		b.Start()
		thaw := server.Freeze()
		start := time.Now()
		r := b.Run(killer.as, "kill", "--by", "oncall", "--json")
		took := time.Since(start)
		thaw()
		r.Want(0, `"latched":true`)
		b.Stop(syscall.SIGKILL)
		figures = append(figures, figure{Name: killer.name + " kill, database frozen, to the latch", Value: took.Seconds(), Unit: "s", Target: 3})
	}
	return figures
}
