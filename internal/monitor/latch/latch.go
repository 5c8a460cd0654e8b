// Package latch keeps the file in which kill engages a switch when it cannot, or need not, wait for the ledger.
// The file is only ever overwritten in place, so it needs no free space.
package latch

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

	"countersign/internal/host/disk"
	"countersign/internal/request"
	"countersign/internal/request/operator"
)

const size = 4096

var blank = bytes.Repeat([]byte{' '}, size)

// Entry is a switch in a latch.
type Entry struct {
	operator.Switch
	*request.Peer // who engaged it, if anyone did
}

// ErrFull means that the latch has no room for another switch.
var ErrFull = errors.New("the latch is full")

// Damaged stands for a latch that cannot be understood.
var Damaged = Entry{Switch: operator.Switch{Subject: operator.Everyone, By: "latch", Reason: "the latch file is damaged", Latched: true}}

func open(stateDir string) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(stateDir, "latch"), os.O_RDWR|os.O_CREATE|syscall.O_NONBLOCK, 0o600) // Go would set and clear that flag.
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && info.Size() == 0 { // It is new, so give it its room on the disk.
		err = rewrite(f, func(old []Entry) []Entry { return old })
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// parse fails closed: what it cannot read or understand stops everyone.
func parse(f *os.File) (entries []Entry, intact bool) {
	var buffer [size]byte
	n, err := f.ReadAt(buffer[:], 0)
	content := bytes.TrimSpace(bytes.TrimPrefix(buffer[:n], blank)) // The usual case is quick.
	if len(content) == 0 && (err == nil || errors.Is(err, io.EOF)) {
		return nil, true
	}
	if json.Unmarshal(content, &entries) != nil {
		// guard "ledger: a damaged latch stops everyone"
		return []Entry{Damaged}, false
	}
	return entries, true
}

// Read opens the latch by its name each time, as kill does, so the two agree even if the file was removed or replaced.
func Read(stateDir string) ([]Entry, error) {
	f, err := open(stateDir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	entries, intact := parse(f)
	if intact {
		return entries, nil
	}
	// The read may have overlapped a write, so look again once that is over.
	if err := disk.LockBy(f, time.Now().Add(time.Second)); err == nil {
		entries, _ = parse(f)
	}
	return entries, nil
}

func rewrite(f *os.File, change func(old []Entry) []Entry) error {
	if err := disk.LockBy(f, time.Now().Add(500*time.Millisecond)); err != nil {
		return err
	}
	defer disk.Unlock(f)
	old, _ := parse(f)
	content := bytes.Clone(blank)
	entries := change(old)
	if len(entries) > 0 {
		list, _ := json.Marshal(entries) // A Switch always encodes.
		if len(list) > size {
			return ErrFull
		}
		copy(content, list)
	}
	_, err := f.WriteAt(content, 0)
	return errors.Join(err, f.Sync())
}

// Clear takes switches that the ledger now has out of the latch, and leaves any that were
// added meanwhile. If it fails, the next transaction engages the same switches again.
func Clear(stateDir string, adopted []Entry) {
	_ = edit(stateDir, func(old []Entry) []Entry {
		for _, e := range adopted {
			i := slices.IndexFunc(old, e.same)
			if i >= 0 {
				old = slices.Delete(old, i, i+1)
			}
		}
		return old
	})
}

func (e Entry) same(other Entry) bool {
	return e.Subject == other.Subject && e.By == other.By && e.Reason == other.Reason && e.Since.Equal(other.Since)
}

func edit(stateDir string, change func(old []Entry) []Entry) error {
	f, err := open(stateDir)
	if err != nil {
		return err
	}
	defer f.Close()
	return rewrite(f, change)
}

// Add puts a switch in the latch.
func Add(stateDir string, e Entry) error {
	return edit(stateDir, func(old []Entry) []Entry { return append(old, e) })
}

// Replace makes room in a full latch for a switch that stops everyone, and so all that the others did.
// Of those it keeps whom they stop, as far as they fit, so that resuming everyone does not resume them.
func Replace(stateDir string, everyone Entry) error {
	return edit(stateDir, func(old []Entry) []Entry {
		const fit = 12
		everyone.Reason = "the latch was full, so everyone is stopped"
		entries := []Entry{everyone}
		for _, e := range old[:min(len(old), fit)] {
			e.Reason = ""
			entries = append(entries, e)
		}
		return entries
	})
}

// While calls do with a switch in this host's latch, and leaves it there unless do succeeds.
func While(stateDir string, s operator.Switch, do func() error) error {
	e := Entry{Switch: s}
	if err := Add(stateDir, e); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	Clear(stateDir, []Entry{e})
	return nil
}

// Switches returns the switches in a state directory's latch. One that cannot be opened stops everyone while that lasts.
func Switches(stateDir string) (all []operator.Switch) {
	entries, err := Read(stateDir)
	if err != nil {
		return []operator.Switch{{Subject: operator.Everyone, By: "latch", Reason: err.Error(), Latched: true}}
	}
	for _, e := range entries {
		all = append(all, e.Switch)
	}
	return all
}
