package ledger

import (
	"time"

	"countersign/pkg/audit"
)

// eraseStep bounds the records of one transaction, so that erasing holds nothing up.
const eraseStep = 2000

// Erase removes the arguments and results that are older than retention. A
// request that is unsettled, or still followed up, keeps them until it is not.
// The log's records stay as they are.
func (l *Ledger) Erase(retention time.Duration) error {
	for more := true; more; {
		err := l.Write(func(tx *Tx) error {
			through := min(tx.lastBefore(tx.Now.Add(-retention), tx.erased), tx.erased+eraseStep)
			if more = through == tx.erased+eraseStep; through == tx.erased {
				return nil
			}
			tx.eraseRequests(tx.erased, through)
			if tx.exec(`UPDATE log SET args = NULL WHERE seq > $1 AND seq <= $2 AND args IS NOT NULL`, tx.erased, through) > 0 {
				tx.Append(audit.Record{Type: audit.Erase, Through: through})
			}
			tx.erased = through
			return nil
		})
		if err != nil {
			return err
		}
	}
	// Also when nothing was erased just now: a reader may have thwarted the last try.
	return l.emptyWAL()
}

func (tx *Tx) eraseRequests(after, through int64) {
	tx.exec(`UPDATE request SET summary = NULL, body = NULL WHERE seq > $1 AND seq <= $2 AND due IS NULL AND NOT `+isOpen, after, through)
}

// emptyWAL removes the old copies of pages. Writers wait while it waits for
// readers, so it gives up at once, and the next Erase tries again.
func (l *Ledger) emptyWAL() error {
	if l.Fleet() {
		return nil
	}
	db, err := openSQLite(l.path("ledger.db"), Options{Patience: 20 * time.Millisecond})
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.Exec(`PRAGMA wal_checkpoint(TRUNCATE)`)
	return err
}
