package approval

import (
	"context"
	"slices"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// absences holds, by approver, until when they are away. Being away changes who is asked, and never who may approve, so it is no part of the policy.
var absences = ledger.Collection[operator.Away]("away")

// Absence returns whether an approver is away now.
func Absence(tx *ledger.ReadTx, name string) operator.Away {
	away := absences.Get(tx, name)
	if away == nil || !away.Until.IsZero() && !tx.Now.Before(away.Until) {
		return operator.Away{Approver: name}
	}
	return *away
}

// OnDuty reports whether an approver may be disturbed now.
func OnDuty(tx *ledger.ReadTx, a *policy.Approver) bool { return offDuty(tx, a) == nil }

func offDuty(tx *ledger.ReadTx, a *policy.Approver) *Obstacle {
	if Absence(tx, a.Name).Away {
		return &Obstacle{Why: "they are away"}
	}
	if !a.Hours.Include(tx.Now) {
		return &Obstacle{Why: "it is outside their hours", Expected: true}
	}
	return nil
}

// SetAway marks an approver as away for a time, or with 0 until further notice, and passes on the requests that they were asked about.
func SetAway(ctx context.Context, l *ledger.Ledger, name string, span time.Duration, peer request.Peer) (operator.Away, error) {
	away := operator.Away{Approver: name, Away: true}
	filter := ledger.Filter{Status: request.Pending, Limit: 64}
	var already bool
	err := l.Write(func(tx *ledger.Tx) error {
		if span > 0 {
			away.Until = tx.Now.Add(span)
		}
		already = Absence(tx.ReadTx, name).Away
		absences.Put(tx, name, &away)
		tx.Append(peer.Stamp(audit.Record{Type: audit.Away, By: name, Reason: "away", Expires: away.Until}))
		filter.Through = tx.Seq
		return nil
	})
	if err != nil || already {
		return away, err
	}
	return away, l.InSteps(ctx, func(tx *ledger.Tx) (more bool) {
		page := tx.Open(filter)
		for _, r := range page.Requests {
			if slices.Contains(r.Approvers, name) && !slices.Contains(r.Unasked, name) {
				AskAnother(tx, r)
			}
		}
		filter.After = page.Last
		return page.More
	})
}

// SetBack ends an approver's absence.
func SetBack(l *ledger.Ledger, name string, peer request.Peer) (operator.Away, error) {
	return operator.Away{Approver: name}, l.Write(func(tx *ledger.Tx) error {
		if Absence(tx.ReadTx, name).Away {
			tx.Append(peer.Stamp(audit.Record{Type: audit.Away, By: name, Reason: "back"}))
		}
		absences.Delete(tx, name)
		return nil
	})
}
