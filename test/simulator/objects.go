package simulator

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
)

// Object is what every Stripe object has. Amounts are in minor units, and currencies in lower case.
type Object struct {
	ID       string            `json:"id"`
	Kind     string            `json:"object"`
	Created  int64             `json:"created"`
	Metadata map[string]string `json:"metadata"`
}

type stored interface{ head() *Object }

func (o *Object) head() *Object { return o }

// A Charge is money taken from a customer.
type Charge struct {
	Object
	Amount         int64  `json:"amount"`
	AmountCaptured int64  `json:"amount_captured"`
	AmountRefunded int64  `json:"amount_refunded"`
	Currency       string `json:"currency"`
	Customer       string `json:"customer,omitempty"`
	Description    string `json:"description,omitempty"`
	PaymentIntent  string `json:"payment_intent,omitempty"`
	Status         string `json:"status"`
	Paid           bool   `json:"paid"`
	Captured       bool   `json:"captured"`
	Refunded       bool   `json:"refunded"`
	Disputed       bool   `json:"disputed"`
	Livemode       bool   `json:"livemode"`

	// What Connect adds. Set them with EditCharge.
	TransferData   *TransferData `json:"transfer_data,omitempty"`
	Transfer       string        `json:"transfer,omitempty"`
	TransferGroup  string        `json:"transfer_group,omitempty"`
	OnBehalfOf     string        `json:"on_behalf_of,omitempty"`
	SourceTransfer string        `json:"source_transfer,omitempty"`
	ApplicationFee int64         `json:"application_fee_amount,omitempty"`

	released int64 // the part of AmountRefunded that was never captured
}

// TransferData makes a Charge a destination charge.
type TransferData struct {
	Destination string `json:"destination"`
}

// left returns how much can still be refunded.
func (c *Charge) left() int64 { return c.AmountCaptured - (c.AmountRefunded - c.released) }

// An Intent is a PaymentIntent.
type Intent struct {
	Object
	Amount         int64  `json:"amount"`
	AmountReceived int64  `json:"amount_received"`
	Currency       string `json:"currency"`
	Customer       string `json:"customer,omitempty"`
	Description    string `json:"description,omitempty"`
	PaymentMethod  string `json:"payment_method,omitempty"`
	LatestCharge   string `json:"latest_charge,omitempty"`
	Status         string `json:"status"`
	ClientSecret   string `json:"client_secret"`

	LastError *stripeError `json:"last_payment_error,omitempty"`
	seeded    bool
}

// A Refund returns part of a charge.
type Refund struct {
	Object
	Amount        int64  `json:"amount"`
	Currency      string `json:"currency"`
	Charge        string `json:"charge"`
	PaymentIntent string `json:"payment_intent,omitempty"`
	Reason        string `json:"reason,omitempty"`
	Status        string `json:"status"`
	FailureReason string `json:"failure_reason,omitempty"`

	BalanceTransaction string `json:"balance_transaction,omitempty"`
}

type balanceTransaction struct {
	Object
	Category string `json:"reporting_category"`
}

// A Transfer pays a connected account.
type Transfer struct {
	Object
	Amount         int64  `json:"amount"`
	AmountReversed int64  `json:"amount_reversed"`
	Currency       string `json:"currency"`
	Destination    string `json:"destination"`
	Description    string `json:"description,omitempty"`
	TransferGroup  string `json:"transfer_group,omitempty"`
	Reversed       bool   `json:"reversed"`
}

// Card says how charging a payment method turns out.
type Card string

// The outcomes of a charge.
const (
	CardSucceeds            Card = ""
	CardDeclines            Card = "card_declined"
	CardNeedsAuthentication Card = "authentication_required"
	CardProcessing          Card = "processing"
	CardAwaitsCustomer      Card = "requires_action" // stays open even off session
)

type paymentMethod struct {
	Object
	Customer string            `json:"customer"`
	Type     string            `json:"type"`
	Details  map[string]string `json:"card"`
	outcome  Card
}

type customer struct {
	Object
	Email           string            `json:"email,omitempty"`
	InvoiceSettings map[string]string `json:"invoice_settings"`
	DefaultSource   string            `json:"default_source,omitempty"`
}

// put stores o under its ID, in place of any earlier object of that ID.
func (s *Stripe) put(o stored, kind string) {
	h := o.head()
	h.Kind, h.Created = kind, s.now().Unix()
	if h.Metadata == nil {
		h.Metadata = map[string]string{}
	}
	old := s.objects[h.ID]
	s.objects[h.ID] = o
	if old != nil {
		for i, x := range s.order[kind] {
			if x == old {
				s.order[kind][i] = o
				return
			}
		}
	}
	s.order[kind] = append(s.order[kind], o)
}

// AddCharge seeds a captured charge and its intent: ch_1 gets pi_1, and py_1 gets pi_py_1.
func (s *Stripe) AddCharge(id string, amount int64, currency string) Charge {
	defer s.lock()()
	in := &Intent{Object: Object{ID: "pi_" + strings.TrimPrefix(id, "ch_")}, Amount: amount, Currency: strings.ToLower(currency), seeded: true}
	s.put(in, "payment_intent")
	return snapshot(s.capture(in, id))
}

