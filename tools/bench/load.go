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
	"countersign/internal/request/reasons"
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

// syncedInsert returns a job that commits one row of 500 bytes, with the ledger's driver and sync.
func syncedInsert(b *testbed.Bed) func() {
	db, err := sql.Open("sqlite", disk.SQLiteName(filepath.Join(b.Dir, "floor.db"), "rwc", "journal_mode(WAL)", "synchronous(FULL)"))
	b.Must(err)
	b.T.Cleanup(func() { b.Must(db.Close()) })
	db.SetMaxOpenConns(1)
	_, err = db.Exec(`CREATE TABLE log (seq INTEGER PRIMARY KEY, record TEXT)`)
	b.Must(err)
	return func() {
		_, err := db.Exec(`INSERT INTO log (record) VALUES ($1)`, strings.Repeat("x", 500))
		b.Must(err)
	}
}

// ratesInTurn gives each load a second at a time, five times over. It returns how much each did in all, and in a second.
func ratesInTurn(loads ...func(context.Context) int64) (counts []int64, rates []float64) {
	counts, rates = make([]int64, len(loads)), make([]float64, len(loads))
	took := make([]time.Duration, len(loads))
	for range 5 {
		for i, load := range loads {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			start := time.Now()
			counts[i] += load(ctx)
			took[i] += time.Since(start)
			cancel()
			rates[i] = float64(counts[i]) / took[i].Seconds()
		}
	}
	return counts, rates
}

func measureThroughput(t testbed.T, _ int) []figure {
	b, idle := selfBed(t, unlimited), selfBed(t, limited)
	counts, rates := ratesInTurn(func(ctx context.Context) int64 { return flood(ctx, b) }, func(ctx context.Context) int64 { return flood(ctx, idle) })
	wantLogged(b, reasons.NoGrant, int(counts[0]))
	return []figure{
		{Name: "64 clients, denied and logged", Value: rates[0], Unit: "a second"},
		{Name: "the same, with no ledger work", Value: rates[1], Unit: "a second"},
		{Name: "logged / no ledger work", Value: 100 * rates[0] / rates[1], Unit: "%", Least: 30},
	}
}
