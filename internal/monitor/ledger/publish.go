package ledger

import (
	"context"
	"time"

	"countersign/internal/monitor/published"
)

// A write that changes what the published copy shows replaces it before answering, but never at a cost that
// grows: with more than fewPending requests it brings only the switches up to date, and leaves the list to KeepPublished.
const fewPending = 50

// Publish has shared.db and broker.pub replaced after this transaction, even if nothing in it changed.
func (tx *Tx) Publish() { tx.publish = true }

// PublishFault returns why those could not be replaced at the last try, or nil.
func (l *Ledger) PublishFault() error { return l.published.Fault() }

// publishAfter brings the published copy up to date after a commit.
func (l *Ledger) publishAfter(committed *Tx) {
	if !committed.publish && !committed.pendingChanged {
		return
	}
	tx := &ReadTx{ctx: committed.ctx, ledger: l, statements: committed.statements}
	pending, whole := tx.pendingList(fewPending)
	switch {
	case whole:
		l.published.Replace(committed.shown, pending, tx.publicState)
	case committed.publish:
		l.published.ReplaceState(tx.publicState)
	}
}

// KeepPublished keeps the published copy up with the ledger, whoever writes to that, until ctx ends.
// It pauses for twenty times as long as each update took, so a long list of pending requests is shown a little late.
func (l *Ledger) KeepPublished(ctx context.Context) {
	for {
		started := time.Now()
		_ = l.Read(func(tx *ReadTx) error { // The broker reports a ledger that cannot be read.
			if l.published.Behind(tx.shown) {
				pending, _ := tx.pendingList(1 << 30)
				l.published.Replace(tx.shown, pending, tx.publicState)
			}
			return nil
		})
		const soonest, latest = 200 * time.Millisecond, 10 * time.Second
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(max(20*time.Since(started), soonest), latest)):
		}
	}
}

// publicState also fails if any earlier read of the transaction has.
func (tx *ReadTx) publicState() (state published.State, err error) {
	for _, s := range switches.All(tx) {
		state.Switches = append(state.Switches, *s)
	}
	state.Keys = tx.PublicKeys()
	return state, tx.err
}

// pendingList returns the requests that are pending and not void, unless there are more than most rows to look at.
func (tx *ReadTx) pendingList(most int) (list []published.Pending, whole bool) {
	var after int64
	for _, v := range tx.voidings() {
		if v.Subject == Everyone {
			after = v.Through
		}
	}
	var row published.Pending
	var seq, rows, expires int64
	var subject, run string
	tx.each(`SELECT seq, id, subject, COALESCE(run, ''), COALESCE(due, 0) FROM request
		WHERE `+isOpen+` AND status = 'pending' AND seq > $1 ORDER BY seq LIMIT $2`, []any{after, most + 1}, func() {
		rows++
		if tx.voidReason(subject, run, seq) == "" {
			row.Expires = time.UnixMilli(expires)
			list = append(list, row)
		}
	}, &seq, &row.ID, &subject, &run, &expires)
	return list, rows <= int64(most)
}
