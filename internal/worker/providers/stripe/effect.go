package stripe

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	sdk "github.com/stripe/stripe-go/v76"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/client"
)

const (
	day = 24 * time.Hour

	// Stripe keeps an idempotency key for 24 hours. After that it would pay again.
	resendWindow = 23 * time.Hour
	// clockSlack is how far our clock may be ahead of Stripe's without hiding a payment from a search.
	clockSlack = day
)

// kind is what differs between refunds, charges and transfers. Its create and
// get return the SDK's own objects and errors, for toPayment and safeError.
type kind interface {
	Name(job effect.Job) (request.Plan, error)
	Inspect(ctx context.Context, job effect.Job, plan request.Plan) (request.Plan, error)
	create(p sdk.Params, job effect.Job) (any, error)
	get(p sdk.Params, id string) (any, error)
	page(p sdk.ListParams, q query) *sdk.Iter
	// failsWithin is how long after succeeding a payment can still fail.
	failsWithin() time.Duration
}

// paymentEffect adds the steps that all kinds share, which makes a kind an effect.Effect.
type paymentEffect struct{ kind }

var _ effect.Lister = paymentEffect{}

// planFor returns the plan of a call whose target is in this argument.
func planFor(job effect.Job, arg string) request.Plan {
	return request.Plan{Resolved: action.Resolved{Resource: job.Call.Args.Get(arg), Amount: job.Call.Money()}}
}

// idempotencyKey identifies a request at Stripe. It also serves as a transfer's group.
func idempotencyKey(job effect.Job) string { return keyPrefix(job.Ledger) + job.ID }

func keyPrefix(ledger string) string { return "countersign:" + ledger + ":" }

// Perform sends the stored plan once. Of job.Call it reads only the reference, so the agent's prose cannot reach Stripe.
func (m paymentEffect) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	// Without an amount Stripe refunds the whole charge, and without the ids two requests share a key.
	if job.ID == "" || job.Ledger == "" || job.Plan.Amount.Minor <= 0 || !isID(job.Plan.Resource) {
		return effect.Outcome{}, errors.New("stripe: the stored request is incomplete, so it was not sent")
	}
	if job.Deferred {
		return effect.Outcome{}, errors.New("stripe: an earlier attempt may still be carried out, so it was not sent again")
	}
	if job.Resend && time.Since(job.Claimed) > resendWindow {
		return effect.Outcome{}, errors.New("stripe: too late to send again, as the idempotency key may have expired: check the Stripe Dashboard")
	}
	object, err := m.create(sdk.Params{Context: ctx, IdempotencyKey: sdk.String(idempotencyKey(job))}, job)
	// guard "stripe: an open PaymentIntent has not failed"
	if intent := openIntent(err, job); intent != nil {
		object, err = intent, nil
	}
	if err != nil {
		return effect.Outcome{}, createError(err, job)
	}
	p := toPayment(object)
	switch {
	case !isID(p.id):
		return effect.Outcome{}, errUnreadable
	case p.failed():
		return effect.Outcome{}, failure(p)
	}
	return p.outcome(), nil
}

func tags(job effect.Job) map[string]string {
	all := map[string]string{ledgerTag: job.Ledger, requestTag: job.ID}
	if reference := job.Call.Args.Get("reference"); reference != "" {
		all["reference"] = reference
	}
	return all
}

func failure(p payment) error {
	reason := reasons.ProviderFailed
	if p.status == "requires_payment_method" {
		reason = reasons.Declined
	}
	return effect.Refuse(reason, "%s, and no money moved: hand it to a person", describeFailure(p))
}

func describeFailure(p payment) string {
	if p.failure == "" {
		return fmt.Sprintf("Stripe shows %s as %s", p.id, safeCode(p.status))
	}
	return fmt.Sprintf("Stripe shows %s as %s (%s)", p.id, safeCode(p.status), safeCode(p.failure))
}

