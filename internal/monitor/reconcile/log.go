package reconcile

import (
	"strconv"
	"strings"
	"time"

	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/budget"
	"countersign/internal/worker/effect"
	"countersign/pkg/audit"
	"countersign/pkg/client"
)

// batch is about the most records that one transaction appends, since kill may have to wait for it.
const batch = 50

// logged holds the number of each finding's record, so that no later run logs it again.
var logged = ledger.Collection[int64]("finding")

// logger makes writes in small transactions.
type logger struct {
	ledger *ledger.Ledger
	queue  []func(*ledger.Tx)
}

func (g *logger) add(write func(*ledger.Tx)) error {
	g.queue = append(g.queue, write)
	if len(g.queue) < batch {
		return nil
	}
	return g.flush()
}

func (g *logger) flush() error {
	for len(g.queue) > 0 {
		var written int
		err := g.ledger.Write(func(tx *ledger.Tx) error {
			start := tx.Seq
			// A write can append several records, as when it engages a switch.
			// guard "reconcile: a transaction is small"
			for written = 0; written < len(g.queue) && tx.Seq-start < batch; written++ {
				g.queue[written](tx)
			}
			return nil
		})
		if err != nil {
			return err
		}
		g.queue = g.queue[written:]
	}
	return nil
}

// finish logs the faults, and then the record that closes the run.
func (c *comparison) finish(within time.Duration, peer request.Peer) error {
	for _, f := range c.Findings {
		if f.Kind == Outside { // These were queued as they were listed.
			continue
		}
		if err := c.log.add(f.record); err != nil {
			return err
		}
	}
	for _, id := range c.undone {
		if err := c.log.add(func(tx *ledger.Tx) { reverse(tx, id) }); err != nil {
			return err
		}
	}
	if err := c.log.flush(); err != nil {
		return err
	}

	detail := map[string]string{"since": c.Since.Format(time.RFC3339), "compared": strconv.Itoa(c.Compared)}
	if c.sales > 0 {
		detail["sales"] = strconv.Itoa(c.sales)
	}
	return c.ledger.Write(func(tx *ledger.Tx) error {
		tx.Append(peer.Stamp(audit.Record{Type: audit.Reconcile, Detail: detail}))
		c.Thawed = tx.Frozen() && within >= budget.Day
		if c.Thawed {
			tx.Thaw()
		}
		return nil
	})
}

func reverse(tx *ledger.Tx, id string) {
	if r := tx.Brief(id); r != nil && r.Effect != client.Mismatch {
		// The broker reads it once more, to bring its result up to date.
		monitor.Revise(tx, id, effect.Observation{Effect: client.Reversed, Detail: "reconciling found it undone", Again: time.Millisecond})
	}
}

// record logs a finding unless an earlier run has, and acts on it either way: its request may not have been done then.
func (f Finding) record(tx *ledger.Tx) {
	id := strings.Join([]string{f.Kind, f.Request, f.Ref}, " ")
	// guard "reconcile: a finding is logged once"
	if logged.Get(tx, id) == nil {
		tx.Append(audit.Record{
			Type: audit.Finding, Reason: f.Kind, Action: f.Action, Request: f.Request, Subject: f.Subject, Ref: f.Ref,
			Amount: f.Amount.Minor, Currency: f.Amount.Currency,
		})
		logged.Put(tx, id, &tx.Seq)
	}
	switch f.Kind {
	case "unrecorded":
		tx.ReserveUnowned(f.Ref, f.Action, f.Amount, f.at)
		if r := tx.Brief(f.Request); r != nil && r.Status == request.Failed {
			r.PaidAfterAll = true
			tx.Postpone(r, r.Due)
		}
	case "mismatch", "duplicate":
		// Once for each request: an administrator who has looked and resumed is not stopped again by the same one.
		if r := tx.Brief(f.Request); r != nil && r.Status == request.Done && r.Effect != client.Mismatch {
			monitor.Revise(tx, r.ID, effect.Observation{Effect: client.Mismatch, Detail: "reconciling found a " + f.Kind})
		}
	}
}
