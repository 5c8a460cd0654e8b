// Package keys keeps a broker's signing key in its file, which never leaves its host.
package keys

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/mod/sumdb/note"

	"countersign/internal/host/disk"
	"countersign/pkg/audit"
)

// File holds three lines: the broker's id, its public key, and its signing key.
const File = "signing.key"

// Key is the content of that file.
type Key struct {
	Broker string
	Public string
	Signer note.Signer
}

// ID is the name that records give the key.
func (k Key) ID() string { return audit.KeyID(k.Signer.KeyHash()) }

// Store is where the key of one broker of one ledger is.
type Store struct{ StateDir, Ledger string }

func (s Store) path() string { return filepath.Join(s.StateDir, File) }

// name is what the key signs as.
func (s Store) name() string { return "countersign/" + s.Ledger }

// Read reads the file anew, since another process may have replaced it.
func (s Store) Read() (Key, error) {
	data, err := os.ReadFile(s.path())
	if err != nil {
		return Key{}, err
	}
	damaged := fmt.Errorf("%s is damaged or belongs to another ledger; restore it from a backup, or check database in the config", File)
	lines := strings.Fields(string(data))
	if len(lines) != 3 {
		return Key{}, damaged
	}
	signer, err := note.NewSigner(lines[2])
	if err != nil || signer.Name() != s.name() {
		return Key{}, damaged
	}
	return Key{Broker: lines[0], Public: lines[1], Signer: signer}, nil
}

// Generate writes a new key for a broker, in place of any that it had.
func (s Store) Generate(broker string) error {
	private, public, err := note.GenerateKey(rand.Reader, s.name())
	if err != nil {
		return err
	}
	return disk.WriteFile(s.path(), []byte(broker+"\n"+public+"\n"+private+"\n"), 0o600)
}

// Broker returns the id in a state directory's file, whichever ledger that is for, or "" if there is none.
func Broker(stateDir string) string {
	data, _ := os.ReadFile(filepath.Join(stateDir, File))
	id, _, _ := strings.Cut(string(data), "\n")
	return id
}
