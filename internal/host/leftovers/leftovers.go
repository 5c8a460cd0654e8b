// Package leftovers keeps an agent from leaving in its workspace what git, an editor or an agent host would later run outside the sandbox.
//
// No mount can forbid a name that does not exist yet, and an agent may make repositories of its own. So the files that
// matter are noted before it starts, and when it has ended, each that is new or changed is set aside. Nothing is deleted.
package leftovers

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"countersign/internal/host/disk"
)

// Watch is one agent's stay in a workspace. Agents that overlap in time share the state from before the first.
type Watch struct {
	workspace
	journal string   // holds that state, until the last of them has been cleaned up after
	stay    *os.File // each holds a shared lock on it
	before  snapshot
	note    func(format string, args ...any)
}

// Begin notes the state of a workspace, in a journal below store. If the keeper of an earlier agent was killed, it first cleans up after that one.
func Begin(store, root string, note func(format string, args ...any)) (w *Watch, err error) {
	sum := sha256.Sum256([]byte(root))
	w = &Watch{journal: filepath.Join(store, "journals", hex.EncodeToString(sum[:12])), note: note}
	w.store = disk.Resolve(store)
	if err := w.begin(root); err != nil {
		return nil, fmt.Errorf("cannot note the state of %s, so the agent was not started: %w", root, err)
	}
	return w, nil
}

func (w *Watch) begin(root string) (err error) {
	if err := os.MkdirAll(filepath.Dir(w.journal), 0o700); err != nil {
		return err
	}
	w.path = root
	w.root, err = os.OpenRoot(root)
	if err != nil {
		return err
	}
	turn, err := disk.Lock(w.journal+".turn", syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer turn.Close()
	w.stay, err = disk.Lock(w.journal+".stay", syscall.LOCK_SH)
	if err != nil {
		return err
	}

	saved, err := os.ReadFile(w.journal)
	if errors.Is(err, fs.ErrNotExist) {
		return w.save()
	}
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(saved)).Decode(&w.before)
	}
	alone := w.isAlone()
	if err != nil || !alone {
		return err
	}
	// guard "run: a killed keeper's work is finished"
	w.sweep()
	return w.save()
}

// isAlone reports whether no other agent is in the workspace. The caller must have the turn.
func (w *Watch) isAlone() bool {
	err := syscall.Flock(int(w.stay.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	_ = syscall.Flock(int(w.stay.Fd()), syscall.LOCK_SH) // Nobody else can hold it exclusively.
	return err == nil
}

func (w *Watch) save() error {
	w.before = w.snapshot()
	var encoded bytes.Buffer // JSON would change a name that is not UTF-8.
	if err := gob.NewEncoder(&encoded).Encode(w.before); err != nil {
		return err
	}
	return disk.WriteFile(w.journal, encoded.Bytes(), 0o600)
}

// End sets aside what the agent has left, and says what that was.
func (w *Watch) End() {
	defer w.root.Close()
	turn, err := disk.Lock(w.journal+".turn", syscall.LOCK_EX)
	if err == nil { // Without the turn it still sweeps.
		defer turn.Close()
	}
	defer w.stay.Close()
	clean := w.sweep()
	alone := err == nil && w.isAlone()
	if clean && alone {
		_ = os.Remove(w.journal) // If it stays, the next agent sweeps again.
	}
}
