package ledger

import (
	"context"
	"fmt"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/pkg/audit"
)

// voiding says that the requests which were waiting at some moment are void. It is one small
// write however many they are. From then on none of them can be approved or claimed, and
// they are denied, each with its record, a step at a time.
type voiding struct {
	Subject string         `json:"subject"`       // or Everyone
	Run     string         `json:"run,omitempty"` // if set, only this run's, whose personal data is erased too
	Reason  reasons.Reason `json:"reason"`
	Through int64          `json:"through"` // the last record at that moment
	After   int64          `json:"after"`   // the last pending request that has been dealt with
}

var voidings = Collection[voiding]("voiding")

const (
	voidStep   = 16  // requests denied in one transaction
	valuesStep = 128 // values erased in one
)

func (v *voiding) id() string { return fmt.Sprintf("%020d %s %s", v.Through, v.Subject, v.Run) }

func (v *voiding) covers(subject, run string, seq int64) bool {
	return seq <= v.Through && (v.Subject == Everyone || v.Subject == subject) && (v.Run == "" || v.Run == run)
}

func (tx *ReadTx) voidings() []*voiding {
	if tx.voids == nil {
		tx.voids = voidings.All(tx)
	}
	return tx.voids
}

// Void returns why a request that seems to be waiting is void, or "" if it is not.
func (tx *ReadTx) Void(r *request.Request) (reason reasons.Reason) {
	if !r.Waiting() {
		return ""
	}
	return tx.voidReason(r.Subject, r.Run, r.Records[0])
}

func (tx *ReadTx) voidReason(subject, run string, seq int64) reasons.Reason {
	for _, v := range tx.voidings() {
		// guard "ledger: what is void is not approved or claimed"
		if v.covers(subject, run, seq) {
			return v.Reason
		}
	}
	return ""
}

// void ends a subject's unclaimed requests and reusable approvals.
func (tx *Tx) void(subject string, reason reasons.Reason) {
	tx.startVoiding(&voiding{Subject: subject, Reason: reason})
	tx.revokeAll(subject, reason)
}

func (tx *Tx) revokeAll(subject string, reason reasons.Reason) {
	for _, s := range Reusables.All(tx) {
		if subject == Everyone || subject == s.Subject {
			tx.Revoke(s, audit.Record{Reason: string(reason)})
		}
	}
}

func (tx *Tx) startVoiding(v *voiding) {
	v.Through = tx.Seq
	finished := tx.voidSome(v)
	if !finished {
		tx.keepVoiding(v)
	}
}

func (tx *Tx) keepVoiding(v *voiding) {
	voidings.Put(tx, v.id(), v)
	tx.voids = nil
}

// Voiding reports whether there are void requests for FinishVoiding to deny.
func (tx *ReadTx) Voiding() bool { return len(tx.voidings()) > 0 }

// FinishVoiding denies the void requests that are left.
func (l *Ledger) FinishVoiding(ctx context.Context) error {
	return l.InSteps(ctx, func(tx *Tx) (more bool) {
		if !tx.Voiding() {
			return false
		}
		v := *tx.voidings()[0]
		finished := tx.voidSome(&v)
		if finished {
			voidings.Delete(tx, v.id())
		} else {
			voidings.Put(tx, v.id(), &v)
		}
		tx.voids = nil
		return true
	})
}

// voidSome takes one step, and reports whether that was the last.
func (tx *Tx) voidSome(v *voiding) (finished bool) {
	filter := Filter{Run: v.Run, Status: request.Approved, Through: v.Through, Limit: voidStep, Whole: true}
	if v.Subject != Everyone {
		filter.Subject = &v.Subject
	}
	approved := tx.Open(filter)
	filter.Status, filter.After = request.Pending, v.After
	pending := tx.Open(filter)
	for _, r := range append(approved.Requests, pending.Requests...) {
		reason := tx.Void(r) // An earlier voiding may have come first.
		if reason == "" {
			reason = v.Reason
		}
		tx.Deny(r, reason)
	}
	v.After = pending.Last
	finished = len(approved.Requests) < voidStep && !pending.More
	if v.Run == "" {
		return finished
	}
	moreValues := tx.eraseValuesOf(v.Run)
	return finished && !moreValues
}
