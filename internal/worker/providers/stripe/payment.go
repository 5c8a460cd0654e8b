package stripe

import (
	"slices"
	"strings"

	sdk "github.com/stripe/stripe-go/v76"

	"countersign/internal/request/reasons"
	"countersign/internal/text/lazy"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
)

// The metadata keys that tie a payment to its request.
const (
	ledgerTag  = "countersign_ledger"
	requestTag = "countersign_request"
)

// payment is a refund, PaymentIntent or transfer, reduced to what they share.
type payment struct {
	id      string
	target  string // the charge, customer or account
	method  string // a PaymentIntent's payment method
	group   string // a transfer's group
	amount  action.Money
	status  string
	failure string // Stripe's code for why it failed
	created int64
	tags    map[string]string
}

// The statuses that settle a payment. Any other, known today or not, is still under way.
const (
	succeeded = "succeeded"
	reversed  = "reversed" // a transfer that was taken back in full
)

// failed reports whether the money never arrived. A PaymentIntent returns to
// requires_payment_method when its payment fails.
func (p payment) failed() bool {
	return p.status == "failed" || p.status == "canceled" || p.status == "requires_payment_method"
}

// request returns the id of the request that made the payment, if it is one of this ledger's.
func (p payment) request(ledger string) string {
	if ledger == "" {
		return ""
	}
	if p.tags[ledgerTag] == ledger {
		return p.tags[requestTag]
	}
	// A transfer's group names its request even if Stripe has dropped the metadata.
	if id, ours := strings.CutPrefix(p.group, keyPrefix(ledger)); ours {
		return id
	}
	return ""
}

// result is what the agent sees of a payment.
type result struct {
	ID       string `json:"id"`
	Amount   string `json:"amount"`
	Currency string `json:"currency"`
	Target   string `json:"target"`
	Status   string `json:"status"`
}

func (p payment) outcome() effect.Outcome {
	return effect.Outcome{Ref: p.id, Result: result{p.id, p.amount.Decimal(), p.amount.Currency, p.target, safeCode(p.status)}}
}

func money(minor int64, currency sdk.Currency) action.Money {
	return action.Money{Minor: minor, Currency: strings.ToUpper(safeCode(currency))}
}

func currencyParam(m action.Money) *string { return sdk.String(strings.ToLower(m.Currency)) }

var idShape = lazy.Regexp(`^([a-z]+)_\w{1,240}$`)

// isID reports whether id is safe in a path and, if prefixes are given, has one of them.
func isID(id string, prefixes ...string) bool {
	m := idShape().FindStringSubmatch(id)
	return m != nil && (len(prefixes) == 0 || slices.Contains(prefixes, m[1]))
}

func badID(flag, want string) error {
	return effect.Refuse(reasons.NotFound, "--%s is not a Stripe id of the right kind: give %s", flag, want)
}

// toPayment returns the payment in one of the SDK's objects, or one without an id.
func toPayment(object any) (p payment) {
	if r, ok := object.(*sdk.Refund); ok && r != nil {
		return fromRefund(r)
	}
	if i, ok := object.(*sdk.PaymentIntent); ok && i != nil {
		return fromIntent(i)
	}
	if t, ok := object.(*sdk.Transfer); ok && t != nil {
		return fromTransfer(t)
	}
	return p
}
