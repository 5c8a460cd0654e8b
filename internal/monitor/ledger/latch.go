package ledger

import (
	"encoding/json"
	"slices"

	"countersign/internal/monitor/latch"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
)

// A latch holds a switch until the ledger has it, and can be written without the ledger's lock. Every transaction
// first moves what the latches hold into the ledger. Each host has one in a file, which package latch keeps.
// A fleet has another: a table that all its hosts read.

// latch writes to the latch that every broker of this ledger reads.
func (l *Ledger) latch(e latch.Entry) error {
	if !l.Fleet() {
		return latch.Add(l.options.StateDir, e)
	}
	ctx, cancel := l.withDeadline()
	defer cancel()
	doc, _ := json.Marshal(e) // A Switch always encodes.
	_, err := l.db.ExecContext(ctx, `INSERT INTO latch VALUES ($1, $2)`, randomHex(8), string(doc))
	return err
}

// fleetLatch returns what the fleet's latch holds.
func (tx *ReadTx) fleetLatch() []latch.Entry {
	// guard "fleet: kill needs no write lock"
	if tx.Latched == 0 {
		return nil
	}
	return tx.latchRows(`SELECT doc FROM latch ORDER BY id`)
}

func (tx *ReadTx) latchRows(query string) (entries []latch.Entry) {
	var doc []byte
	tx.each(query, nil, func() {
		var e latch.Entry
		if json.Unmarshal(doc, &e) != nil {
			e = latch.Damaged
		}
		entries = append(entries, e)
	}, &doc)
	return entries
}

// adoptLatches moves the latched switches into the ledger. It returns those of this host's latch, to be cleared after the commit.
func (tx *Tx) adoptLatches() []latch.Entry {
	host, err := latch.Read(tx.ledger.options.StateDir)
	tx.fail(err)
	entries := host
	if tx.Latched > 0 {
		entries = slices.Concat(host, tx.latchRows(`DELETE FROM latch RETURNING doc`))
		tx.Latched = 0
	}
	for _, e := range entries {
		tx.adopt(e)
	}
	return host
}

// adopt engages a latched switch. Until it is in the ledger every write comes here
// first, so a damaged record among those that it voids must not keep it out.
func (tx *Tx) adopt(e latch.Entry) {
	if tx.err != nil {
		return
	}
	damaged := tx.tryWrite(func(tx *Tx) error { tx.Kill(e.Switch, e.Peer); return nil })
	// guard "switch: a damaged record keeps no kill out"
	if damaged == nil {
		return
	}
	tx.engage(e.Switch, e.Peer)
	tx.keepVoiding(&voiding{Subject: e.Subject, Reason: reasons.Killed, Through: tx.Seq})
	if tx.err == nil {
		_ = tx.tryWrite(func(tx *Tx) error { tx.revokeAll(e.Subject, reasons.Killed); return nil }) // The broker's log has the cause.
	}
}

// Latched returns the switches that are engaged on this host and not yet in the ledger.
func (l *Ledger) Latched() []operator.Switch { return latch.Switches(l.options.StateDir) }
