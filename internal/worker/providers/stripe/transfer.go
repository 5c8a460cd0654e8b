package stripe

import (
	"context"
	"fmt"
	"time"

	sdk "github.com/stripe/stripe-go/v76"

	"countersign/internal/request"
	"countersign/internal/worker/effect"
)

type transferKind struct{ *Client }

func (transferKind) Name(job effect.Job) (request.Plan, error) {
	plan := planFor(job, "destination")
	if !isID(plan.Resource, "acct") {
		return plan, badID("destination", "a connected account (acct_...)")
	}
	return plan, nil
}

// Inspect checks that the destination is connected. The balance is not among the facts, as
// every payment changes it; Stripe checks it when the transfer is made.
func (k transferKind) Inspect(ctx context.Context, _ effect.Job, plan request.Plan) (request.Plan, error) {
	id, amount := plan.Resource, plan.Amount
	account, err := k.accounts.GetByID(id, &sdk.AccountParams{Params: sdk.Params{Context: ctx}})
	if err != nil {
		return plan, fetchError(err, "connected account", id)
	}
	if account.ID != id {
		return plan, errUnreadable
	}
	plan.Summary = fmt.Sprintf("transfer %s to account %s", amount, id)
	plan.Preview = []request.Field{
		{Label: "Transfer", Value: amount.String()},
		{Label: "To account", Value: id},
		{Label: "Stripe mode", Value: k.mode},
	}
	return plan, nil
}

func (k transferKind) create(p sdk.Params, job effect.Job) (any, error) {
	return k.transfers.New(&sdk.TransferParams{
		Params: p, Metadata: tags(job),
		Amount: &job.Plan.Amount.Minor, Currency: currencyParam(job.Plan.Amount),
		Destination: &job.Plan.Resource, TransferGroup: sdk.String(idempotencyKey(job)),
	})
}

func (k transferKind) get(p sdk.Params, id string) (any, error) {
	return k.transfers.Get(id, &sdk.TransferParams{Params: p})
}

// page selects by group and not by target, so it also finds a transfer that went astray.
func (k transferKind) page(p sdk.ListParams, q query) *sdk.Iter {
	return k.transfers.List(&sdk.TransferListParams{ListParams: p, CreatedRange: q.created(), TransferGroup: optional(q.group)}).Iter
}

func (transferKind) failsWithin() time.Duration { return 0 }

// fromTransfer supplies a status, as a transfer has none: if it exists, the money has moved.
func fromTransfer(t *sdk.Transfer) payment {
	p := payment{id: t.ID, amount: money(t.Amount, t.Currency), status: succeeded, created: t.Created, tags: t.Metadata, group: t.TransferGroup}
	if t.Reversed {
		p.status = reversed
	}
	if t.Destination != nil {
		p.target = t.Destination.ID
	}
	return p
}