// Observe compares what Stripe holds now with the stored plan.
func (m paymentEffect) Observe(ctx context.Context, job effect.Job) (effect.Observation, error) {
	found, err := m.find(ctx, job)
	if err != nil {
		return effect.Observation{}, err
	}
	if len(found) == 0 {
		return effect.Observation{}, effect.ErrNoTrace
	}
	p, age := found[0], time.Since(job.Claimed)
	if job.Deferred { // It may have been made two weeks after the claim.
		age = time.Since(time.Unix(p.created, 0))
	}
	seen := effect.Observation{Outcome: p.outcome()}
	switch differs := differences(p, job.Plan); {
	case len(found) > 1:
		seen.Effect, seen.Detail = client.Mismatch, fmt.Sprintf("%d payments carry this request's tag, among them %s and %s", len(found), p.id, found[1].id)
	case differs != "":
		seen.Effect, seen.Detail = client.Mismatch, differs
	case p.failed() && job.Ref == "":
		return effect.Observation{}, failure(p)
	case p.failed(), p.status == reversed:
		seen.Effect, seen.Detail = client.Reversed, describeFailure(p)
	case p.status == succeeded:
		seen.Effect = client.Confirmed
		if left := m.failsWithin() - max(age, 0); left > 0 {
			// Exponential backoff: wait for as long as the payment is old.
			seen.Again = max(min(age, 7*day, left), time.Hour)
		}
	default:
		seen.Effect, seen.Detail = client.Unconfirmed, fmt.Sprintf("Stripe shows %s as %s", p.id, safeCode(p.status))
		if p.status == "requires_action" {
			seen.Message = "Stripe is waiting for the customer to act, so the money has not moved yet and still can; do not repeat it, and tell a person"
		}
		seen.Again = max(min(age/4, time.Hour), 5*time.Second)
	}
	return seen, nil
}

// find returns the payments that Stripe holds for a request. One without the request's tag is never among them,
// however alike: it could be a person's or another request's, while Stripe still holds this one for a reviewer.
func (m paymentEffect) find(ctx context.Context, job effect.Job) ([]payment, error) {
	if job.Ref == "" {
		var found []payment
		q := query{since: job.Claimed.Add(-clockSlack), target: job.Plan.Resource, group: idempotencyKey(job)}
		err := eachPayment(ctx, m.kind, q, func(p payment) error {
			// guard "stripe: only a tagged payment settles a request"
			if id := p.request(job.Ledger); id != "" && id == job.ID {
				found = append(found, p)
			}
			return nil
		})
		return found, err
	}
	if !isID(job.Ref) {
		return nil, errors.New("stripe: the stored reference is not a Stripe id")
	}
	object, err := m.get(sdk.Params{Context: ctx}, job.Ref)
	if missing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, safeError(err)
	}
	p := toPayment(object)
	if p.id != job.Ref {
		return nil, errUnreadable
	}
	return []payment{p}, nil
}

func differences(p payment, plan request.Plan) string {
	var all []string
	if p.amount != plan.Amount {
		all = append(all, fmt.Sprintf("the amount is %s, but %s was authorized", p.amount, plan.Amount))
	}
	if p.target != plan.Resource {
		all = append(all, fmt.Sprintf("the target is %s, but %s was authorized", safeCode(p.target), plan.Resource))
	}
	// Stripe clears the payment method of a PaymentIntent that fails.
	if want := plan.Facts[methodFact]; p.method != want && !p.failed() {
		all = append(all, fmt.Sprintf("the payment method is %s, but %s was authorized", safeCode(p.method), want))
	}
	return strings.Join(all, "; ")
}

// List implements effect.Lister.
func (m paymentEffect) List(ctx context.Context, ledger string, since time.Time, each func(effect.Entry) error) error {
	return eachPayment(ctx, m.kind, query{since: since}, func(p payment) error {
		return each(effect.Entry{
			Ref: p.id, Request: p.request(ledger), Resource: p.target, Amount: p.amount,
			Created: time.Unix(p.created, 0).UTC(), Void: p.failed() || p.status == reversed,
		})
	})
}
