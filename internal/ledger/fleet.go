package ledger

import "time"

// A broker of a fleet beats every BeatEvery, and counts as dead after deadAfter without one.
const (
	BeatEvery = time.Second
	deadAfter = 8 * time.Second
)

var beats = Kind[time.Time]("beat")

// Fleet reports whether the ledger is in a database that other hosts may share.
func (l *Ledger) Fleet() bool { return l.dialect == postgres }

// Beat records that this broker is alive. It wakes nobody.
func (tx *Tx) Beat() {
	changed := tx.changed
	beats.Put(tx, tx.ledger.Broker, &tx.Now)
	tx.changed = changed
}

// Dead reports whether another broker has stopped beating. It may only be cut
// off, so what is done about it must be safe while it lives.
func (tx *Tx) Dead(broker string) bool {
	if broker == tx.ledger.Broker {
		return false
	}
	last := beats.Get(tx, broker)
	return last == nil || tx.Now.Sub(*last) > deadAfter
}
