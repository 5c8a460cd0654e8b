package codes

import (
	"fmt"

	"countersign/internal/monitor/ledger"
	"countersign/internal/worker/verifier"
	"countersign/pkg/policy"
)

// spellings maps the provider's spelling of a phone to the policy's, where the two differ.
var spellings = ledger.Collection[string]("spelling")

var errTwoSpellings = fmt.Errorf("%w: the policy spells this one phone in two ways, so write it the same way for each approver", verifier.ErrUndeliverable)

// claimSpelling records that the provider spells number as spelt. It fails if the policy
// has that phone under another number too, since one phone would then have two votes and two live codes.
func (m *Method) claimSpelling(pol *policy.Policy, number, spelt string) error {
	if spelt == number {
		return nil
	}
	var taken bool
	err := m.Ledger.Write(func(tx *ledger.Tx) error {
		owner := spellings.Get(tx, spelt)
		taken = hasPhone(pol, spelt) || owner != nil && *owner != number && hasPhone(pol, *owner)
		if !taken {
			spellings.Put(tx, spelt, &number)
		}
		return nil
	})
	// guard "approval: two spellings are one phone"
	if err == nil && taken {
		return errTwoSpellings
	}
	return err
}

func hasPhone(pol *policy.Policy, number string) bool {
	for _, a := range pol.Approvers {
		if a.Phone == number {
			return true
		}
	}
	return false
}
