// Package auditlog is the signed log: records that are chained and hashed into a Merkle tree, and the checkpoints,
// exports and receipts that are made of them. The ledger stores its rows, in the transactions that cause them.
package auditlog

import (
	"bufio"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/bits"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"countersign/pkg/audit"
)

// Row is one record as it is stored.
type Row struct {
	Seq                int64
	Tree               []byte // in hex: the record's hash, and the roots of the subtrees that it completes
	Record, Rule, Args []byte
}

// Table reads rows. A row that is missing comes back empty.
type Table interface {
	Tree(seq int64) ([]byte, error)
	// Entry returns a record and its arguments' opening, and never the rule's.
	Entry(seq int64) (record, args []byte, err error)
	// Each visits every row in order. A row lasts only for its call.
	Each(visit func(Row) error) error
}

// Edge holds the hashes on the tree's right edge, by storage index, so that appending reads no row.
type Edge map[int64]tlog.Hash

// Log is the log at one size.
type Log struct {
	Table Table
	Size  int64
	Edge  Edge // may be nil, except for Next
}

// ErrBadRecord marks a failure that lies in one record, and not in the log.
var ErrBadRecord = errors.New("a record cannot be encoded or decoded")

// Next gives a record the next place, and returns its row. The rule and the arguments, either
// of which may be nil, enter the record as salted commitments. The caller must store the row.
func (l Log) Next(r *audit.Record, rule, args any) (Row, error) {
	n := l.Size
	r.Seq = n + 1
	if n > 0 {
		prev, err := l.Hash(n)
		if err != nil {
			return Row{}, err
		}
		r.Prev = hex.EncodeToString(prev[:])
	}
	entry, err := audit.Seal(*r, rule, args)
	if err != nil {
		return Row{}, fmt.Errorf("%w: %w", ErrBadRecord, err)
	}
	hashes, err := tlog.StoredHashesForRecordHash(n, entry.Hash, l)
	if err != nil {
		return Row{}, err
	}
	row := Row{Seq: r.Seq, Record: entry.Record, Rule: entry.Rule, Args: entry.Args}
	for level, hash := range hashes {
		row.Tree = hex.AppendEncode(row.Tree, hash[:])
		l.Edge[tlog.StoredHashIndex(level, n>>level)] = hash
		delete(l.Edge, tlog.StoredHashIndex(level, max(n>>level, 2)-2))
	}
	return row, nil
}

// Hash returns the hash of a record.
func (l Log) Hash(seq int64) (tlog.Hash, error) { return l.stored(tlog.StoredHashIndex(0, seq-1)) }

// ReadHashes implements tlog.HashReader.
func (l Log) ReadHashes(indexes []int64) (hashes []tlog.Hash, err error) {
	hashes = make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		hashes[i], err = l.stored(index)
		if err != nil {
			return nil, err
		}
	}
	return hashes, nil
}

func (l Log) stored(index int64) (tlog.Hash, error) {
	if hash, ok := l.Edge[index]; ok {
		return hash, nil
	}
	level, n := tlog.SplitStoredHashIndex(index)
	seq := (n + 1) << level
	tree, err := l.Table.Tree(seq)
	if err != nil {
		return tlog.Hash{}, err
	}
	return Row{Seq: seq, Tree: tree}.hashAt(level)
}

func (r Row) hashAt(level int) (hash tlog.Hash, err error) {
	const width = 2 * tlog.HashSize
	levels := 1 + bits.TrailingZeros64(uint64(r.Seq))
	if len(r.Tree) != width*levels {
		return hash, fmt.Errorf("record %d is missing or damaged", r.Seq)
	}
	_, err = hex.Decode(hash[:], r.Tree[level*width:][:width])
	return hash, err
}

// Checkpoint returns a signed checkpoint of the whole log.
func (l Log) Checkpoint(signer note.Signer) ([]byte, error) {
	root, err := tlog.TreeHash(l.Size, l)
	if err != nil {
		return nil, err
	}
	return audit.Checkpoint{Origin: signer.Name(), Tree: tlog.Tree{N: l.Size, Hash: root}}.Sign(signer)
}

// Export writes the log, a record a line, closed by a signed checkpoint.
func (l Log) Export(w io.Writer, signer note.Signer) error {
	out := bufio.NewWriterSize(w, 1<<16)
	err := l.Table.Each(func(row Row) error {
		hash, err := row.hashAt(0)
		if err != nil {
			return err
		}
		entry := audit.Entry{Hash: hash, Record: row.Record, Rule: row.Rule, Args: row.Args}
		_, err = out.Write(entry.AppendLine(out.AvailableBuffer()))
		return err
	})
	if err != nil {
		_ = out.Flush() // What came before the damage is still of use.
		return err
	}
	signed, err := l.Checkpoint(signer)
	if err == nil {
		_, err = out.Write(audit.CheckpointLine(signed))
	}
	return errors.Join(err, out.Flush())
}
