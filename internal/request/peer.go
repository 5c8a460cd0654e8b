package request

import (
	"os"

	"countersign/pkg/audit"
)

// Peer is who sent a message, as the broker itself has established that. No word of a message names it.
// Package identity says what a policy makes of one.
type Peer struct {
	UID uint32 `json:"uid"` // from the kernel's credentials for the connection
}

// Self is the peer for what a process does in its own name.
func Self() Peer { return Peer{UID: uint32(os.Geteuid())} }

// Stamp notes in a record that this peer caused it. A nil peer is nobody, as when the broker acts by itself.
func (p *Peer) Stamp(record audit.Record) audit.Record {
	if p != nil {
		record.UID = new(p.UID)
	}
	return record
}
