package simulator

import (
	"net/http"
	"strconv"
	"strings"
)

// A Subscription bills a customer.
type Subscription struct {
	Object
	Customer          string            `json:"customer"`
	Status            string            `json:"status"`
	CancelAtPeriodEnd bool              `json:"cancel_at_period_end"`
	PauseCollection   map[string]string `json:"pause_collection"`
}

// A Credit is a customer's balance transaction. Its amount is negative.
type Credit struct {
	Object
	Customer string `json:"customer"`
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
}

// A Coupon is a discount.
type Coupon struct {
	Object
	PercentOff     int64  `json:"percent_off"`
	Duration       string `json:"duration"`
	MaxRedemptions int64  `json:"max_redemptions"`
}

// A Dispute is a customer's challenge of a charge.
type Dispute struct {
	Object
	Charge   string            `json:"charge"`
	Amount   int64             `json:"amount"`
	Currency string            `json:"currency"`
	Reason   string            `json:"reason"`
	Status   string            `json:"status"`
	Evidence map[string]string `json:"evidence"`
}

func (s *Stripe) billingRoutes() []route {
	const paging = " limit starting_after"
	return []route{
		{"GET", "/v1/customers", s.accepting(s.list("customer"), "email"+paging)},
		{"GET", "/v1/subscriptions", s.accepting(s.list("subscription"), "customer"+paging)},
		{"GET", "/v1/subscriptions/*", s.accepting(s.get("subscription"), "")},
		{"POST", "/v1/subscriptions/*", s.accepting(s.updateSubscription, "cancel_at_period_end pause_collection")},
		{"POST", "/v1/customers/*/balance_transactions", s.accepting(s.withRule(s.createCredit), "amount currency")},
		{"GET", "/v1/customers/*/balance_transactions/*", s.accepting(s.get("customer_balance_transaction"), "")},
		{"POST", "/v1/coupons", s.accepting(s.createCoupon, "percent_off duration max_redemptions")},
		{"GET", "/v1/coupons/*", s.accepting(s.get("coupon"), "")},
		{"GET", "/v1/disputes", s.accepting(s.list("dispute"), "charge"+paging)},
		{"GET", "/v1/disputes/*", s.accepting(s.get("dispute"), "")},
		{"POST", "/v1/disputes/*", s.accepting(s.updateDispute, "evidence submit")},
	}
}

// AddCustomer seeds a customer with these charges, and a subscription: cus_1 gets sub_1.
func (s *Stripe) AddCustomer(id, email string, charges ...string) error {
	for _, charge := range charges {
		if err := s.EditCharge(charge, func(c *Charge) { c.Customer = id }); err != nil {
			return err
		}
	}
	defer s.lock()()
	s.put(&customer{Object: Object{ID: id}, Email: email}, "customer")
	s.put(&Subscription{Object: Object{ID: "sub_" + strings.TrimPrefix(id, "cus_")}, Customer: id, Status: "active"}, "subscription")
	return nil
}

// Dispute marks a charge as disputed, after which it cannot be refunded: ch_1 gets dp_1.
func (s *Stripe) Dispute(charge string) error {
	return s.EditCharge(charge, func(c *Charge) {
		c.Disputed = true
		s.put(&Dispute{
			Object: Object{ID: "dp_" + strings.TrimPrefix(charge, "ch_")}, Charge: charge, Amount: c.Amount, Currency: c.Currency,
			Reason: "product_not_received", Status: "needs_response",
		}, "dispute")
	})
}

func (s *Stripe) updateSubscription(r *http.Request, id string) reply {
	sub, ok := s.objects[id].(*Subscription)
	if !ok {
		return missing(404, "id", id)
	}
	if r.Form.Has("cancel_at_period_end") {
		sub.CancelAtPeriodEnd = r.Form.Get("cancel_at_period_end") == "true"
	}
	if behavior := r.Form.Get("pause_collection[behavior]"); behavior != "" {
		sub.PauseCollection = map[string]string{"behavior": behavior}
	}
	return answer(200, sub)
}

func (s *Stripe) createCredit(r *http.Request, _ string) reply {
	id := strings.Split(r.URL.Path, "/")[3]
	amount, err := strconv.ParseInt(r.Form.Get("amount"), 10, 64)
	if _, ok := s.objects[id].(*customer); !ok {
		return missing(404, "id", id)
	}
	if err != nil || len(r.Form.Get("currency")) != 3 {
		return invalid("parameter_invalid_integer", "amount")
	}
	c := &Credit{Object{ID: newID("cbtxn_"), Metadata: metadata(r)}, id, amount, r.Form.Get("currency")}
	s.put(c, "customer_balance_transaction")
	return answer(200, c)
}

func (s *Stripe) createCoupon(r *http.Request, _ string) reply {
	percent, _ := strconv.ParseInt(r.Form.Get("percent_off"), 10, 64)
	most, _ := strconv.ParseInt(r.Form.Get("max_redemptions"), 10, 64)
	if percent < 1 || percent > 100 {
		return invalid("", "percent_off")
	}
	c := &Coupon{Object{ID: newID("coupon_"), Metadata: metadata(r)}, percent, r.Form.Get("duration"), most}
	s.put(c, "coupon")
	return answer(200, c)
}

func (s *Stripe) updateDispute(r *http.Request, id string) reply {
	d, ok := s.objects[id].(*Dispute)
	if !ok {
		return missing(404, "id", id)
	}
	if d.Status != "needs_response" {
		return s.failure(400, "", "The evidence of this dispute has been submitted")
	}
	evidence := nested(r, "evidence")
	for name, text := range d.Evidence {
		if _, replaced := evidence[name]; !replaced {
			evidence[name] = text
		}
	}
	d.Evidence = evidence
	if r.Form.Get("submit") != "false" { // Stripe submits unless it is told not to.
		d.Status = "under_review"
	}
	return answer(200, d)
}

// EditSubscription alters a stored subscription.
func (s *Stripe) EditSubscription(id string, change func(*Subscription)) error {
	return edit(s, id, change)
}

// Billing is all that a support desk can change at Stripe, apart from payments.
type Billing struct {
	Subscriptions []Subscription `json:"subscriptions"`
	Credits       []Credit       `json:"credits"`
	Coupons       []Coupon       `json:"coupons"`
	Disputes      []Dispute      `json:"disputes"`
}

// Billing returns that, oldest first.
func (s *Stripe) Billing() Billing {
	return Billing{snapshots[Subscription](s, "subscription"), snapshots[Credit](s, "customer_balance_transaction"), snapshots[Coupon](s, "coupon"), snapshots[Dispute](s, "dispute")}
}
