// Package slack is approval by a button in Slack, with no second factor. A click carries no signature, so
// it rests on the word of Slack and of the worker that listens there.
package slack

import (
	"context"
	"maps"
	"slices"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/worker/notice"
	"countersign/pkg/policy"
)

// Method knows approvers by their user id in one workspace.
type Method struct {
	Ledger *ledger.Ledger
	Team   string // "" if Slack is not set up
}

// Approver returns the approver of a request who clicked, or nil. Of one person's several names, it prefers one that may approve.
func (m Method) Approver(pol *policy.Policy, r *request.Request, c notice.Click) (found *policy.Approver) {
	// guard "slack: a click is from the configured workspace"
	if m.Team == "" || c.Team != m.Team || c.User == "" {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(pol.Approvers)) {
		a := pol.Approvers[name]
		// guard "slack: a click is by one of the request's approvers"
		if a.Slack != c.User || r != nil && !slices.Contains(r.Approvers, name) {
			continue
		}
		if found == nil || r != nil && approval.Allows(r, a, policy.Slack) {
			found = a
		}
	}
	return found
}

// Obstacle implements approval.Method.
func (Method) Obstacle(*ledger.ReadTx, *policy.Policy, *policy.Approver) *approval.Obstacle {
	return nil
}

// Verify implements approval.Method.
func (m Method) Verify(_ context.Context, _ *policy.Policy, p approval.Proof) error {
	return approval.CastOnce(m.Ledger, policy.Slack, p)
}
