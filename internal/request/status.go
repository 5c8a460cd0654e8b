package request

import (
	"countersign/pkg/audit"
)

// Status is where a request stands.
type Status string

// The statuses. Agents see Approved as running.
const (
	New      Status = ""
	Pending  Status = "pending"
	Approved Status = "approved" // by enough people, and not yet claimed
	Running  Status = "running"
	Denied   Status = "denied"
	Done     Status = "done"
	Failed   Status = "failed"
	Unknown  Status = "unknown"
)

// Transitions lists every move that a request can make, under the type of record that it takes.
var Transitions = map[audit.Type]map[Status][]Status{
	audit.Deny:     {New: {Denied, Failed}, Pending: {Denied}, Approved: {Denied}},
	audit.Hold:     {New: {Pending}},
	audit.Code:     {Pending: {Pending}},
	audit.Notice:   {Pending: {Pending}},
	audit.Approve:  {Pending: {Pending, Approved}},
	audit.Claim:    {New: {Running}, Approved: {Running}},
	audit.Outcome:  {Running: {Done, Failed, Unknown}, Unknown: {Done, Failed}},
	audit.Resend:   {Unknown: {Running}},
	audit.ReadBack: {Done: {Done}},
}

// Waiting reports whether a request is neither claimed nor ended.
func (s Status) Waiting() bool { return s == Pending || s == Approved }

// Open reports whether a request has no final outcome yet.
func (s Status) Open() bool { return s.Waiting() || s == Running || s == Unknown }

// Refused reports whether a request ended with no effect.
func (s Status) Refused() bool { return s == Denied || s == Failed }
