package ledger

import (
	"slices"

	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/pkg/audit"
)

// Everyone is the subject of the switch that stops all subjects.
const Everyone = operator.Everyone

var switches = Collection[operator.Switch]("switch")

// Switches returns the engaged switches, with any in the fleet's latch. Those in this host's latch are in Ledger.Latched.
func (tx *ReadTx) Switches() []operator.Switch {
	if tx.engaged == nil { // Every write in a batch asks.
		// The latch is read first, since a switch moves from there into the ledger.
		latched := tx.fleetLatch()
		tx.engaged = []operator.Switch{}
		for _, s := range switches.All(tx) {
			tx.engaged = append(tx.engaged, *s)
		}
		for _, e := range latched {
			tx.engaged = append(tx.engaged, e.Switch)
		}
	}
	return slices.Clone(tx.engaged)
}

// Killed reports whether a switch stops the subject.
func (tx *ReadTx) Killed(subject string) bool { return Stops(tx.Switches(), subject) }

// Killed reports whether a switch stops the subject now, be it in a latch or in the ledger. Kill waits
// for no transaction, so it can come between a claim's check and its commit: ask this before acting on a claim.
func (l *Ledger) Killed(subject string) (killed bool, err error) {
	if Stops(l.Latched(), subject) {
		return true, nil
	}
	err = l.Read(func(tx *ReadTx) error {
		killed = tx.Killed(subject)
		return nil
	})
	return killed, err
}

// Stops reports whether any of the switches stops the subject.
func Stops(engaged []operator.Switch, subject string) bool {
	for _, s := range engaged {
		if s.Subject == Everyone || s.Subject == subject {
			return true
		}
	}
	return false
}

// Kill engages a switch, and voids what waits under it. If it is already
// engaged, it stays as it was, and Kill returns that and records the attempt.
func (tx *Tx) Kill(s operator.Switch, peer *request.Peer) operator.Switch {
	s, isNew := tx.engage(s, peer)
	if isNew {
		// guard "ledger: kill voids what waits"
		tx.void(s.Subject, reasons.Killed)
	}
	return s
}

func (tx *Tx) engage(s operator.Switch, peer *request.Peer) (_ operator.Switch, isNew bool) {
	tx.Append(peer.Stamp(audit.Record{Type: audit.Kill, Subject: s.Subject, By: s.By, Text: tx.ledger.Text(s.Reason)}))
	if earlier := switches.Get(tx, s.Subject); earlier != nil {
		return *earlier, false
	}
	s.Since, s.Latched, s.Unlogged = tx.Now, false, false
	switches.Put(tx, s.Subject, &s)
	tx.switchesChanged()
	return s, true
}

// Resume clears the one switch that it names, and reports whether that was engaged. What that voided stays void.
func (tx *Tx) Resume(subject, by string, peer *request.Peer) bool {
	if switches.Get(tx, subject) == nil {
		return false
	}
	switches.Delete(tx, subject)
	tx.switchesChanged()
	tx.Append(peer.Stamp(audit.Record{Type: audit.Resume, Subject: subject, By: by}))
	return true
}

func (tx *Tx) switchesChanged() {
	// guard "ledger: a batch sees its own kill"
	tx.engaged = nil
	tx.Publish()
}
