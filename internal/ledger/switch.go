package ledger

import (
	"cmp"
	"slices"

	"countersign/internal/operator"
	"countersign/internal/wire"
	"countersign/pkg/audit"
)

// Everyone is the subject of the switch that stops all subjects.
const Everyone = "*"

var switches = Kind[operator.Switch]("switch")

// Switches returns the engaged switches.
func (tx *Tx) Switches() []operator.Switch {
	if tx.engaged == nil { // Every write in a batch asks.
		tx.engaged = []operator.Switch{}
		for _, s := range switches.All(tx) {
			tx.engaged = append(tx.engaged, *s)
		}
	}
	return slices.Clone(tx.engaged)
}

// Killed reports whether a switch stops the subject.
func (tx *Tx) Killed(subject string) bool { return Stops(tx.Switches(), subject) }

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
func (tx *Tx) Kill(s operator.Switch, uid *uint32) operator.Switch {
	tx.Append(audit.Record{Type: audit.Kill, Subject: s.Subject, By: s.By, UID: uid, Text: tx.ledger.Text(s.Reason)})
	if earlier := switches.Get(tx, s.Subject); earlier != nil {
		return *earlier
	}
	s.Since, s.Latched, tx.publish, tx.engaged = tx.Now, false, true, nil
	switches.Put(tx, s.Subject, &s)
	tx.void(s.Subject, wire.Killed)
	return s
}

// Resume clears the one switch that it names, and reports whether that was engaged.
func (tx *Tx) Resume(subject, by string, uid *uint32) bool {
	if switches.Get(tx, subject) == nil {
		return false
	}
	tx.publish, tx.engaged = true, nil
	switches.Delete(tx, subject)
	tx.Append(audit.Record{Type: audit.Resume, Subject: subject, By: by, UID: uid})
	return true
}

// void ends a subject's unclaimed requests and reusable approvals.
func (tx *Tx) void(subject, reason string) {
	for _, r := range tx.Open() {
		if r.Waiting() && (subject == Everyone || subject == r.Subject) {
			tx.Deny(cmp.Or(tx.Request(r.ID), r), reason) // With its body, which that shrinks.
		}
	}
	for _, s := range Scopes.All(tx) {
		if subject == Everyone || subject == s.Subject {
			tx.Revoke(s, audit.Record{Reason: reason})
		}
	}
}
