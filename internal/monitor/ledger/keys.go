package ledger

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/note"

	"countersign/internal/host/disk"
	"countersign/pkg/audit"
)

// KeyFile holds three lines: the broker's id, its public key, and its signing key. It never leaves its host.
const KeyFile = "signing.key"

type identity struct {
	broker, public string
	signer         note.Signer
}

// publicKey is a key that a broker of this ledger has signed with.
type publicKey struct {
	Key   string `json:"key"`
	After int64  `json:"after"` // the last record before it
}

var publicKeys = Kind[publicKey]("key")

func (l *Ledger) origin() string { return "countersign/" + l.ID }

// identity reads the key file, which another process may have replaced.
func (l *Ledger) identity() (id identity, err error) {
	data, err := os.ReadFile(l.path(KeyFile))
	if err != nil {
		return id, err
	}
	lines := strings.Fields(string(data))
	if len(lines) == 3 {
		id.broker, id.public = lines[0], lines[1]
		id.signer, err = note.NewSigner(lines[2])
	}
	if len(lines) != 3 || err != nil || id.signer.Name() != l.origin() {
		return id, fmt.Errorf("%s is damaged or belongs to another ledger; restore it from a backup, or check database in the config", KeyFile)
	}
	return id, nil
}

func (l *Ledger) newKey(broker string) error {
	private, public, err := note.GenerateKey(rand.Reader, l.origin())
	if err != nil {
		return err
	}
	return disk.WriteFile(l.path(KeyFile), []byte(broker+"\n"+public+"\n"+private+"\n"), 0o600)
}

func (l *Ledger) loadIdentity() error {
	id, err := l.identity()
	if errors.Is(err, fs.ErrNotExist) && l.options.Create {
		if err = l.newKey(randomHex(4)); err == nil {
			id, err = l.identity()
		}
	} else if errors.Is(err, fs.ErrNotExist) && l.Fleet() {
		err = errors.New("this host has not joined the fleet; start its broker first, or use another host")
	}
	l.Broker = id.broker
	return err
}

// useKey makes the key in the file the one that records name, and lists it if it is new. Every key but the ledger's first gets a record.
func (tx *Tx) useKey(record audit.Record) {
	id, err := tx.ledger.identity()
	if tx.fail(err); err != nil {
		return
	}
	key := audit.KeyID(id.signer.KeyHash())
	if tx.ledger.writer.key = key; publicKeys.Get(tx, key) != nil {
		return
	}
	first := len(publicKeys.All(tx)) == 0
	publicKeys.Put(tx, key, &publicKey{id.public, tx.Seq})
	if tx.publish = true; !first {
		record.Type, record.Detail = audit.Key, map[string]string{"public": id.public}
		tx.Append(record)
	}
}

// RotateKey replaces this broker's signing key, and returns the new public key. The old ones stay listed.
func (l *Ledger) RotateKey(by string, uid uint32) (public string, err error) {
	err = l.Write(func(tx *Tx) error {
		if err := l.newKey(l.Broker); err != nil {
			return err
		}
		tx.useKey(audit.Record{By: by, UID: &uid})
		if key := publicKeys.Get(tx, l.writer.key); key != nil {
			public = key.Key
		}
		return nil
	})
	return public, err
}

// PublicKeys returns the text of broker.pub: every key, oldest first, one a line.
func (tx *Tx) PublicKeys() (text []byte) {
	keys := publicKeys.All(tx)
	slices.SortFunc(keys, func(a, b *publicKey) int { return cmp.Compare(a.After, b.After) })
	for _, k := range keys {
		text = append(text, k.Key+"\n"...)
	}
	return text
}

// Signer returns this broker's signing key.
func (tx *Tx) Signer() note.Signer {
	id, err := tx.ledger.identity()
	tx.fail(err)
	return id.signer
}
