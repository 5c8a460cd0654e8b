package ledger

import (
	"sync"
	"time"
)

// clock is the wall clock, except that it never goes back. When the wall clock
// does, it runs on from where it was, so approvals still expire and budgets
// refill at their real pace.
type clock struct {
	mu     sync.Mutex
	anchor time.Time // a reading of the wall clock or the ledger
	taken  time.Time // when, by the monotonic clock
}

func (c *clock) now(wall, floor time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	wall = wall.Round(0) // Without its monotonic reading.
	if wall.After(floor) {
		floor = wall
	}
	now := c.anchor.Add(time.Since(c.taken))
	// guard "ledger: time never goes back"
	if c.taken.IsZero() || floor.After(now) {
		c.anchor, c.taken, now = floor, time.Now(), floor
	}
	return now.UTC().Truncate(time.Millisecond)
}

// Now returns the ledger's time as of its last transaction, run on by this host's monotonic clock.
func (l *Ledger) Now() time.Time { return l.clock.now(time.Time{}, time.Time{}) }

// Ahead returns how far the ledger's time is ahead of the wall clock.
func (tx *ReadTx) Ahead() time.Duration { return max(tx.Now.Sub(tx.wall), 0) }
