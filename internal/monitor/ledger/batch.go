package ledger

import (
	"fmt"
	"maps"
	"runtime/debug"
	"time"
)

// A batch takes no more writes once it has reached any of these, so that nobody waits long for the write lock.
const (
	maxBatch      = 64
	maxBatchBytes = partSize
	maxBatchTime  = 10 * time.Millisecond
)

// runBatch runs first, and then the writes that are waiting, in one transaction.
func (l *Ledger) runBatch(tx *Tx, first *queuedWrite) []*queuedWrite {
	l.writer.began = time.Now()
	batch := []*queuedWrite{first}
	for tx.err == nil {
		j := batch[len(batch)-1]
		j.refusal = tx.tryWrite(j.write)
		full := len(batch) == maxBatch || tx.written >= maxBatchBytes || time.Since(l.writer.began) >= maxBatchTime
		if full || tx.err != nil {
			break
		}
		select {
		case next := <-l.writer.queue:
			batch = append(batch, next)
		default:
			return batch
		}
	}
	return batch
}

// tryWrite runs one write of a batch. If that refuses, panics or meets a bad record, what it changed
// is undone and the batch goes on. Only a fault of the database itself is left in tx.err, and fails them all.
func (tx *Tx) tryWrite(write func(*Tx) error) (refusal error) {
	before, readBefore := *tx, *tx.ReadTx
	readBefore.hashes, readBefore.shares = maps.Clone(tx.hashes), maps.Clone(tx.shares)
	tx.savepoint = savepointWanted
	refusal = tx.call(write)
	saved := tx.savepoint == savepointTaken
	tx.savepoint = noSavepoint
	if refusal == nil && tx.err == nil {
		return nil
	}
	cause := tx.err
	if cause != nil {
		// Without a savepoint, PostgreSQL cannot go on after a statement has failed.
		if diskFault(cause) || !saved && !rejected(cause) {
			return nil
		}
		refusal = tx.ledger.failure(tx.err)
	}
	*tx, *tx.ReadTx = before, readBefore
	if saved {
		// guard "ledger: a bad write is undone alone"
		tx.exec(`ROLLBACK TO SAVEPOINT job`)
	}
	if tx.err != nil && cause != nil {
		tx.err = cause
	}
	return refusal
}

func (tx *Tx) call(write func(*Tx) error) error {
	defer func() {
		if cause := recover(); cause != nil {
			tx.reject(fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
		}
	}()
	return write(tx)
}

// A write gets its savepoint just before its first change, so one that changes nothing costs nothing.
type savepointState int

const (
	noSavepoint savepointState = iota
	savepointWanted
	savepointTaken
)

func (tx *Tx) takeSavepoint() {
	if tx.savepoint != savepointWanted || tx.err != nil {
		return
	}
	tx.savepoint = noSavepoint
	tx.exec(`SAVEPOINT job`)
	if tx.err == nil {
		tx.savepoint = savepointTaken
	}
}
