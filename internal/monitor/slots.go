package monitor

import (
	"slices"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
)

// The concurrency limits of one account on one socket. All unknown accounts count as one.
const (
	maxConnections = 256
	maxStrangers   = 32
	maxReads       = 2        // of the ledger
	maxLarge       = 2        // messages, and as many replies
	smallMessage   = 64 << 10 // bytes; a longer one is large
)

// usage holds one account's slots. Each channel is a semaphore.
type usage struct{ open, reads, largeMessages, largeReplies chan struct{} }

func newUsage(connections int) *usage {
	return &usage{
		open: make(chan struct{}, connections), reads: make(chan struct{}, maxReads),
		largeMessages: make(chan struct{}, maxLarge), largeReplies: make(chan struct{}, maxLarge),
	}
}

// slots is what one message holds of its account's usage. The broker's own calls have a nil one, which never waits.
type slots struct {
	*usage
	held []chan struct{}
}

// during calls read while it holds one of the account's slots for reading the ledger.
func (t *slots) during(read func() error) error {
	if t != nil {
		t.reads <- struct{}{}
		defer func() { <-t.reads }()
	}
	return read()
}

func (t *slots) read(l *ledger.Ledger, read func(*ledger.ReadTx) error) error {
	return t.during(func() error { return l.Read(read) })
}

// takeLargeReply takes a slot for a large reply. Those are apart from the slots for
// large messages, which are held for as long as the effect takes.
func (t *slots) takeLargeReply() error {
	if t == nil {
		return nil
	}
	return t.take(t.largeReplies)
}

// take takes one of the account's slots, until release.
func (t *slots) take(slot chan struct{}) error {
	if t.holds(slot) {
		return nil
	}
	select {
	case slot <- struct{}{}:
		t.held = append(t.held, slot)
		return nil
	case <-time.After(messageWithin):
		return wire.Errorf(reasons.Busy, "this account has too many large messages in hand, so nothing was done; try again")
	}
}

func (t *slots) holds(slot chan struct{}) bool { return slices.Contains(t.held, slot) }

func (t *slots) release() {
	for _, slot := range t.held {
		<-slot
	}
	t.held = nil
}
