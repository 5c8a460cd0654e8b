package ledger

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"countersign/internal/monitor/keys"
	"countersign/internal/request"
	"countersign/pkg/audit"
)

// publicKey is a key that a broker of this ledger has signed with.
type publicKey struct {
	Key   string `json:"key"`
	After int64  `json:"after"` // the last record before it
}

var publicKeys = Collection[publicKey]("key")

func (l *Ledger) keys() keys.Store { return keys.Store{StateDir: l.options.StateDir, Ledger: l.ID} }

// loadBrokerID reads this broker's id from its key, which a broker's first start makes.
func (l *Ledger) loadBrokerID() error {
	key, err := l.keys().Read()
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case missing && l.options.Create:
		l.Broker = randomHex(4)
		return l.keys().Generate(l.Broker)
	case missing && l.Fleet():
		return errors.New("this host has not joined the fleet; start its broker first, or use another host")
	}
	l.Broker = key.Broker
	return err
}

// useKey makes the key in the file the one that records name, and lists it if it is new. Every key but the ledger's first gets a record.
func (tx *Tx) useKey(record audit.Record) {
	key, err := tx.ledger.keys().Read()
	if err != nil {
		tx.fail(err)
		return
	}
	tx.ledger.writer.key = key.ID()
	if publicKeys.Get(tx, key.ID()) != nil {
		return
	}
	first := len(publicKeys.All(tx)) == 0
	publicKeys.Put(tx, key.ID(), &publicKey{key.Public, tx.Seq})
	tx.Publish()
	if !first {
		record.Type, record.Detail = audit.Key, map[string]string{"public": key.Public}
		tx.Append(record)
	}
}

// RotateKey replaces this broker's signing key, and returns the new public key. The old ones stay listed.
func (l *Ledger) RotateKey(by string, peer request.Peer) (public string, err error) {
	err = l.Write(func(tx *Tx) error {
		if err := l.keys().Generate(l.Broker); err != nil {
			return err
		}
		tx.useKey(peer.Stamp(audit.Record{By: by}))
		if key := publicKeys.Get(tx, l.writer.key); key != nil {
			public = key.Key
		}
		return nil
	})
	return public, err
}

// PublicKeys returns the text of broker.pub: every key, oldest first, one a line.
func (tx *ReadTx) PublicKeys() (text []byte) {
	all := publicKeys.All(tx)
	slices.SortFunc(all, func(a, b *publicKey) int { return cmp.Compare(a.After, b.After) })
	for _, k := range all {
		text = append(text, k.Key+"\n"...)
	}
	return text
}
