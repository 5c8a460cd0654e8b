package brokertest

import (
	"bytes"
	"os"
	"path/filepath"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
)

// WantRefunded checks how many cents Stripe has refunded in all.
func (b *Broker) WantRefunded(cents int64) {
	b.T.Helper()
	if got := b.Stripe.Refunded(""); got != cents {
		b.T.Fatalf("Stripe has refunded %d, want %d", got, cents)
	}
}

// Records exports the log, checks its signature and its rules, and returns its records of these types, or of all.
func (b *Broker) Records(types ...audit.Type) (records []audit.Record) {
	b.T.Helper()
	l := b.openLedger()
	defer l.Close()
	var log bytes.Buffer
	b.Must(l.Export(&log))
	public, err := os.ReadFile(filepath.Join(b.Public, wire.PublicKey))
	b.Must(err)
	keys, err := audit.ParseKeys(public)
	b.Must(err)
	_, err = audit.Replay(&log, keys, nil, func(r audit.Record) { records = append(records, r) }, types...)
	b.Must(err)
	return records
}

// Stored returns a request from the ledger, with what no reply shows, such as when the broker will next look at it.
func (b *Broker) Stored(id string) (r *request.Request) {
	b.T.Helper()
	l := b.openLedger()
	defer l.Close()
	b.Must(l.Read(func(tx *ledger.ReadTx) error {
		r = tx.Brief(id)
		return nil
	}))
	return r
}
