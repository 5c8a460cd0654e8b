// Package verifier is the contract between the monitor and a provider that sends and checks codes.
package verifier

import (
	"context"
	"errors"
	"time"
)

// What Twilio Verify allows one verification.
const (
	Lifetime = 10 * time.Minute
	Tries    = 5
)

// Verifier proves that someone holds a phone. It has no way to learn or choose
// a code, and no way to approve without one.
//
// An error that wraps none of this package's means that the reply was lost, and
// the provider may have acted. No error may quote a code.
type Verifier interface {
	// Start has a code sent.
	Start(ctx context.Context, c Challenge) (Started, error)
	// Check returns nil only if the provider says that code approves this very verification.
	Check(ctx context.Context, sid string, c Challenge, code string) error
	// Cancel returns nil if the verification is no longer pending, whatever ended it.
	Cancel(ctx context.Context, sid string) error
	// Describe texts the approver what the next code is for. Without a sender it does nothing.
	// An essential text is all that tells the person what they agree to, so for one it returns nil only once that has arrived,
	// unless the code's own message shows the terms.
	Describe(ctx context.Context, phone, text string, essential bool) error
}

// Challenge is whom a code goes to. Amount and Payee are always set; a verifier
// in PSD2 mode shows them beside the code and binds it to them.
type Challenge struct {
	Phone   string `json:"phone"`
	Channel string `json:"channel"` // sms or call
	Amount  string `json:"amount"`
	Payee   string `json:"payee"`
	Spelt   string `json:"spelt,omitempty"` // for Check: Started.Spelt
}

// Started is the provider's reply to Start.
type Started struct {
	SID   string
	Spelt string // the phone as the provider spells it, which may differ from the policy
	Fresh bool   // false if the provider resent an earlier code
}

// Trouble is why the last code and the last describing text failed, each in one line with no phone number, or "".
type Trouble struct{ Code, Text string }

func (t Trouble) String() string {
	if t.Code != "" && t.Text != "" {
		return t.Code + "; and " + t.Text
	}
	return t.Code + t.Text
}

// The definite answers of a Verifier.
var (
	ErrWrongCode     = errors.New("wrong code")
	ErrGone          = errors.New("the code has expired or been used")
	ErrLockedOut     = errors.New("the provider has locked this phone out") // too many checks or sends
	ErrThrottled     = errors.New("the provider is busy")                   // not processed; safe to try later
	ErrUndeliverable = errors.New("the provider will not deliver to this phone")
)
