package stripe

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"

	sdk "github.com/stripe/stripe-go/v76"

	"countersign/internal/request/reasons"
	"countersign/internal/text/lazy"
	"countersign/internal/worker/effect"
)

var errUnreadable = errors.New("stripe: the reply could not be understood")

var codeShape = lazy.Regexp(`^[A-Za-z0-9_]{1,64}$`)

// safeCode returns one of Stripe's codes for use in a message, or "unspecified" if the text does not look like one.
func safeCode[S ~string](code S) string {
	if !codeShape().MatchString(string(code)) {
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

// safeError rewords an error from the SDK, and never wraps one: its text is the
// whole reply, which can hold a client_secret or part of the key.
func safeError(err error) error {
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

// code leaves out the decline code, which can say that a card is stolen and must not reach the customer.
func code(e *sdk.Error) string {
	if e.Code == "" {
		return safeCode(e.Type)
	}
	return safeCode(e.Code)
}

// missing reports whether Stripe said that an id names nothing. It calls an account that is not connected invalid.
func missing(err error) bool {
	e, ok := errors.AsType[*sdk.Error](err)
	return ok && (e.Code == sdk.ErrorCodeResourceMissing || e.Code == sdk.ErrorCodeAccountInvalid)
}

// fetchError describes the failure to fetch something that a call names.
func fetchError(err error, noun, id string) error {
	if missing(err) {
		return notFound(noun, id)
	}
	return safeError(err)
}

func notFound(noun, id string) error {
	return effect.Refuse(reasons.NotFound, "Stripe has no %s %s: check the id, and whether it is from live or test mode", noun, id)
}

func errDisputed() error {
	return effect.Refuse(reasons.Disputed, "the charge is disputed, so a refund could pay the customer twice: hand it to a person")
}
