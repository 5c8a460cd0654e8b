package reasons

import (
	"testing"

	"countersign/pkg/policy"
)

func TestEveryReasonOfThePolicysIsInTheTable(t *testing.T) {
	for _, code := range []Reason{
		policy.Allowed, policy.NeedsApproval, policy.NoGrant, policy.GrantExpired, policy.OverMaxAmount, policy.OverLimit,
		policy.OverBudget, policy.OverCount, policy.DestinationDenied, policy.NotReleased, policy.Untrusted, policy.NoApprover,
	} {
		if !code.Known() {
			t.Errorf("%s is missing", code)
		}
	}
	if Reason("made_up").Known() {
		t.Error("a made-up reason is known")
	}
}
