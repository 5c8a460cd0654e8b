package request

import (
	"os"

	"countersign/pkg/audit"
)

// Peer is who sent a message, as the broker itself has established that. No word of a message names it.
// Package identity says what a policy makes of one.
type Peer struct {
	UID uint32 `json:"uid"` // from the kernel's credentials for the connection

	// Of a caller that came through the gateway, whose UID is no account's.
	Holder   string `json:"holder,omitempty"`   // as in policy.Remote
	Identity string `json:"identity,omitempty"` // what the broker verified
}

// Self is the peer for what a process does in its own name.
func Self() Peer { return Peer{UID: uint32(os.Geteuid())} }

// Stamp notes in a record that this peer caused it. A nil peer is nobody, as when the broker acts by itself.
func (p *Peer) Stamp(record audit.Record) audit.Record {
	switch {
	case p == nil:
	case p.Holder != "":
		record.Identity = p.Identity
	default:
		record.UID = new(p.UID)
	}
	return record
}
