package health

import (
	"sync"
	"time"
)

// slowest is longer than the time limit of a checkpoint's POST, so only a folder or a ledger that hangs exceeds it.
const slowest = time.Minute

// Shipping follows the tries to ship a checkpoint to one destination.
type Shipping struct {
	To string // its key in [checkpoints]

	mu       sync.Mutex
	began    time.Time // of the try in progress
	failures int       // in a row
	failure  error
}

// Begin notes that a try has begun.
func (s *Shipping) Begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.began = time.Now()
}

// End notes how it ended.
func (s *Shipping) End(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.began, s.failure = time.Time{}, err
	s.failures++
	if err == nil {
		s.failures = 0
	}
}

// Look reports a destination that keeps failing, or hangs.
func (s *Shipping) Look() []Finding {
	const advice = "until that is mended, an edit of the newest records would go unnoticed, so check [checkpoints] and what it names"
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.began.IsZero() && time.Since(s.began) > slowest:
		return []Finding{problem("checkpoints are not being shipped to the %s, which has hung for %s; %s", s.To, time.Since(s.began).Round(time.Second), advice)}
	case s.failures >= inARow:
		return []Finding{problem("checkpoints are not being shipped to the %s (%v); %s", s.To, s.failure, advice)}
	}
	return nil
}
