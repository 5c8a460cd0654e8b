// Package approval is what all ways of asking a person have in common: who is asked and when, who counts
// as one person, how a vote is cast, and when there are enough. Each [Method] is a package below this one.
package approval

import (
	"context"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/relay"
	"countersign/pkg/policy"
)

// Method is one way for a person to approve. It keeps its own state in the ledger.
// Its calls come concurrently, and from every broker of a fleet.
type Method interface {
	// Verify checks a proof. If that approves these very requests, it calls [Cast] in the transaction that spends the proof.
	// The caller has established that the peer may act as the approver.
	Verify(ctx context.Context, pol *policy.Policy, p Proof) error
	// Obstacle says why an approver cannot approve this way at present, or returns nil.
	Obstacle(tx *ledger.ReadTx, pol *policy.Policy, a *policy.Approver) *Obstacle
}

// Obstacle is why an approver cannot be asked.
type Obstacle struct {
	Why      string // a clause, such as "they have no passkey yet"
	Expected bool   // it is part of normal life, so health only warns of it
}

// Courier puts requests before people, and takes them back: as a code on a phone, or as a notice with a link.
type Courier interface {
	// Ask notes that an approver's turn at a request has come. The caller saves the request.
	Ask(tx *ledger.Tx, r *request.Request, a *policy.Approver)
	// Due returns the addresses that need Withdraw or OfferNext. It reads little, however many requests are pending.
	Due(tx *ledger.ReadTx, pol *policy.Policy, version int64) (addresses []string)
	// Withdraw takes back what is out at an address and can no longer approve anything.
	Withdraw(ctx context.Context, pol *policy.Policy, version int64, address string) error
	// OfferNext offers the oldest request that waits at an address, if that is free.
	OfferNext(ctx context.Context, pol *policy.Policy, version int64, address string) error
}

// Offer asks an approver about a request. Its terms are fixed before the person is asked.
type Offer struct {
	Request  string
	Approver *policy.Approver
	Channel  string // one of the method's; the approver's own, if empty
	Terms    request.Terms
	By       *request.Peer // who asked for it; nil if it was the request's turn
}

// Proof is an approver's answer.
type Proof struct {
	Requests []string // several only for a passkey
	Approver *policy.Approver
	Peer     *request.Peer // who passed it on; nil for a click in Slack
	Text     string        // the digits of a code, or the nonce that a passkey signed

	Terms     request.Terms // that a passkey signed
	Assertion *relay.Proof
}

// What can become of a code, as Request.Offers holds it by phone. With no entry, it is Queued.
const (
	Queued        = "queued"
	Sent          = "sent"
	Lapsed        = "lapsed"
	Blocked       = "blocked" // sending it failed, and will be tried again
	Undeliverable = "undeliverable"
)

// Where an approver may stand with a request, whatever their method.
const (
	Unasked  = "unasked" // they may approve all the same
	Asked    = "asked"
	Approved = "approved"
)
