package monitor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request/operator"
	"countersign/internal/text/display"
)

const (
	// ledgerWithin is how long health waits for the ledger.
	ledgerWithin = 4 * time.Second
	// Below fullDisk bytes of free space a write may fail, and below lowDisk health warns.
	fullDisk, lowDisk = 1 << 20, 64 << 20
)

func (b *Broker) health(context.Context, *message) (any, error) { return b.Health(), nil }

// Health says whether the broker can do its work, and what stands in the way. It answers even if the ledger does not.
func (b *Broker) Health() operator.Health {
	h := b.checkups.latest(b.checkLedger)
	h.Broker, h.Simulated = b.ledger.Broker, b.config.Simulated
	h.Switches = slices.Concat([]operator.Switch{}, h.Switches, b.ledger.Latched())
	h.Problems, h.Warnings = slices.Concat([]string{}, h.Problems), slices.Clone(h.Warnings)
	b.noteObserved(&h)
	if b.Conditions != nil {
		problems, warnings := b.Conditions()
		h.Problems, h.Warnings = append(h.Problems, problems...), append(h.Warnings, warnings...)
	}
	if h.Problems == nil {
		h.Problems = []string{}
	}
	h.OK = len(h.Problems) == 0
	return h
}

func (b *Broker) noteObserved(h *operator.Health) {
	subjects := b.Policy().Subjects
	h.Observed = map[string]time.Time{}
	for _, name := range slices.Sorted(maps.Keys(subjects)) {
		if s := subjects[name]; s.IsObserved(b.ledger.Now()) {
			h.Observed[name] = s.ObserveUntil
			h.Warnings = append(h.Warnings, fmt.Sprintf("subject %s is only observed until %s UTC: its hook, proxy and tool calls go ahead where a grant would stop them",
				name, s.ObserveUntil.UTC().Format("2006-01-02 15:04")))
		}
	}
}

// checkups runs one check of the ledger at a time, so that callers do not pile up behind one that hangs.
type checkups struct {
	mu      sync.Mutex
	current *checkup
}

type checkup struct {
	done   chan struct{}
	result operator.Health
}

func (c *checkups) latest(check func() operator.Health) operator.Health {
	c.mu.Lock()
	if c.current == nil {
		c.current = &checkup{done: make(chan struct{})}
		go c.run(c.current, check)
	}
	current := c.current
	c.mu.Unlock()
	select {
	case <-current.done:
		return current.result
	case <-time.After(ledgerWithin):
		return operator.Health{Problems: []string{fmt.Sprintf(
			"the ledger has not answered in %s, so nothing can be decided; check the database or the disk, and whether another process holds its write lock", ledgerWithin)}}
	}
}

func (c *checkups) run(current *checkup, check func() operator.Health) {
	if err := recoverPanic(func() error { current.result = check(); return nil }); err != nil {
		current.result.Problems = []string{"the broker met a bug as it checked the ledger; read its log"}
	}
	c.mu.Lock()
	c.current = nil
	c.mu.Unlock()
	close(current.done)
}

func (b *Broker) checkLedger() (h operator.Health) {
	problem := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !slices.Contains(h.Problems, text) {
			h.Problems = append(h.Problems, text)
		}
	}
	lastWrite := b.ledger.Fault()
	unloaded := b.Refresh()
	pol := b.active.Load()
	unwritable := b.ledger.Write(func(*ledger.Tx) error { return nil })
	unreadable := b.ledger.Read(func(tx *ledger.ReadTx) error {
		h.Policy, h.Records, h.Switches = tx.Policy, tx.Seq, tx.Switches()
		for _, share := range tx.Shares() {
			h.Pending += int(share.Pending)
			h.Running += int(share.Approved + share.Running)
			h.Unknown += int(share.Unknown)
			b.checkShare(&h, pol, share)
		}
		if tx.Frozen() {
			problem("budgets count as spent since a restore; run 'countersign-broker reconcile'")
		}
		if tx.Ahead() > time.Minute {
			problem("the clock is %s behind the ledger's, which runs on by itself; set the clock", tx.Ahead().Round(time.Second))
		}
		problems, warnings := b.team.Trouble(tx, pol.Policy)
		h.Problems = append(h.Problems, problems...)
		h.Warnings = slices.Concat(h.Warnings, warnings, b.notices.Warnings())
		return nil
	})
	for _, err := range []error{unreadable, unloaded, unwritable, lastWrite} {
		if err != nil {
			problem("%v", err)
		}
	}

	if err := b.eraseFault.Load(); err != nil && *err != nil {
		problem("data that is past the retention is not erased (%s); make room on the ledger's disk, or read the broker's log", display.Cut(display.Line((*err).Error()), 200))
	}
	if err := b.ledger.PublishFault(); err != nil {
		problem("shared.db or broker.pub is out of date (%v), so others may see the wrong switches; check public_dir", err)
	}
	if damaged := b.ledger.Damaged(); damaged != nil {
		problem("%s damaged, the first beginning at record %d; the others are served, so restore a backup when you can", display.Count(len(damaged), "stored request"), damaged[0])
	}
	switch free, known := b.ledger.FreeSpace(); {
	case known && free < fullDisk:
		problem("the disk of state_dir is full; make room")
	case known && free < lowDisk:
		h.Warnings = append(h.Warnings, fmt.Sprintf("the disk of state_dir has only %d MiB left", free>>20))
	}
	return h
}

// checkShare reports a subject that has used up an allowance. That is only a warning, since the others are served.
func (b *Broker) checkShare(h *operator.Health, pol *active, share ledger.Share) {
	s := pol.Subjects[share.Subject]
	if s == nil {
		return
	}
	if share.Unknown >= s.MaxUnknown {
		h.Warnings = append(h.Warnings, fmt.Sprintf(
			"subject %s has reached max_unknown, so it can only read; look at its unknown outcomes, then run 'countersign-approve settle'", s.Name))
	}
	if b.overBytes(s, share) {
		h.Warnings = append(h.Warnings, fmt.Sprintf(
			"subject %s is refused for now, having stored as much as max_stored, bytes_per_day or the free disk allows", s.Name))
	}
}
