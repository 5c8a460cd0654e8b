package plugin

import (
	"time"

	"countersign/internal/monitor/ledger"
)

// watch stops a process under a switch, or when its plugin is disabled. Between
// calls it also closes one that is idle or replaced, or was started under another policy.
func (h *Host) watch(s *slot, p *process, pin *Pin) {
	tick := time.NewTicker(watchInterval)
	defer tick.Stop()
	defer s.release(p)
	var seq, first, version int64
	var replaced bool
	for {
		mustStop, switches := false, h.ledger.Latched()
		err := h.ledger.Read(func(tx *ledger.ReadTx) error {
			version = tx.Policy
			if first == 0 {
				first = version
			}
			switches = append(switches, tx.Switches()...)
			if seq != tx.Seq {
				seq = tx.Seq
				now := h.knownIn(tx, pin.Name)
				mustStop = now == nil || now.Disabled != ""
				replaced = !mustStop && now.Request != pin.Request
			}
			return nil
		})
		for subject := range s.subjects.Range {
			mustStop = mustStop || ledger.Stops(switches, subject.(string))
		}
		if mustStop || err != nil {
			p.stop()
			return
		}
		select {
		case s.lock <- struct{}{}:
			if s.process == p && (replaced || version != first || time.Since(s.used) > idleTimeout) {
				p.worker.Kill() // It has a moment to save, in which a switch still stops it.
			}
			<-s.lock
		default:
		}
		select {
		case <-p.gone:
			time.AfterFunc(saveWithin, p.stop) // Its worker may still be reading its last answer.
			return
		case <-tick.C:
		}
	}
}
