// Package terminal is approval from the approver's own OS account, with no second factor.
package terminal

import (
	"context"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/identity"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/policy"
)

// Method takes the kernel's word on the peer's account as the whole proof.
type Method struct{ Ledger *ledger.Ledger }

// Obstacle implements approval.Method.
func (Method) Obstacle(_ *ledger.ReadTx, pol *policy.Policy, a *policy.Approver) *approval.Obstacle {
	if identity.SharesWithAgent(pol, a) {
		return &approval.Obstacle{Why: "an agent shares their account"}
	}
	return nil
}

// Verify implements approval.Method.
func (m Method) Verify(_ context.Context, pol *policy.Policy, p approval.Proof) error {
	// No such policy is admitted. This also covers a name that an agent has on another host of the fleet.
	if identity.SharesWithAgent(pol, p.Approver) {
		return wire.Refusef(reasons.MethodNotAllowed, "an agent shares this account, so the account alone cannot approve; use another method")
	}
	return approval.CastOnce(m.Ledger, policy.Terminal, p)
}
