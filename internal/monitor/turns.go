package monitor

import (
	"slices"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
)

// What one account may have in hand at once on one socket. Unknown accounts have one share between them.
const (
	maxConnections = 256
	maxStrangers   = 32
	maxReads       = 2        // of the ledger
	maxLarge       = 2        // messages, and as many replies
	smallMessage   = 64 << 10 // bytes; a longer one is large
)

// usage counts what a share has in hand, as buffered channels.
type usage struct{ open, reads, largeMessages, largeReplies chan struct{} }

func newUsage(connections int) *usage {
	return &usage{
		open: make(chan struct{}, connections), reads: make(chan struct{}, maxReads),
		largeMessages: make(chan struct{}, maxLarge), largeReplies: make(chan struct{}, maxLarge),
	}
}

// turns is one message's use of its account's share. A nil one is the broker's own, and waits for nothing.
type turns struct {
	*usage
	held []chan struct{}
}

// during calls read in one of the account's turns at the ledger.
func (t *turns) during(read func() error) error {
	if t != nil {
		t.reads <- struct{}{}
		defer func() { <-t.reads }()
	}
	return read()
}

func (t *turns) read(l *ledger.Ledger, read func(*ledger.ReadTx) error) error {
	return t.during(func() error { return l.Read(read) })
}

// takeLargeReply takes a turn at a large reply. Those are apart from the turns at
// large messages, which are held for as long as the effect takes.
func (t *turns) takeLargeReply() error {
	if t == nil {
		return nil
	}
	return t.take(t.largeReplies)
}

// take takes one of the account's turns, until release.
func (t *turns) take(turn chan struct{}) error {
	if t.holds(turn) {
		return nil
	}
	select {
	case turn <- struct{}{}:
		t.held = append(t.held, turn)
		return nil
	case <-time.After(messageWithin):
		return wire.Errorf(reasons.Busy, "this account has too many large messages in hand, so nothing was done; try again")
	}
}

func (t *turns) holds(turn chan struct{}) bool { return slices.Contains(t.held, turn) }

func (t *turns) release() {
	for _, turn := range t.held {
		<-turn
	}
	t.held = nil
}
