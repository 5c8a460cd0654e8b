package ledger

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"countersign/pkg/audit"
)

// One transaction erases at most this many records, and stops at the first that takes it past this many bytes.
// SQLite needs free room for all that a transaction erases.
const (
	eraseRecords = 200
	eraseBytes   = 256 << 10
)

// InSteps calls step in one small transaction after another, until it has no more to do or ctx ends.
func (l *Ledger) InSteps(ctx context.Context, step func(*Tx) (more bool)) error {
	for more := true; more; {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := l.Write(func(tx *Tx) error { more = step(tx); return nil }); err != nil {
			return err
		}
		// SQLite lets its journal grow to 4 MiB before it starts it again, and the disk may not have that.
		if free, known := l.FreeSpace(); more && known && free < 16<<20 {
			if _, err := l.db.Exec(`PRAGMA wal_checkpoint(PASSIVE)`); err != nil {
				return err
			}
		}
	}
	return nil
}

// EraseOld erases, in small transactions: lapsed spending, ended runs and reusable
// approvals, and the arguments and results that are older than retention. A request that is unsettled,
// or still being read back, keeps them for as long as that lasts. The log's records stay as they are.
func (l *Ledger) EraseOld(ctx context.Context, retention time.Duration) error {
	l.published.RemoveStaged()
	return errors.Join(
		l.EraseBulk(ctx, retention),
		l.InSteps(ctx, func(tx *Tx) bool { return tx.eraseSome(retention) }),
		l.InSteps(ctx, func(tx *Tx) bool { return tx.eraseValuesBefore(tx.Now.Add(-retention)) }),
		l.InSteps(ctx, (*Tx).dropOldSpending),
		l.InSteps(ctx, (*Tx).dropExpiredReusables),
		l.endExpiredRuns(ctx),
		l.dropOldCopies(retention),
		l.dropLeftovers(),
		l.emptyWAL(), // Also when nothing was erased just now: a reader may have thwarted the last try.
	)
}

func (tx *Tx) eraseSome(retention time.Duration) (more bool) {
	last := tx.lastBefore(tx.Now.Add(-retention), tx.erased)
	if last == tx.erased {
		return false
	}
	through := min(last, tx.erased+eraseRecords)
	var seq, size, total int64
	tx.each(`SELECT log.seq, COALESCE(octet_length(args), 0) + COALESCE(octet_length(body), 0)
		FROM log LEFT JOIN request ON request.seq = log.seq WHERE log.seq > $1 AND log.seq <= $2 ORDER BY log.seq`,
		[]any{tx.erased, through}, func() {
			total += size
			if total >= eraseBytes {
				through = min(through, seq)
			}
		}, &seq, &size)

	tx.eraseRequests(tx.erased, through)
	erased := tx.exec(`UPDATE log SET args = NULL WHERE seq > $1 AND seq <= $2 AND args IS NOT NULL`, tx.erased, through)
	if erased > 0 {
		tx.Append(audit.Record{Type: audit.Erase, Through: through})
	}
	tx.erased = through
	return through < last
}

func (tx *Tx) eraseRequests(after, through int64) {
	tx.exec(`UPDATE request SET summary = NULL, body = NULL WHERE seq > $1 AND seq <= $2 AND due IS NULL AND NOT `+isOpen, after, through)
}

// emptyWAL removes the old copies of pages. Writers wait while it waits for
// readers, so it gives up at once, and the next EraseOld tries again.
func (l *Ledger) emptyWAL() error {
	if l.Fleet() {
		return nil
	}
	db, err := openSQLite(l.path("ledger.db"), Options{Patience: 20 * time.Millisecond})
	if err != nil {
		return err
	}
	defer db.Close()
	// The first does the copying, and holds up no writer.
	_, err = db.Exec(`PRAGMA wal_checkpoint(PASSIVE); PRAGMA wal_checkpoint(TRUNCATE)`)
	return err
}

// dropLeftovers removes what an interrupted restore, or an earlier release's backup, left where retention would never reach it.
// No restore is under way, since the broker owns the state directory.
func (l *Ledger) dropLeftovers() error {
	entries, err := os.ReadDir(l.options.StateDir)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), ".backup-") || strings.HasPrefix(e.Name(), ".restore-") {
			err = errors.Join(err, os.RemoveAll(l.path(e.Name())))
		}
	}
	return err
}
