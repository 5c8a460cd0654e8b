// Package approval is what all ways of asking a person have in common: who counts as one, how
// a vote is cast, and when there are enough. Each way is a [Method], in a package below this one.
package approval

import (
	"context"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/pkg/policy"
)

// Method is one way for a person to approve. It keeps its own state in the ledger, and reaches people at
// addresses of its own, such as phone numbers. Its calls come concurrently, and from every broker of a fleet.
type Method interface {
	// Offer puts a request before an approver now, ahead of any that wait for their turn.
	Offer(ctx context.Context, pol *policy.Policy, o Offer) error
	// Verify checks a proof. If that approves this very request, it calls [Cast] in the transaction that spends the proof.
	// The caller has established that the peer may act as the approver, and that the approver is one of the request's.
	Verify(ctx context.Context, pol *policy.Policy, p Proof) error
	// Withdraw takes back the offer that is out at an address, if it can no longer approve anything.
	Withdraw(ctx context.Context, pol *policy.Policy, version int64, address string) error

	// Due returns the addresses that need Withdraw or OfferNext. It reads little, however many requests are pending.
	Due(tx *ledger.ReadTx, pol *policy.Policy, version int64) (addresses []string)
	// OfferNext makes an offer for the oldest request that waits for its turn at an address, if that is free.
	OfferNext(ctx context.Context, pol *policy.Policy, version int64, address string) error

	// Standing says where each of a request's approvers stands.
	Standing(tx *ledger.ReadTx, pol *policy.Policy, r *request.Request) []operator.Approver
	// Unreachable names each set of approvers of which too few can be made an offer now.
	Unreachable(tx *ledger.ReadTx, pol *policy.Policy) (problems []string)
	// ShowsTerms reports whether an offer tells the person what they approve, as a reusable approval needs.
	ShowsTerms() bool
}

// Offer asks an approver about a request. Its terms are fixed before the person is asked.
type Offer struct {
	Request  string
	Approver *policy.Approver
	Channel  string // one of the method's; the approver's own, if empty
	Terms    request.Terms
	By       *request.Peer // who asked for it; nil if it was the request's turn
}

// Proof is an approver's answer to an offer, such as the digits of a code.
type Proof struct {
	Request  string
	Approver *policy.Approver
	Text     string
}

// What can become of an offer, as Request.Offers holds it by address. With no entry, it is Queued.
const (
	Queued        = "queued"
	Sent          = "sent"
	Lapsed        = "lapsed"
	Blocked       = "blocked" // making it failed, and will be tried again
	Undeliverable = "undeliverable"
	Approved      = "approved"
)
