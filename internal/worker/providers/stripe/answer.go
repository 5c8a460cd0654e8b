package stripe

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	sdk "github.com/stripe/stripe-go/v76"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
)

// The codes of an account's own approval rules, which the SDK's version does not know.
const (
	approvalRequired sdk.ErrorCode = "approval_required"
	actionBlocked    sdk.ErrorCode = "action_blocked"
)

// keyRefusedCodes holds the codes with which a 403 only says that the key may not do this. A missing permission has no code.
var keyRefusedCodes = []sdk.ErrorCode{
	"", sdk.ErrorCodeAccountInvalid, sdk.ErrorCodeAPIKeyExpired, sdk.ErrorCodePlatformAPIKeyExpired, sdk.ErrorCodeSecretKeyRequired,
}

// sendAgain is the end of any advice to retry. The agent's old --key would keep returning the request that failed.
const sendAgain = "submit it again, with a new key if it had one"

// createError says what the failure of a POST proves. It returns a *effect.Refusal only if no attempt under
// its idempotency key had an effect or still can, and a *effect.Deferred if Stripe may have kept the call.
func createError(err error, job effect.Job) error {
	e, ok := errors.AsType[*sdk.Error](err)
	if !ok || e.Type == sdk.ErrorTypeIdempotency || e.Code == sdk.ErrorCodeIdempotencyKeyInUse {
		return safeError(err)
	}
	status := e.HTTPStatusCode
	// Stripe checks the key, the rate and the parameters before it looks up the idempotency key, so a
	// fresh refusal says nothing about an earlier attempt. A cached reply is that idempotency key's one result.
	cached := e.LastResponse != nil && e.LastResponse.Header.Get("Idempotent-Replayed") == "true"
	final := !job.Resend || cached

	switch {
	// guard "stripe: a held call is not a refusal"
	case e.Code == approvalRequired:
		return &effect.Deferred{
			Reason: reasons.ProviderApproval,
			Message: "Stripe is holding this for a reviewer of its own, and will carry it out by itself if they approve within 14 days; " +
				"do not submit it again, and ask for its status later",
		}
	// guard "stripe: an unknown 403 is not a refusal"
	case status == http.StatusForbidden && e.Code != actionBlocked && !slices.Contains(keyRefusedCodes, e.Code):
		return unclear(e)
	// guard "stripe: a resend may be behind its own held attempt"
	case job.Resend && blockedByHeldRefund(e, job): // The refund that is held may be this request's first attempt.
		return unclear(e)
	case e.Type == sdk.ErrorTypeAPI:
		return safeError(err)
	case status == http.StatusPaymentRequired && e.Type == sdk.ErrorTypeCard: // A decline comes only from executing.
		return refusal(e, job)
	case final && slices.Contains(refusalStatuses, status):
		return refusal(e, job)
	}
	return safeError(err)
}

// refusalStatuses holds the HTTP statuses with which Stripe turns a call down.
var refusalStatuses = []int{
	http.StatusBadRequest, http.StatusUnauthorized, http.StatusPaymentRequired,
	http.StatusForbidden, http.StatusNotFound, http.StatusTooManyRequests,
}

// blockedByHeldRefund reports whether an error is the one that a refund gets while another of the same charge waits for Stripe's reviewer.
func blockedByHeldRefund(e *sdk.Error, job effect.Job) bool {
	return isID(job.Plan.Resource, "ch", "py") && e.HTTPStatusCode == http.StatusBadRequest && e.Code == "" && e.Param != "amount"
}

func unclear(e *sdk.Error) error {
	return &effect.Deferred{
		Reason: reasons.ProviderUnclear,
		Message: fmt.Sprintf("Stripe's answer (HTTP %d, %s) does not say whether it will still carry this out; "+
			"do not submit it again, and tell an operator", e.HTTPStatusCode, code(e)),
	}
}

func refusal(e *sdk.Error, job effect.Job) error {
	switch {
	case e.HTTPStatusCode == http.StatusTooManyRequests:
		return effect.Refuse(reasons.ProviderBusy, "Stripe is busy and did nothing: wait a minute, then %s", sendAgain)
	case e.Code == actionBlocked:
		return effect.Refuse(reasons.ProviderRefused, "a rule of the Stripe account blocks this, and nothing was done: hand it to a person")
	case e.HTTPStatusCode == http.StatusUnauthorized, e.HTTPStatusCode == http.StatusForbidden:
		return effect.Refuse(reasons.ProviderRefused, "Stripe does not let the broker's key do this (HTTP %d): tell an operator", e.HTTPStatusCode)
	case e.Code == sdk.ErrorCodeAuthenticationRequired:
		return effect.Refuse(reasons.Declined, "the bank wants the customer to confirm this payment, which cannot be done from here: ask the customer to pay")
	case e.Type == sdk.ErrorTypeCard:
		return effect.Refuse(reasons.Declined, "the payment method was declined (%s): ask the customer for another way to pay", code(e))
	case e.Code == sdk.ErrorCodeChargeAlreadyRefunded:
		return effect.Refuse(reasons.ExceedsRefundable, "the charge is already refunded in full: nothing more can be refunded")
	case e.Code == sdk.ErrorCodeChargeDisputed, e.Code == sdk.ErrorCodeRefundDisputedPayment:
		return errDisputed()
	case e.Code == sdk.ErrorCodeChargeNotRefundable:
		return effect.Refuse(reasons.NotRefundable, "Stripe cannot refund this charge: hand it to a person")
	case e.Code == sdk.ErrorCodeBalanceInsufficient:
		return effect.Refuse(reasons.InsufficientBalance, "the Stripe balance is too low: tell an operator")
	case e.Code == sdk.ErrorCodeResourceMissing:
		return effect.Refuse(reasons.NotFound, "Stripe no longer has something that the request names: check the ids")
	case e.Param == "amount", e.Code == sdk.ErrorCodeAmountTooLarge, e.Code == sdk.ErrorCodeAmountTooSmall:
		return effect.Refuse(reasons.AmountRefused, "Stripe refused the amount (%s): it is below Stripe's minimum, or more than is allowed or left", code(e))
	case blockedByHeldRefund(e, job):
		return effect.Refuse(reasons.ProviderRefused, "Stripe refused this refund without saying why, as it does while an earlier refund "+
			"of the same charge waits for its reviewer: ask for the status of any such request, or tell an operator")
	}
	return effect.Refuse(reasons.ProviderRefused, "Stripe refused the request (HTTP %d, %s): tell an operator", e.HTTPStatusCode, code(e))
}

// openIntent returns the request's PaymentIntent if an error shows that it was made and can still be paid, or else nil.
func openIntent(err error, job effect.Job) *sdk.PaymentIntent {
	e, ok := errors.AsType[*sdk.Error](err)
	if !ok || e.PaymentIntent == nil {
		return nil
	}
	p := fromIntent(e.PaymentIntent)
	if p.request(job.Ledger) != job.ID || p.failed() {
		return nil
	}
	return e.PaymentIntent
}
