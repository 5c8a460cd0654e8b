package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
)

// A latch holds a switch until the ledger has it, and can be written without the ledger's lock. Every
// transaction first moves what the latches hold into the ledger. Each host has one: a file that is only
// ever overwritten in place, so that it needs no free space. A fleet has another: a table that all its hosts read.
const latchSize = 4096

// latchEntry is a switch in a latch.
type latchEntry struct {
	operator.Switch
	UID *uint32 `json:"uid,omitempty"` // who engaged it
}

var errLatchFull = errors.New("the latch is full")

// latch writes to the latch that every broker of this ledger reads.
func (l *Ledger) latch(e latchEntry) error {
	if !l.Fleet() {
		return latchHost(l.options.StateDir, e)
	}
	ctx, cancel := l.bound()
	defer cancel()
	doc, _ := json.Marshal(e) // A Switch always encodes.
	_, err := l.db.ExecContext(ctx, `INSERT INTO latch VALUES ($1, $2)`, randomHex(8), string(doc))
	return err
}

// fleetLatch returns what the fleet's latch holds.
func (tx *Tx) fleetLatch() []latchEntry {
	// guard "fleet: kill needs no write lock"
	if tx.Latched == 0 {
		return nil
	}
	return tx.latchRows(`SELECT doc FROM latch ORDER BY id`)
}

func (tx *Tx) latchRows(query string) (entries []latchEntry) {
	var doc []byte
	tx.each(query, nil, func() {
		var e latchEntry
		if json.Unmarshal(doc, &e) != nil {
			e = damagedLatch
		}
		entries = append(entries, e)
	}, &doc)
	return entries
}

// adoptLatches moves the latched switches into the ledger. It returns those of this host's latch, to be cleared after the commit.
func (tx *Tx) adoptLatches() []latchEntry {
	host, err := readLatch(tx.ledger.options.StateDir)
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
func (tx *Tx) adopt(e latchEntry) {
	if tx.err != nil {
		return
	}
	damaged := tx.attempt(func(tx *Tx) error { tx.Kill(e.Switch, e.UID); return nil })
	// guard "switch: a damaged record keeps no kill out"
	if damaged == nil {
		return
	}
	tx.engage(e.Switch, e.UID)
	tx.keepVoiding(&voiding{Subject: e.Subject, Reason: wire.Killed, Through: tx.Seq})
	if tx.err == nil {
		_ = tx.attempt(func(tx *Tx) error { tx.revokeAll(e.Subject, wire.Killed); return nil }) // The broker's log has the cause.
	}
}

var damagedLatch = latchEntry{Switch: operator.Switch{Subject: Everyone, By: "latch", Reason: "the latch file is damaged", Latched: true}}

func openLatch(stateDir string) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(stateDir, "latch"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && info.Size() == 0 { // It is new, so give it its room on the disk.
		err = editLatch(f, func(old []latchEntry) []latchEntry { return old })
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// parseLatch fails closed: what it cannot read or understand stops everyone.
func parseLatch(f *os.File) (entries []latchEntry, intact bool) {
	var buffer [latchSize]byte
	n, err := f.ReadAt(buffer[:], 0)
	content := bytes.TrimSpace(buffer[:n])
	if len(content) == 0 && (err == nil || errors.Is(err, io.EOF)) {
		return nil, true
	}
	if json.Unmarshal(content, &entries) != nil {
		// guard "ledger: a damaged latch stops everyone"
		return []latchEntry{damagedLatch}, false
	}
	return entries, true
}

// readLatch opens the latch by its name each time, as kill does, so the two agree even if the file was removed or replaced.
func readLatch(stateDir string) ([]latchEntry, error) {
	f, err := openLatch(stateDir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	entries, intact := parseLatch(f)
	if intact {
		return entries, nil
	}
	// The read may have overlapped a write, so look again once that is over.
	if err := flock(f, time.Now().Add(time.Second)); err == nil {
		entries, _ = parseLatch(f)
	}
	return entries, nil
}

func editLatch(f *os.File, edit func(old []latchEntry) []latchEntry) error {
	if err := flock(f, time.Now().Add(500*time.Millisecond)); err != nil {
		return err
	}
	defer func() { _ = syscall.Flock(int(f.Fd()), syscall.LOCK_UN) }()
	old, _ := parseLatch(f)
	content := bytes.Repeat([]byte{' '}, latchSize)
	if entries := edit(old); len(entries) > 0 {
		list, _ := json.Marshal(entries) // A Switch always encodes.
		if len(list) > latchSize {
			return errLatchFull
		}
		copy(content, list)
	}
	_, err := f.WriteAt(content, 0)
	return errors.Join(err, f.Sync())
}

// clearLatch takes switches that the ledger now has out of the latch, and leaves any that were
// added meanwhile. If it fails, the next transaction engages the same switches again.
func clearLatch(stateDir string, adopted []latchEntry) {
	_ = editHostLatch(stateDir, func(old []latchEntry) []latchEntry {
		for _, e := range adopted {
			i := slices.IndexFunc(old, e.same)
			if i >= 0 {
				old = slices.Delete(old, i, i+1)
			}
		}
		return old
	})
}

func (e latchEntry) same(other latchEntry) bool {
	return e.Subject == other.Subject && e.By == other.By && e.Reason == other.Reason && e.Since.Equal(other.Since)
}

func editHostLatch(stateDir string, edit func(old []latchEntry) []latchEntry) error {
	f, err := openLatch(stateDir)
	if err != nil {
		return err
	}
	defer f.Close()
	return editLatch(f, edit)
}

func latchHost(stateDir string, e latchEntry) error {
	return editHostLatch(stateDir, func(old []latchEntry) []latchEntry { return append(old, e) })
}

// replaceLatch makes room in a full latch for a switch that stops everyone, and so all that the others did.
// Of those it keeps whom they stop, as far as they fit, so that resuming everyone does not resume them.
func replaceLatch(stateDir string, everyone latchEntry) error {
	return editHostLatch(stateDir, func(old []latchEntry) []latchEntry {
		const fit = 12
		everyone.Reason = "the latch was full, so everyone is stopped"
		entries := []latchEntry{everyone}
		for _, e := range old[:min(len(old), fit)] {
			e.Reason = ""
			entries = append(entries, e)
		}
		return entries
	})
}

// WhileLatched calls do with a switch in this host's latch, and leaves it there unless do succeeds.
func WhileLatched(stateDir string, s operator.Switch, do func() error) error {
	e := latchEntry{Switch: s}
	if err := latchHost(stateDir, e); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	clearLatch(stateDir, []latchEntry{e})
	return nil
}

// Latched returns the switches in a state directory's latch. One that cannot be opened stops everyone while that lasts.
func Latched(stateDir string) (all []operator.Switch) {
	entries, err := readLatch(stateDir)
	if err != nil {
		return []operator.Switch{{Subject: Everyone, By: "latch", Reason: err.Error(), Latched: true}}
	}
	for _, e := range entries {
		all = append(all, e.Switch)
	}
	return all
}

// Latched returns the switches that are engaged on this host and not yet in the ledger.
func (l *Ledger) Latched() []operator.Switch { return Latched(l.options.StateDir) }
