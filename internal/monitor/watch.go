package monitor

import (
	"context"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
)

const (
	// maxLongPoll is the longest that the broker keeps a client waiting for a change.
	maxLongPoll = time.Minute
	// watchPause is the least time between two looks of one waiting client, since any request's change wakes them all.
	watchPause = 10 * time.Millisecond
)

// watch calls read now and after each change, until it returns true, ctx ends, or the time is up.
func (b *Broker) watch(ctx context.Context, t *slots, within time.Duration, read func(*ledger.ReadTx) bool) error {
	timeout := time.NewTimer(min(within, maxLongPoll))
	defer timeout.Stop()
	for {
		changed, looked, done := b.ledger.Changed(), time.Now(), false
		err := t.read(b.ledger, func(tx *ledger.ReadTx) error { done = read(tx); return nil })
		if done || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-timeout.C:
			return nil
		case <-ctx.Done():
			return nil
		}
		time.Sleep(watchPause - time.Since(looked))
	}
}

// await returns a request once until is true of it, or as it stands when the time is up.
// A caller in another run than the request's may learn how that ended, but not what it returned.
func (b *Broker) await(ctx context.Context, t *slots, id, run string, within time.Duration, until func(*request.Request) bool) (r *request.Request, err error) {
	err = b.watch(ctx, t, within, func(tx *ledger.ReadTx) bool {
		r = asSeen(tx, tx.Request(id))
		return r == nil || until(r)
	})
	switch {
	case err != nil:
		return nil, err
	case r == nil:
		return nil, notFound(id)
	case r.Run != run:
		r.Body = nil
	case r.BulkyResult != "":
		if err := t.takeLargeReply(); err != nil {
			return nil, err
		}
		err = b.ledger.Read(func(tx *ledger.ReadTx) error { tx.LoadResult(r); return nil })
	}
	return r, err
}

// asSeen returns a request as it is to be shown. One that is void is denied, though its own record may be yet to come.
func asSeen(tx *ledger.ReadTx, r *request.Request) *request.Request {
	if r == nil {
		return nil
	}
	if reason := tx.Void(r); reason != "" {
		r.Status, r.Reason = request.Denied, reason
	}
	return r
}

func notFound(id string) error {
	return wire.Errorf(reasons.NotFound, "you have no request %.20q; 'list' shows those that you have", id)
}
