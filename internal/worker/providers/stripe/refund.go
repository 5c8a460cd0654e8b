package stripe

import (
	"context"
	"fmt"
	"strconv"
	"time"

	sdk "github.com/stripe/stripe-go/v76"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
)

type refundKind struct{ *Client }

// Name marks a PaymentIntent as provisional, and Inspect replaces it with its charge. Grants and limits
// then see one id for a payment, whichever the agent gave.
func (refundKind) Name(job effect.Job) (request.Plan, error) {
	plan := planFor(job, "charge")
	plan.Provisional = isID(plan.Resource, "pi")
	if !plan.Provisional && !isID(plan.Resource, "ch", "py") {
		return plan, badID("charge", "a charge (ch_... or py_...) or a PaymentIntent (pi_...)")
	}
	return plan, nil
}

// chargeOf returns the id of the charge that paid a PaymentIntent.
func (k refundKind) chargeOf(ctx context.Context, id string) (string, error) {
	intent, err := k.intents.Get(id, &sdk.PaymentIntentParams{Params: sdk.Params{Context: ctx}})
	switch {
	case err != nil:
		return "", fetchError(err, "PaymentIntent", id)
	case intent.ID != id:
		return "", errUnreadable
	case intent.LatestCharge == nil:
		return "", effect.Refuse(reasons.NotRefundable, "%s has not been paid, so there is nothing to refund: check the id", id)
	case !isID(intent.LatestCharge.ID, "ch", "py"):
		return "", errUnreadable
	}
	return intent.LatestCharge.ID, nil
}

func (k refundKind) Inspect(ctx context.Context, job effect.Job, plan request.Plan) (request.Plan, error) {
	if plan.Provisional {
		id, err := k.chargeOf(ctx, plan.Resource)
		if err != nil {
			return plan, err
		}
		plan.Resource, plan.Provisional = id, false
		// guard "stripe: a PaymentIntent's charge is admitted before it is read"
		if _, err := job.Gate.Admit(plan.Resolved); err != nil {
			return plan, err
		}
	}
	amount := plan.Amount
	ch, err := k.charges.Get(plan.Resource, &sdk.ChargeParams{Params: sdk.Params{Context: ctx}})
	if err != nil {
		return plan, fetchError(err, "charge", plan.Resource)
	}
	if ch.ID != plan.Resource {
		return plan, errUnreadable
	}
	if err := checkCharge(ch, amount); err != nil {
		return plan, err
	}
	earlier, err := k.refundsOf(ctx, ch, job.Ledger)
	if err != nil {
		return plan, err
	}
	left := money(earlier.left(ch), ch.Currency)
	switch {
	case left.Minor == 0:
		return plan, effect.Refuse(reasons.ExceedsRefundable, "charge %s is already refunded in full: nothing more can be refunded", ch.ID)
	case amount.Minor > left.Minor:
		return plan, effect.Refuse(reasons.ExceedsRefundable, "only %s of charge %s is left to refund: ask for that or less", left, ch.ID)
	}

	// The facts leave out our own refunds. Otherwise one approved refund would make the next one's approval stale.
	plan.Facts = map[string]string{
		"captured":           money(ch.AmountCaptured, ch.Currency).String(),
		"disputed":           strconv.FormatBool(ch.Disputed),
		"refunded_elsewhere": money(earlier.elsewhere, ch.Currency).String(),
	}
	plan.Summary = fmt.Sprintf("refund %s of charge %s", amount, ch.ID)
	plan.Preview = k.preview(ch, earlier, amount)
	showPayer(&plan, ch)
	return plan, nil
}

// checkCharge refuses a charge of which nothing can be refunded in this currency.
func checkCharge(ch *sdk.Charge, amount action.Money) error {
	currency := money(0, ch.Currency).Currency
	switch {
	case currency != amount.Currency:
		return effect.Refuse(reasons.CurrencyMismatch, "charge %s is in %s, not %s: ask again with the amount in %[2]s", ch.ID, currency, amount.Currency)
	case ch.Disputed:
		return errDisputed()
	case ch.Status == sdk.ChargeStatusFailed:
		return effect.Refuse(reasons.NotRefundable, "charge %s failed, so the customer paid nothing: check the id", ch.ID)
	case ch.Status != sdk.ChargeStatusSucceeded:
		return effect.Refuse(reasons.NotRefundable, "charge %s has not been paid yet, so there is nothing to refund: ask again once it is, or hand it to a person", ch.ID)
	case !ch.Captured:
		return effect.Refuse(reasons.NotRefundable, "charge %s was authorized but not captured, so there is nothing to refund: hand it to a person, who can cancel it", ch.ID)
	}
	return nil
}

func (k refundKind) preview(ch *sdk.Charge, earlier refunds, amount action.Money) []request.Field {
	show := func(minor int64) string { return money(minor, ch.Currency).String() }
	left := earlier.left(ch)

	total := show(ch.AmountCaptured)
	if ch.AmountCaptured != ch.Amount {
		total += fmt.Sprintf(" (captured, of %s authorized)", show(ch.Amount))
	}
	refunded := show(ch.AmountCaptured - left)
	if outside := earlier.elsewhere - earlier.released; outside > 0 {
		refunded += fmt.Sprintf(" (%s outside Countersign)", show(outside))
	}
	customer := "none"
	if ch.Customer != nil {
		customer = ch.Customer.ID
	}
	return []request.Field{
		{Label: "Refund", Value: amount.String()},
		{Label: "Charge", Value: ch.ID},
		{Label: "Charge total", Value: total},
		{Label: "Refunded when asked", Value: refunded},
		{Label: "Left afterwards", Value: show(left - amount.Minor)},
		{Label: "Customer", Value: customer},
		{Label: "Stripe mode", Value: k.mode},
	}
}

// create sends no reason: one of Stripe's values would also block the customer's card.
func (k refundKind) create(p sdk.Params, job effect.Job) (any, error) {
	return k.refunds.New(&sdk.RefundParams{Params: p, Charge: &job.Plan.Resource, Amount: &job.Plan.Amount.Minor, Metadata: tags(job)})
}

func (k refundKind) get(p sdk.Params, id string) (any, error) {
	return k.refunds.Get(id, &sdk.RefundParams{Params: p})
}

func (k refundKind) page(p sdk.ListParams, q query) *sdk.Iter {
	return k.refunds.List(&sdk.RefundListParams{ListParams: p, CreatedRange: q.created(), Charge: optional(q.target)}).Iter
}

// A bank can return a refund for 30 days.
func (refundKind) failsWithin() time.Duration { return 30 * day }

func fromRefund(r *sdk.Refund) payment {
	p := payment{
		id: r.ID, amount: money(r.Amount, r.Currency), status: string(r.Status),
		failure: string(r.FailureReason), created: r.Created, tags: r.Metadata,
	}
	if r.Charge != nil {
		p.target = r.Charge.ID
	}
	return p
}
