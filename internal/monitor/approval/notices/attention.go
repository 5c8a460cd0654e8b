package notices

import (
	"fmt"
	"slices"
	"time"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/notice"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// lately holds when an approver was told, through one service, of a subject's requests within the last hour.
// Each subject has its own count, so that one cannot use up the attention that is another's.
var lately = ledger.Collection[[]time.Time]("noticed")

// countOrDelay counts a notice against its approver's texts_per_hour, and reports whether it may go now.
// One that may not is queued for when it may, and meanwhile its request is passed on.
func countOrDelay(tx *ledger.Tx, pol *policy.Policy, n *notice.Notice, e entry) (now bool) {
	if e.Ref != "" || e.Tries > 0 {
		return true
	}
	key := fmt.Sprint(e.Approver, " ", n.Service, " ", n.Subject)
	var times []time.Time
	if stored := lately.Get(tx, key); stored != nil {
		times = slices.DeleteFunc(*stored, func(at time.Time) bool { return tx.Now.Sub(at) >= time.Hour })
	}
	over := int64(len(times)) - pol.Approvers[e.Approver].TextsPerHour
	// guard "notices: one subject cannot flood an approver"
	if over >= 0 {
		delay(tx, n.Service, e, times[over].Add(time.Hour))
		return false
	}
	lately.Put(tx, key, new(append(times, tx.Now)))
	return true
}

func delay(tx *ledger.Tx, service policy.Service, e entry, until time.Time) {
	if !e.Delayed {
		r := tx.Find(e.Request)
		approval.AskAnother(tx, r)
		tx.Move(r, request.Pending, audit.Record{Type: audit.Notice, Reason: string(reasons.TooManyTexts), By: e.Approver, Detail: map[string]string{"via": string(service)}})
	}
	e.Delayed = true
	queueOf(service).Push(tx, until.Add(time.Millisecond), e)
}
