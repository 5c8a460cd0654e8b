// Package schedule makes recurring requests. A schedule grants nothing: a person approves that the
// broker will submit the request, and the policy then decides each firing like any other.
package schedule

import (
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// schedule is the stored form.
type schedule struct {
	ID       string        `json:"id"`       // of the request that created it
	Revision string        `json:"revision"` // the request that last changed it
	Name     string        `json:"name"`
	Owner    policy.Caller `json:"owner"`  // never with a run
	Broker   string        `json:"broker"` // the one that took it, on whose host its files are
	Call     action.Call   `json:"call"`
	Every    time.Duration `json:"every"`
	Lasts    time.Duration `json:"lasts"`
	Next     time.Time     `json:"next"`
	Expires  time.Time     `json:"expires"`
	Fired    int           `json:"fired"`
	Last     string        `json:"last,omitempty"` // the latest firing's request
}

// stored holds the schedules that have not ended, by ID.
var stored = ledger.Collection[schedule]("schedule")

// View is a schedule as its owner and administrators see it.
type View struct {
	ID      string      `json:"id"`
	Name    string      `json:"name"`
	Subject string      `json:"subject"`
	Purpose string      `json:"purpose"`
	Call    action.Call `json:"call"`
	Every   string      `json:"every"`
	Next    time.Time   `json:"next"`
	Expires time.Time   `json:"expires"`
	Fired   int         `json:"fired"`
	Last    string      `json:"last,omitempty"`
}

func (s *schedule) view() View {
	return View{s.ID, s.Name, s.Owner.Subject, s.Owner.Purpose, s.Call, display.FormatSpan(s.Every), s.Next, s.Expires, s.Fired, s.Last}
}

func (s *schedule) expired(tx *ledger.ReadTx) bool { return !tx.Now.Before(s.Expires) }

// unexpired returns the schedules that are still in force and that keep accepts.
func unexpired(tx *ledger.ReadTx, keep func(*schedule) bool) (found []*schedule) {
	for _, s := range stored.All(tx) {
		if !s.expired(tx) && keep(s) {
			found = append(found, s)
		}
	}
	return found
}

func views(schedules []*schedule) []View {
	all := []View{}
	for _, s := range schedules {
		all = append(all, s.view())
	}
	return all
}

// All returns every subject's schedules.
func All(tx *ledger.ReadTx) []View { return views(unexpired(tx, func(*schedule) bool { return true })) }

// Cancel ends a schedule for an administrator, and logs that.
func Cancel(tx *ledger.Tx, id, by string, peer request.Peer) (View, error) {
	s := stored.Get(tx, id)
	if s == nil {
		return View{}, wire.Errorf(reasons.NotFound, "there is no schedule %.20q; 'schedule list' shows their ids", id)
	}
	s.end(tx, peer.Stamp(audit.Record{Reason: "schedule_canceled", By: by}))
	return s.view(), nil
}

func (s *schedule) end(tx *ledger.Tx, record audit.Record) {
	withdraw(tx, s.Last)
	stored.Delete(tx, s.ID)
	record.Type, record.Request, record.Subject, record.Purpose = audit.Revoke, s.ID, s.Owner.Subject, s.Owner.Purpose
	tx.Append(record)
}

// withdraw cancels a firing that still waits, since its schedule no longer asks for it.
func withdraw(tx *ledger.Tx, id string) {
	if r := tx.Request(id); r != nil && r.Waiting() {
		if r.Body != nil {
			r.Body.Message = "its schedule ended or changed, and nothing ran"
		}
		tx.Deny(r, reasons.Canceled)
	}
}
