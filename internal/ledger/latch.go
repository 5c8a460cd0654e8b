package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"countersign/internal/operator"
	"countersign/internal/plain"
)

// The latch stops this host when the ledger cannot be written. It is a file
// that is only ever overwritten in place, so it needs no free space. Every
// transaction first moves what it holds into the ledger.
const latchSize = 4096

var clearedLatch = bytes.Repeat([]byte{' '}, latchSize)

func openLatch(stateDir string) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(stateDir, "latch"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if info, statErr := f.Stat(); statErr == nil && info.Size() == 0 {
		err = editLatch(f, func(old []byte) []byte { return old })
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// readLatch fails closed: what it cannot read or understand stops everyone.
func readLatch(f *os.File) (content []byte, engaged []operator.Switch) {
	content = make([]byte, latchSize)
	n, err := f.ReadAt(content, 0)
	if content = bytes.TrimSpace(content[:n]); len(content) == 0 && (err == nil || errors.Is(err, io.EOF)) {
		return nil, nil
	}
	if json.Unmarshal(content, &engaged) != nil {
		engaged = []operator.Switch{{Subject: Everyone, By: "latch", Reason: "the latch file is damaged", Latched: true}}
	}
	return content, engaged
}

func editLatch(f *os.File, edit func(old []byte) []byte) error {
	if err := flock(f, time.Now().Add(time.Second)); err != nil {
		return err
	}
	defer func() { _ = syscall.Flock(int(f.Fd()), syscall.LOCK_UN) }()
	old, _ := readLatch(f)
	content := bytes.Clone(clearedLatch)
	copy(content, edit(old)) // Too long a list is cut, and so stops everyone.
	_, err := f.WriteAt(content, 0)
	return errors.Join(err, f.Sync())
}

// clearLatch empties the latch, unless it has changed since it held seen. If it
// fails, the next transaction engages the same switches again.
func clearLatch(f *os.File, seen []byte) {
	_ = editLatch(f, func(old []byte) []byte {
		if bytes.Equal(old, seen) {
			return nil
		}
		return old
	})
}

// maxReason keeps several switches within the latch.
const maxReason = 500

// Engage engages a switch in the ledger or, if l is nil or cannot be written, in this host's latch.
func Engage(l *Ledger, stateDir string, s operator.Switch, uid uint32) (operator.Switch, error) {
	s.Reason = plain.Cut(s.Reason, maxReason)
	if l != nil {
		var engaged operator.Switch
		if l.Write(func(tx *Tx) error { engaged = tx.Kill(s, &uid); return nil }) == nil {
			return engaged, nil
		}
	}
	s.Since, s.Latched = time.Now().UTC().Truncate(time.Millisecond), true
	if err := latch(stateDir, s); err != nil {
		return s, fmt.Errorf("NOTHING IS STOPPED: neither the ledger nor the latch can be written (%w); stop the broker's process", err)
	}
	return s, nil
}

func latch(stateDir string, s operator.Switch) error {
	f, err := openLatch(stateDir)
	if err != nil {
		return err
	}
	defer f.Close()
	return editLatch(f, func([]byte) []byte {
		_, engaged := readLatch(f)
		content, _ := json.Marshal(append(engaged, s)) // A Switch always encodes.
		return content
	})
}

// WhileLatched calls do with a switch in the latch, and leaves it there unless do succeeds.
func WhileLatched(stateDir string, s operator.Switch, do func() error) error {
	if err := latch(stateDir, s); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	f, err := openLatch(stateDir)
	if err != nil {
		return err
	}
	defer f.Close()
	alone, _ := json.Marshal([]operator.Switch{s}) // A Switch always encodes.
	clearLatch(f, alone)
	return nil
}

// Latched returns the switches in a state directory's latch.
func Latched(stateDir string) []operator.Switch {
	f, err := os.Open(filepath.Join(stateDir, "latch"))
	if err != nil {
		return nil
	}
	defer f.Close()
	_, engaged := readLatch(f)
	return engaged
}

// Latched returns the switches that are engaged on this host and not yet in the ledger.
func (l *Ledger) Latched() []operator.Switch {
	_, engaged := readLatch(l.writer.latch)
	return engaged
}

func (tx *Tx) adoptLatch() (content []byte) {
	content, engaged := readLatch(tx.ledger.writer.latch)
	for _, s := range engaged {
		tx.Kill(s, nil)
	}
	return content
}
