package stripe

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"

	sdk "github.com/stripe/stripe-go/v76"

	"countersign/internal/effect"
)

var errUnreadable = errors.New("stripe: the reply could not be understood")

var wordShape = regexp.MustCompile(`^[A-Za-z0-9_]{1,64}$`)

// word lets one of Stripe's codes into our messages, and nothing that is not shaped like one.
func word[S ~string](code S) string {
	if !wordShape.MatchString(string(code)) {
		return "unspecified"
	}
	return string(code)
}

func httpStatus(err error) int {
	if e, ok := errors.AsType[*sdk.Error](err); ok {
		return e.HTTPStatusCode
	}
	return 0
}

// fault rewords an error from the SDK, and never wraps one: its text is the
// whole reply, which can hold a client_secret or part of the key.
func fault(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("stripe: no usable reply: %w", e.Err)
	}
	e, ok := errors.AsType[*sdk.Error](err)
	switch {
	case !ok:
		return errUnreadable
	case e.HTTPStatusCode == http.StatusUnauthorized:
		return errors.New("stripe: the key was not accepted (HTTP 401): it may have expired or been rolled")
	case e.HTTPStatusCode == http.StatusForbidden:
		return errors.New("stripe: the key lacks a permission (HTTP 403): check it in the Stripe Dashboard")
	}
	return fmt.Errorf("stripe: HTTP %d (%s)", e.HTTPStatusCode, code(e))
}

// code leaves out the decline code, which can say that a card is stolen and is not for the customer's ears.
func code(e *sdk.Error) string {
	if e.Code == "" {
		return word(e.Type)
	}
	return word(e.Code)
}

// missing reports whether Stripe said that an id names nothing. It calls an account that is not connected invalid.
func missing(err error) bool {
	e, ok := errors.AsType[*sdk.Error](err)
	return ok && (e.Code == sdk.ErrorCodeResourceMissing || e.Code == sdk.ErrorCodeAccountInvalid)
}

// fetchError words the failure to fetch something that a call names.
func fetchError(err error, noun, id string) error {
	if missing(err) {
		return notFound(noun, id)
	}
	return fault(err)
}

func notFound(noun, id string) error {
	return effect.Refuse("not_found", "Stripe has no %s %s: check the id, and whether it is from live or test mode", noun, id)
}

// createError returns a *effect.Refusal only if the failure of a POST proves
// that no attempt under its idempotency key had an effect.
func createError(err error, resend bool) error {
	e, ok := errors.AsType[*sdk.Error](err)
	if !ok || e.Type == sdk.ErrorTypeIdempotency || e.Code == sdk.ErrorCodeIdempotencyKeyInUse {
		return fault(err)
	}
	switch e.HTTPStatusCode {
	case http.StatusTooManyRequests:
		if !resend {
			return effect.Refuse("provider_busy", "Stripe is busy and did nothing: try again in a minute")
		}
	case http.StatusUnauthorized, http.StatusForbidden:
		if !resend {
			return effect.Refuse("provider_refused", "Stripe does not let the broker's key do this (HTTP %d): tell an operator", e.HTTPStatusCode)
		}
	case http.StatusBadRequest, http.StatusPaymentRequired, http.StatusNotFound:
		// Stripe validates a request before it looks up the key, so a fresh 400 says
		// nothing about an earlier attempt. A replay is the key's one result, and so
		// is a decline, which comes only from executing.
		replayed := e.LastResponse != nil && e.LastResponse.Header.Get("Idempotent-Replayed") == "true"
		if e.Type != sdk.ErrorTypeAPI && (!resend || replayed || e.Type == sdk.ErrorTypeCard) {
			return refusal(e)
		}
	}
	return fault(err)
}

func refusal(e *sdk.Error) error {
	switch {
	case e.Type == sdk.ErrorTypeCard:
		return effect.Refuse("declined", "the payment method was declined (%s): ask the customer for another way to pay", code(e))
	case e.Code == sdk.ErrorCodeChargeAlreadyRefunded:
		return effect.Refuse("exceeds_refundable", "the charge is already refunded in full: nothing more can be refunded")
	case e.Code == sdk.ErrorCodeChargeDisputed, e.Code == sdk.ErrorCodeRefundDisputedPayment:
		return errDisputed()
	case e.Code == sdk.ErrorCodeChargeNotRefundable:
		return effect.Refuse("not_refundable", "Stripe cannot refund this charge: hand it to a person")
	case e.Code == sdk.ErrorCodeBalanceInsufficient:
		return effect.Refuse("insufficient_balance", "the Stripe balance is too low: tell an operator")
	case e.Code == sdk.ErrorCodeResourceMissing:
		return effect.Refuse("not_found", "Stripe no longer has something that the request names: check the ids")
	case e.Param == "amount", e.Code == sdk.ErrorCodeAmountTooLarge, e.Code == sdk.ErrorCodeAmountTooSmall:
		return effect.Refuse("amount_refused", "Stripe refused the amount (%s): it is below Stripe's minimum, or more than is allowed or left", code(e))
	}
	return effect.Refuse("provider_refused", "Stripe refused the request (HTTP %d, %s): tell an operator", e.HTTPStatusCode, code(e))
}

func errDisputed() error {
	return effect.Refuse("disputed", "the charge is disputed, so a refund could pay the customer twice: hand it to a person")
}
