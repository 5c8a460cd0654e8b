package stripe

import (
	"context"
	"errors"
	"fmt"
	"time"

	sdk "github.com/stripe/stripe-go/v76"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
)

const methodFact = "payment_method"

type chargeKind struct{ *Client }

func (chargeKind) Name(job effect.Job) (request.Plan, error) {
	plan := planFor(job, "customer")
	if !isID(plan.Resource, "cus") {
		return plan, badID("customer", "a customer (cus_...)")
	}
	return plan, nil
}

// Inspect fixes the payment method, so that a change of the customer's default makes an approval stale.
func (k chargeKind) Inspect(ctx context.Context, job effect.Job, plan request.Plan) (request.Plan, error) {
	id, amount := plan.Resource, plan.Amount
	customer, err := k.customers.Get(id, &sdk.CustomerParams{Params: sdk.Params{Context: ctx}})
	switch {
	case err != nil:
		return plan, fetchError(err, "customer", id)
	case customer.ID != id:
		return plan, errUnreadable
	case customer.Deleted:
		return plan, notFound("customer", id)
	}
	method, err := k.method(ctx, customer, job.Call.Args.Get("payment-method"))
	if err != nil {
		return plan, err
	}
	shown := method.ID
	if method.Card != nil {
		shown += fmt.Sprintf(" (%s ending in %s)", safeCode(method.Card.Brand), safeCode(method.Card.Last4))
	}
	plan.Facts = map[string]string{methodFact: method.ID}
	plan.Summary = fmt.Sprintf("charge %s to customer %s", amount, id)
	plan.Preview = []request.Field{
		{Label: "Charge", Value: amount.String()},
		{Label: "Customer", Value: id},
		{Label: "Payment method", Value: shown},
		{Label: "Stripe mode", Value: k.mode},
	}
	return plan, nil
}

// methodPrefixes are those of a PaymentMethod, and of the older card, Source and bank account that can stand in for one.
var methodPrefixes = []string{"pm", "card", "src", "ba"}

// method returns the customer's payment method of that id, or their default if id is empty.
func (k chargeKind) method(ctx context.Context, customer *sdk.Customer, id string) (*sdk.PaymentMethod, error) {
	if id != "" {
		return k.methodOf(ctx, customer, id)
	}
	method, err := k.methodOf(ctx, customer, defaultMethod(customer))
	if _, refused := errors.AsType[*effect.Refusal](err); refused {
		return nil, effect.Refuse(reasons.NoPaymentMethod, "customer %s has no default payment method that can be charged: name one with --payment-method", customer.ID)
	}
	return method, err
}

// defaultMethod returns the id of what Stripe would charge for the customer's invoices, or "".
func defaultMethod(customer *sdk.Customer) string {
	switch {
	case customer.InvoiceSettings != nil && customer.InvoiceSettings.DefaultPaymentMethod != nil:
		return customer.InvoiceSettings.DefaultPaymentMethod.ID
	case customer.DefaultSource != nil:
		return customer.DefaultSource.ID
	}
	return ""
}

func (k chargeKind) methodOf(ctx context.Context, customer *sdk.Customer, id string) (*sdk.PaymentMethod, error) {
	if !isID(id, methodPrefixes...) {
		return nil, badID("payment-method", "a payment method (pm_...) or a saved card (card_...)")
	}
	// One answer for missing and for someone else's, so that a grant for one customer reveals nothing of another.
	notTheirs := effect.Refuse(reasons.NotFound, "customer %s has no payment method %s: name one of theirs", customer.ID, id)
	method, err := k.methods.Get(id, &sdk.PaymentMethodParams{Params: sdk.Params{Context: ctx}})
	switch {
	case missing(err):
		return nil, notTheirs
	case err != nil:
		return nil, safeError(err)
	case method.ID != id || method.Customer == nil || method.Customer.ID != customer.ID:
		return nil, notTheirs
	}
	return method, nil
}

func (k chargeKind) create(p sdk.Params, job effect.Job) (any, error) {
	return k.intents.New(&sdk.PaymentIntentParams{
		Params: p, Metadata: tags(job),
		Amount: &job.Plan.Amount.Minor, Currency: currencyParam(job.Plan.Amount),
		Customer: &job.Plan.Resource, PaymentMethod: sdk.String(job.Plan.Facts[methodFact]),
		Confirm: sdk.Bool(true), OffSession: sdk.Bool(true),
	})
}

func (k chargeKind) get(p sdk.Params, id string) (any, error) {
	return k.intents.Get(id, &sdk.PaymentIntentParams{Params: p})
}

func (k chargeKind) page(p sdk.ListParams, q query) *sdk.Iter {
	return k.intents.List(&sdk.PaymentIntentListParams{ListParams: p, CreatedRange: q.created(), Customer: optional(q.target)}).Iter
}

func (chargeKind) failsWithin() time.Duration { return 0 }

func fromIntent(i *sdk.PaymentIntent) payment {
	p := payment{id: i.ID, amount: money(i.Amount, i.Currency), status: string(i.Status), created: i.Created, tags: i.Metadata}
	if i.Customer != nil {
		p.target = i.Customer.ID
	}
	if i.PaymentMethod != nil {
		p.method = i.PaymentMethod.ID
	} else if i.Source != nil {
		p.method = i.Source.ID
	}
	if i.LastPaymentError != nil {
		p.failure = code(i.LastPaymentError)
	}
	return p
}
