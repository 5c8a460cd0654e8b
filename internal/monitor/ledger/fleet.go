package ledger

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"countersign/internal/monitor/keys"
	"countersign/internal/request"
)

// A broker of a fleet beats every BeatEvery, and counts as dead after deadAfter without one.
const (
	BeatEvery = time.Second
	deadAfter = 8 * time.Second
)

// beat is a broker's last sign of life.
type beat struct {
	At    time.Time `json:"at"`
	Place string    `json:"place"` // its host and state directory
}

var (
	beats = Collection[beat]("beat")
	// traits holds what every broker of a fleet must have in common.
	traits = Collection[bool]("trait")
)

// Fleet reports whether the ledger is in a database that other hosts may share.
func (l *Ledger) Fleet() bool { return l.dialect == postgres }

// Join is a broker's first beat. It refuses a broker that would make the fleet unsafe.
func (l *Ledger) Join() error {
	if !l.Fleet() {
		return nil
	}
	host, _ := os.Hostname() // Without it, the rest tells places apart.
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	place := l.Digest("place", host, boot, l.options.StateDir)
	return l.Write(func(tx *Tx) error {
		// Two brokers with one id would each take the other's requests and leases for their own.
		// guard "fleet: a copied key is refused"
		if last := beats.Get(tx, l.Broker); last != nil && last.Place != place && tx.Now.Sub(last.At) <= deadAfter {
			return fmt.Errorf("a broker elsewhere has this %s; give each host an empty state_dir of its own or, if that one has just stopped, try again in %s", keys.File, deadAfter)
		}
		// Whoever can reach a simulator can read its codes, and a code on one host approves for all.
		// guard "fleet: simulators do not mix"
		if simulated := traits.Get(tx, "simulated"); simulated != nil && *simulated != l.options.Simulated {
			return errors.New("brokers with a base_url and brokers without one cannot share a ledger; give simulators a database of their own")
		}
		traits.Put(tx, "simulated", &l.options.Simulated)
		l.writer.place = place
		tx.Beat()
		return nil
	})
}

// Beat records this broker's heartbeat. It does not count as a change for Changed.
func (tx *Tx) Beat() {
	beats.putQuietly(tx, tx.ledger.Broker, &beat{tx.Now, tx.ledger.writer.place})
}

// beats returns the last beat of each broker.
func (tx *ReadTx) beats() map[string]beat {
	all := map[string]beat{}
	var broker string
	var data []byte
	tx.each(`SELECT id, value FROM item WHERE kind = $1`, []any{string(beats)}, func() {
		var b beat
		tx.decode(data, &b)
		all[broker] = b
	}, &broker, &data)
	return all
}

// alive returns the brokers that are beating.
func (tx *ReadTx) alive() (brokers []string) {
	for broker, last := range tx.beats() {
		if tx.Now.Sub(last.At) <= deadAfter {
			brokers = append(brokers, broker)
		}
	}
	return brokers
}

// Dead reports whether another broker has stopped beating. It may only be cut
// off, so what is done about it must be safe while it lives.
func (tx *ReadTx) Dead(broker string) bool {
	if broker == tx.ledger.Broker {
		return false
	}
	last := beats.Get(tx, broker)
	return last == nil || tx.Now.Sub(last.At) > deadAfter
}

// noticeLoss stops the fleet if the database, on a new connection, lacks the last record that this process saw in it.
func (tx *Tx) noticeLoss() {
	l, w := tx.ledger, &tx.ledger.writer
	l.mu.Lock()
	tx.Revision = max(tx.Revision, l.revision) // Otherwise Changed would report nothing until the revision had caught up again.
	l.mu.Unlock()
	// guard "fleet: lost commits engage the switch"
	if lost := w.seq > tx.Seq || w.seq > 0 && tx.recordHash(w.seq) != w.tip; lost && tx.err == nil {
		slog.Error("the database has lost commits, so the switch is engaged; go on as after a restore", "saw", w.seq, "found", tx.Seq)
		tx.Rewound("broker", request.Self())
	}
}
