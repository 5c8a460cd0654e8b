package monitor

import (
	"time"

	"countersign/internal/request/reasons"
	"countersign/pkg/client"
)

// refusal is a recorded denial that is answered again, and not recorded again, for a minute. Without
// that, a subject that is refused for storing too much would go on storing refusals.
type refusal struct {
	answer client.Answer
	at     time.Time
}

// remember keeps an answer if it could be such a denial.
func (a *allowances) remember(subject string, answer client.Answer) {
	if answer.Reason != string(reasons.RateLimited) && answer.Reason != string(reasons.TooMuchStored) && answer.Reason != string(reasons.Killed) {
		return
	}
	answer.Repeat, answer.Action = true, ""
	a.mu.Lock()
	defer a.mu.Unlock()
	a.refusals[[2]string{subject, answer.Reason}] = refusal{answer, time.Now()}
}

// recentRefusal returns the denial to repeat, if one for this reason has been recorded within a minute, or nil.
func (a *allowances) recentRefusal(subject string, reason reasons.Reason) *client.Answer {
	a.mu.Lock()
	defer a.mu.Unlock()
	r, ok := a.refusals[[2]string{subject, string(reason)}]
	if !ok || time.Since(r.at) >= time.Minute {
		return nil
	}
	return &r.answer
}
