package ledger

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"

	"countersign/pkg/action"
	"countersign/pkg/audit"
)

// Digest returns a keyed digest of terms; see action.Digest.
func (l *Ledger) Digest(label string, terms ...any) string {
	return action.Digest(l.digestKey, label, terms...)
}

// Text returns what the log holds in place of free text, or nil for none.
func (l *Ledger) Text(text string) *audit.Text {
	if text == "" {
		return nil
	}
	return &audit.Text{Length: len(text), Digest: l.Digest("text", text)}
}

// Append adds a record to the log, filling in its place, time and origin.
func (tx *Tx) Append(r audit.Record) { tx.AppendWith(r, nil, nil) }

// AppendWith is Append for a record that commits to a rule and to arguments, either of which may be nil.
func (tx *Tx) AppendWith(r audit.Record, rule, args any) {
	l, n := tx.ledger, tx.Seq
	r.Seq, r.Time, r.Policy = n+1, tx.Now, tx.Policy
	r.Broker, r.Key, r.Simulated = l.Broker, l.writer.key, l.options.Simulated
	if n > 0 {
		prev := tx.recordHash(n)
		r.Prev = hex.EncodeToString(prev[:])
	}
	entry, err := audit.Seal(r, rule, args)
	tx.reject(err)

	// A row keeps its record's hash, and the roots of the subtrees that it completes.
	hashes, err := tlog.StoredHashesForRecordHash(n, entry.Hash, tx)
	if tx.fail(err); tx.err != nil {
		return
	}
	var tree []byte
	for level, hash := range hashes {
		tree = hex.AppendEncode(tree, hash[:])
		tx.hashes[tlog.StoredHashIndex(level, n>>level)] = hash
		delete(tx.hashes, tlog.StoredHashIndex(level, max(n>>level, 2)-2))
	}
	tx.Charge(r.Subject, len(tree)+len(entry.Record)+len(entry.Rule)+len(entry.Args))
	tx.exec(`INSERT INTO log VALUES ($1, $2, $3, $4, $5, $6)`,
		r.Seq, tx.Now.UnixMilli(), string(tree), string(entry.Record), null(string(entry.Rule)), null(string(entry.Args)))
	tx.Seq, tx.records = r.Seq, append(tx.records, r)
}

// ReadHashes implements tlog.HashReader.
func (tx *Tx) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		hashes[i] = tx.hash(index)
	}
	return hashes, tx.err
}

func (tx *Tx) recordHash(seq int64) tlog.Hash { return tx.hash(tlog.StoredHashIndex(0, seq-1)) }

func (tx *Tx) hash(index int64) tlog.Hash {
	if hash, ok := tx.hashes[index]; ok {
		return hash
	}
	level, n := tlog.SplitStoredHashIndex(index)
	var tree []byte
	tx.one(`SELECT tree FROM log WHERE seq = $1`, []any{(n + 1) << level}, &tree)
	return tx.hashAt(tree, (n+1)<<level, level)
}

func (tx *Tx) hashAt(tree []byte, seq int64, level int) (hash tlog.Hash) {
	const width = 2 * tlog.HashSize
	if len(tree) != width*(1+bits.TrailingZeros64(uint64(seq))) {
		tx.fail(fmt.Errorf("record %d is missing or damaged", seq))
		return hash
	}
	_, err := hex.Decode(hash[:], tree[level*width:][:width])
	tx.fail(err)
	return hash
}

// Checkpoint returns a signed checkpoint of the whole log.
func (tx *Tx) Checkpoint() []byte {
	root, err := tlog.TreeHash(tx.Seq, tx)
	tx.fail(err)
	signer := tx.Signer()
	if tx.err != nil {
		return nil
	}
	signed, err := audit.Checkpoint{Origin: signer.Name(), Tree: tlog.Tree{N: tx.Seq, Hash: root}}.Sign(signer)
	tx.fail(err)
	return signed
}

// snapshot calls read with a Tx that sees one moment throughout.
func (l *Ledger) snapshot(ctx context.Context, read func(*Tx)) error {
	sqlTx, err := l.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead})
	if err != nil {
		return err
	}
	tx := l.begin(ctx, &statements{source: sqlTx}, l.dialect.head)
	if l.Fleet() { // It holds no lock, and its reader may be slow.
		tx.exec(`SET LOCAL idle_in_transaction_session_timeout = 0`)
	}
	read(tx)
	return errors.Join(tx.err, sqlTx.Rollback())
}

// Export writes the log, a record a line, closed by a signed checkpoint.
func (l *Ledger) Export(w io.Writer) error {
	return l.snapshot(context.Background(), func(tx *Tx) {
		out := bufio.NewWriterSize(w, 1<<16)
		var seq int64
		var e audit.Entry
		var tree []byte
		tx.each(`SELECT seq, tree, record, rule, args FROM log ORDER BY seq`, nil, func() {
			e.Hash = tx.hashAt(tree, seq, 0)
			_, err := out.Write(e.AppendLine(out.AvailableBuffer()))
			tx.fail(err)
		}, &seq, &tree, &e.Record, &e.Rule, &e.Args)
		if signed := tx.Checkpoint(); tx.err == nil {
			_, _ = out.Write(audit.CheckpointLine(signed)) // Flush reports it.
		}
		tx.fail(out.Flush())
	})
}
