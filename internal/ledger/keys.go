package ledger

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

// keyFile holds three lines: the broker's id, its public key, and its signing key.
const keyFile = "signing.key"

func (l *Ledger) origin() string { return "countersign/" + l.ID }

func (l *Ledger) loadIdentity() error {
	data, err := os.ReadFile(l.path(keyFile))
	if errors.Is(err, fs.ErrNotExist) && l.options.Create {
		private, public, keyErr := note.GenerateKey(rand.Reader, l.origin())
		data = []byte(randomHex(4) + "\n" + public + "\n" + private + "\n")
		err = errors.Join(keyErr, WriteFile(l.path(keyFile), data, 0o600))
	}
	if err != nil {
		return err
	}
	lines := strings.Fields(string(data))
	if len(lines) == 3 {
		l.Broker, l.publicKey = lines[0], lines[1]
		l.signer, err = note.NewSigner(lines[2])
	}
	if len(lines) != 3 || err != nil || l.signer.Name() != l.origin() {
		return fmt.Errorf("%s is damaged or belongs to another ledger; restore it from a backup", keyFile)
	}
	return nil
}

// PublicKeys returns the text of broker.pub.
func (l *Ledger) PublicKeys() []byte { return []byte(l.publicKey + "\n") }
