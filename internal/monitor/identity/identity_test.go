package identity

import (
	"errors"
	"testing"

	"countersign/pkg/policy"
)

func TestSharedAccountIsKnownOnAHostThatLacksIt(t *testing.T) {
	p, err := policy.Parse("", `version = 1
[subject.coder]
account = "dev"
purpose = "work"
[approver.same]
account = "dev"
phone = "+15555550100"
[approver.apart]
account = "operator"
phone = "+15555550101"
`, policy.Elsewhere(func(string) (uint32, error) { return 0, errors.New("no such account") }))
	if err != nil {
		t.Fatal(err)
	}
	if !SharesWithAgent(p, p.Approvers["same"]) || SharesWithAgent(p, p.Approvers["apart"]) {
		t.Fatal("whether the describing text is essential depends on which host sends the code")
	}
}
