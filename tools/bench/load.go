package main

import (
	"bufio"
	"bytes"
	"context"
	"database/sql"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"countersign/internal/host/disk"
	"countersign/internal/request/wire"
	"countersign/test/testbed"
)

const clients = 64

// The rates of an agent that is never limited, and of one that is nearly always answered from memory.
const unlimited, limited = "100000000", "1"

// selfBed makes this process the agent, so that clients cost no process each.
func selfBed(t testbed.T, rate string) *testbed.Bed {
	b := testbed.New(t, strings.Replace(testbed.People, "account = 61002", "account = 0\nrequests_per_minute = "+rate, 1)+testbed.Refunds)
	b.Edit(b.Config, "", "single_account = true\n")
	b.Start()
	return b
}

// flood has each client ask, on a connection of its own, for one denial after another. It returns how many were answered.
func flood(ctx context.Context, b *testbed.Bed) int64 {
	message := []byte(`{"op":"submit","action":"stripe.transfer","args":{"destination":"acct_1","amount":"1.00","currency":"USD"}}` + "\n")
	var answered atomic.Int64
	var all sync.WaitGroup
	for range clients {
		conn, err := net.Dial("unix", filepath.Join(b.Public, wire.AgentSocket))
		b.Must(err)
		all.Go(func() {
			defer conn.Close()
			for in := bufio.NewReader(conn); ctx.Err() == nil; answered.Add(1) {
				_, _ = conn.Write(message) // The read fails too.
				if reply, _ := in.ReadSlice('\n'); !bytes.Contains(reply, []byte(`"status":"denied"`)) {
					return
				}
			}
		})
	}
	all.Wait()
	return answered.Load()
}

func measureThroughput(t testbed.T, _ int) []figure {
	b, idle := selfBed(t, unlimited), selfBed(t, limited)
	db, err := sql.Open("sqlite", disk.SQLiteName(filepath.Join(b.Dir, "floor.db"), "rwc", "journal_mode(WAL)", "synchronous(FULL)"))
	b.Must(err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	_, err = db.Exec(`CREATE TABLE log (seq INTEGER PRIMARY KEY, record TEXT)`)
	b.Must(err)
	insert, err := db.Prepare(`INSERT INTO log (record) VALUES ($1)`)
	b.Must(err)
	defer insert.Close()

	const rounds, each = 5, time.Second
	var inserts, answers, unlogged int64
	second := func(b *testbed.Bed) int64 {
		ctx, cancel := context.WithTimeout(context.Background(), each)
		defer cancel()
		return flood(ctx, b)
	}
	var flooded time.Duration
	for range rounds {
		for start := time.Now(); time.Since(start) < each; inserts++ {
			_, err = insert.Exec(strings.Repeat("x", 500))
			b.Must(err)
		}
		start := time.Now()
		answers += second(b)
		flooded += time.Since(start)
		unlogged += second(idle)
	}
	if logged := int64(strings.Count(b.Run(testbed.Admin, "broker", "export").Want(0).Stdout, `"reason":"no_grant"`)); logged != answers {
		t.Fatalf("%d answers left %d denials in the log", answers, logged)
	}
	floor, rate := float64(inserts)/(rounds*each).Seconds(), float64(answers)/flooded.Seconds()
	return []figure{
		{Name: "one synced insert a transaction", Value: floor, Unit: "a second"},
		{Name: "64 clients, denied and logged", Value: rate, Unit: "a second"},
		{Name: "64 clients / synced inserts", Value: rate / floor, Unit: "times", Least: 5},
		{Name: "the same, with no ledger work", Value: float64(unlogged) / float64(inserts), Unit: "times"},
	}
}