// CapturePart turns a seeded charge into one of which only a part was captured. With asRefund the rest
// is released by a refund, which counts in amount_refunded, as API versions before 2025-03-31 have it.
func (s *Stripe) CapturePart(charge string, captured int64, asRefund bool) error {
	return s.EditCharge(charge, func(c *Charge) {
		c.AmountCaptured = captured
		if asRefund {
			c.released = c.Amount - captured
			release := s.refund(c, &Refund{Amount: c.released, Status: "succeeded"})
			s.objects[release.BalanceTransaction].(*balanceTransaction).Category = "partial_capture_reversal"
		}
	})
}

// AddPaymentMethod seeds a customer's card. A new customer is created with it as the default:
// a pm_ as the default payment method, and any other, such as a card_, as the default source.
func (s *Stripe) AddPaymentMethod(customerID, id string, outcome Card) {
	defer s.lock()()
	if s.objects[customerID] == nil {
		c := &customer{Object: Object{ID: customerID}, InvoiceSettings: map[string]string{}}
		if strings.HasPrefix(id, "pm_") {
			c.InvoiceSettings["default_payment_method"] = id
		} else {
			c.DefaultSource = id
		}
		s.put(c, "customer")
	}
	s.put(&paymentMethod{Object{ID: id}, customerID, "card", map[string]string{"brand": "visa", "last4": "4242"}, outcome}, "payment_method")
}

// AddAccount seeds a connected account that transfers can go to.
func (s *Stripe) AddAccount(id string) {
	defer s.lock()()
	s.put(&Object{ID: id}, "account")
}

// OutsideRefund refunds part of a charge as someone at the dashboard would, with no metadata.
func (s *Stripe) OutsideRefund(charge string, amount int64) (Refund, error) {
	defer s.lock()()
	c, ok := s.objects[charge].(*Charge)
	if !ok || amount < 1 || amount > c.left() {
		return Refund{}, fmt.Errorf("no charge %q with %d left to refund", charge, amount)
	}
	return snapshot(s.refund(c, &Refund{Amount: amount, Status: "succeeded"})), nil
}

// SetRefundStatus settles or fails a refund. A failed one gives its amount back to the charge.
func (s *Stripe) SetRefundStatus(id, status string) error {
	return s.EditRefund(id, func(r *Refund) {
		r.Status, r.FailureReason = status, ""
		if status == "failed" {
			r.FailureReason = "expired_or_canceled_card"
		}
	})
}

// EditRefund alters a stored refund, and its charge's total with it. As with every
// Edit method, change runs under the simulator's lock and must not call the simulator.
func (s *Stripe) EditRefund(id string, change func(*Refund)) error {
	return edit(s, id, func(r *Refund) {
		s.tally(r, -1)
		change(r)
		s.tally(r, +1)
	})
}

// EditCharge alters a stored charge.
func (s *Stripe) EditCharge(id string, change func(*Charge)) error { return edit(s, id, change) }

// EditIntent alters a stored intent.
func (s *Stripe) EditIntent(id string, change func(*Intent)) error { return edit(s, id, change) }

// EditTransfer alters a stored transfer.
func (s *Stripe) EditTransfer(id string, change func(*Transfer)) error { return edit(s, id, change) }

func edit[P stored](s *Stripe, id string, change func(P)) error {
	defer s.lock()()
	o, ok := s.objects[id].(P)
	if !ok {
		return fmt.Errorf("no %T with the ID %q", o, id)
	}
	change(o)
	return nil
}

// Charges returns every charge, oldest first.
func (s *Stripe) Charges() []Charge { return snapshots[Charge](s, "charge") }

// Refunds returns every refund, oldest first, outside ones included.
func (s *Stripe) Refunds() []Refund { return snapshots[Refund](s, "refund") }

// Transfers returns every transfer, oldest first.
func (s *Stripe) Transfers() []Transfer { return snapshots[Transfer](s, "transfer") }

// Intents returns the intents that clients created, oldest first, declined ones included.
func (s *Stripe) Intents() []Intent {
	made := []Intent{}
	for _, in := range snapshots[Intent](s, "payment_intent") {
		if !in.seeded {
			made = append(made, in)
		}
	}
	return made
}

// Refunded returns how much of a charge is refunded; "" sums every charge.
func (s *Stripe) Refunded(charge string) int64 {
	var total int64
	for _, c := range s.Charges() {
		if c.ID == cmp.Or(charge, c.ID) {
			total += c.AmountRefunded - c.released
		}
	}
	return total
}

type pointer[T any] interface {
	*T
	stored
}

func snapshot[T any, P pointer[T]](o P) T {
	c := *o
	P(&c).head().Metadata = maps.Clone(o.head().Metadata)
	return c
}

func snapshots[T any, P pointer[T]](s *Stripe, kind string) []T {
	defer s.lock()()
	all := []T{}
	for _, o := range s.order[kind] {
		all = append(all, snapshot[T](o.(P)))
	}
	return all
}
