package simulator

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const maxAmount = 99_999_999

// minimumCharge holds a few of Stripe's minimums; other currencies have none here.
var minimumCharge = map[string]int64{"usd": 50, "eur": 50, "gbp": 30, "jpy": 50}

// money reads a call's amount and currency. The reply is set if they are invalid.
func money(r *http.Request) (amount int64, currency string, refusal reply) {
	amount, err := strconv.ParseInt(r.Form.Get("amount"), 10, 64)
	currency = strings.ToLower(r.Form.Get("currency"))
	switch {
	case err != nil || amount < 1:
		refusal = invalid("parameter_invalid_integer", "amount")
	case amount > maxAmount:
		refusal = invalid("amount_too_large", "amount")
	case len(currency) != 3:
		refusal = invalid("parameter_missing", "currency")
	}
	return amount, currency, refusal
}

func (s *Stripe) createRefund(r *http.Request, _ string) reply {
	id, param := r.Form.Get("charge"), "charge"
	if intent := r.Form.Get("payment_intent"); (id == "") == (intent == "") {
		return invalid("parameter_missing", "charge")
	} else if intent != "" {
		in, ok := s.objects[intent].(*Intent)
		if !ok {
			return missing(404, "payment_intent", intent)
		}
		id, param = in.LatestCharge, "payment_intent"
	}
	c, ok := s.objects[id].(*Charge)
	if !ok {
		return missing(404, param, id)
	}
	left, reason := c.left(), r.Form.Get("reason")
	amount := left
	if r.Form.Has("amount") {
		asked, err := strconv.ParseInt(r.Form.Get("amount"), 10, 64)
		if err != nil || asked < 1 {
			return invalid("parameter_invalid_integer", "amount")
		}
		amount = asked
	}
	// The currency parameter is ignored: nothing promises that Stripe compares it with the charge's.
	switch {
	case !slices.Contains([]string{"", "duplicate", "fraudulent", "requested_by_customer"}, reason):
		return invalid("", "reason")
	case c.Disputed:
		return s.failure(400, "charge_disputed", "This charge is disputed")
	case !c.Captured:
		return s.failure(400, "charge_not_refundable", "This charge is not captured")
	case left <= 0:
		return s.failure(400, "charge_already_refunded", "This charge has already been refunded")
	case amount > left:
		e := stripeError{Param: "amount", Message: "The refund is greater than the unrefunded amount of the charge"}
		if s.options.OverRefundCode {
			e.Code = "amount_too_large"
		}
		return e.reply(400)
	}
	re := &Refund{Object: Object{Metadata: metadata(r)}, Amount: amount, Reason: reason, Status: cmp.Or(s.options.RefundStatus, "succeeded")}
	return answer(200, s.render(r, s.refund(c, re)))
}

func (s *Stripe) refund(c *Charge, re *Refund) *Refund {
	re.ID, re.Charge, re.PaymentIntent, re.Currency = newID("re_"), c.ID, c.PaymentIntent, c.Currency
	re.BalanceTransaction = newID("txn_")
	s.put(&balanceTransaction{Object{ID: re.BalanceTransaction}, "refund"}, "balance_transaction")
	s.put(re, "refund")
	s.tally(re, +1)
	return re
}

// tally adds a refund to its charge's total, or with a sign of -1 takes it out.
func (s *Stripe) tally(re *Refund, sign int64) {
	if c, ok := s.objects[re.Charge].(*Charge); ok && re.Status != "failed" && re.Status != "canceled" {
		c.AmountRefunded += sign * re.Amount
		c.Refunded = c.left() <= 0
	}
}

func (s *Stripe) createIntent(r *http.Request, _ string) reply {
	amount, currency, refusal := money(r)
	if refusal.invalid {
		return refusal
	}
	owner, methodID := r.Form.Get("customer"), r.Form.Get("payment_method")
	confirm, offSession := r.Form.Get("confirm") == "true", r.Form.Get("off_session") == "true"
	_, knownCustomer := s.objects[owner].(*customer)
	method, knownMethod := s.objects[methodID].(*paymentMethod)
	switch {
	case amount < minimumCharge[currency]:
		return invalid("amount_too_small", "amount")
	case offSession && !confirm:
		return invalid("", "off_session")
	case owner != "" && !knownCustomer:
		return missing(400, "customer", owner)
	case methodID != "" && !knownMethod:
		return missing(400, "payment_method", methodID)
	case confirm && !knownMethod, knownMethod && method.Customer != owner:
		return invalid("", "payment_method")
	}
	in := &Intent{Object: Object{ID: newID("pi_"), Metadata: metadata(r)}, Amount: amount, Currency: currency,
		Customer: owner, PaymentMethod: methodID, Description: r.Form.Get("description"), Status: "requires_payment_method"}
	in.ClientSecret = newID(in.ID + "_secret_")
	s.put(in, "payment_intent")
	switch {
	case !knownMethod:
	case !confirm:
		in.Status = "requires_confirmation"
	case method.outcome == CardSucceeds:
		s.capture(in, newID("ch_"))
	case method.outcome == CardProcessing:
		in.Status = "processing"
	case method.outcome == CardAwaitsCustomer:
		in.Status = "requires_action"
	case method.outcome == CardNeedsAuthentication && !offSession && r.Form.Get("error_on_requires_action") != "true":
		in.Status = "requires_action"
	default:
		e := stripeError{Type: "card_error", Code: string(method.outcome), DeclineCode: string(method.outcome), Message: "Your card was declined"}
		if method.outcome == CardDeclines {
			e.DeclineCode = "generic_decline"
		}
		last := e
		in.LastError, in.PaymentMethod, e.Intent = &last, "", in
		return e.reply(402)
	}
	return answer(200, s.render(r, in))
}

// capture makes an intent succeed, with a charge of the given ID.
func (s *Stripe) capture(in *Intent, id string) *Charge {
	in.Status, in.AmountReceived, in.LatestCharge = "succeeded", in.Amount, id
	c := &Charge{Object: Object{ID: id, Metadata: maps.Clone(in.Metadata)}, Amount: in.Amount, AmountCaptured: in.Amount,
		Currency: in.Currency, Customer: in.Customer, Description: in.Description, PaymentIntent: in.ID,
		Status: "succeeded", Paid: true, Captured: true}
	s.put(c, "charge")
	return c
}

func (s *Stripe) createTransfer(r *http.Request, _ string) reply {
	amount, currency, refusal := money(r)
	destination := r.Form.Get("destination")
	account := s.objects[destination]
	switch {
	case refusal.invalid:
		return refusal
	case account == nil || account.head().Kind != "account":
		return missing(400, "destination", destination)
	case s.options.BalanceExhausted:
		return s.failure(400, "balance_insufficient", "The balance is too low for this transfer")
	}
	t := &Transfer{Object: Object{ID: newID("tr_"), Metadata: metadata(r)}, Amount: amount, Currency: currency,
		Destination: destination, Description: r.Form.Get("description"), TransferGroup: r.Form.Get("transfer_group")}
	s.put(t, "transfer")
	return answer(200, s.render(r, t))
}
