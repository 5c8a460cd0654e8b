package plugin

import (
	"crypto/sha256"
	"sync"
	"sync/atomic"
	"time"
)

// slotKey says whom a process serves: a workspace or, without one or with the network, a single subject.
type slotKey struct{ plugin, workspace, subject string }

// slot is the process for one slotKey. Its fields are guarded by lock, a channel so that waiting can be canceled.
type slot struct {
	lock         chan struct{}
	process      *process
	request      string // that approved what it runs
	launch       launch
	folder       folder
	metadataHash [sha256.Size]byte // when the process started
	subjects     sync.Map          // that have used it; a switch for any of them stops it
	used         time.Time
	failures     atomic.Int32 // in a row; anyone may read it
	retry        time.Time
}

func (s *slot) end() {
	if s.process != nil {
		s.process.end()
		s.process = nil
	}
}

// close is end for a process that has done nothing wrong.
func (s *slot) close() {
	if s.process != nil {
		s.process.close()
		s.process = nil
	}
}

// fail ends the process. The first restart is at once, and each one after that waits twice as long.
func (s *slot) fail() {
	s.end()
	failures := s.failures.Add(1)
	if failures > 1 {
		s.retry = time.Now().Add(min(time.Second<<min(failures-1, 10), maxBackOff))
	}
}

// release gives up the kernel's watch on the plugin's folder, unless another process has taken the place of p.
func (s *slot) release(p *process) {
	s.lock <- struct{}{}
	defer func() { <-s.lock }()
	if s.process == nil || s.process == p {
		s.folder.close()
	}
}
