package stripe

import (
	"context"
	"net/http"

	sdk "github.com/stripe/stripe-go/v76"
)

// refunds adds up a charge's refunds that have not failed, in minor units.
type refunds struct {
	total     int64
	elsewhere int64 // of total, those that this ledger did not make
	released  int64 // of elsewhere, what only gave back the uncaptured part of an authorization
}

// left returns how much of the charge can still be refunded.
func (r refunds) left(ch *sdk.Charge) int64 {
	return max(min(ch.AmountCaptured-(r.total-r.released), ch.Amount-ch.AmountRefunded), 0)
}

// refundsOf adds up the list, and does not subtract ours from the charge's total: one of ours could land between the two reads.
func (k refundKind) refundsOf(ctx context.Context, ch *sdk.Charge, ledger string) (refunds, error) {
	var sum refunds
	if ch.AmountRefunded == 0 {
		return sum, nil
	}
	var oldest payment
	err := eachPayment(ctx, k, query{target: ch.ID}, func(p payment) error {
		if p.failed() {
			return nil
		}
		oldest = p
		sum.total += p.amount.Minor
		if p.request(ledger) == "" {
			sum.elsewhere += p.amount.Minor
		}
		return nil
	})
	if err != nil {
		return sum, err
	}
	sum.released, err = k.released(ctx, ch, oldest)
	return sum, err
}

// released returns the amount of a charge's oldest refund if that is the release of a partial capture, or else 0.
// A capture made with an API version before 2025-03-31 leaves such a refund, and a later one does not.
// The version that reads the charge makes no difference.
func (k refundKind) released(ctx context.Context, ch *sdk.Charge, oldest payment) (int64, error) {
	uncaptured := ch.Amount - ch.AmountCaptured
	if uncaptured == 0 || oldest.amount.Minor != uncaptured || oldest.tags[requestTag] != "" {
		return 0, nil
	}
	// Only its balance transaction tells a release from a true refund of the same amount.
	params := &sdk.RefundParams{Params: sdk.Params{Context: ctx}}
	params.AddExpand("balance_transaction")
	r, err := k.refunds.Get(oldest.id, params)
	switch {
	case httpStatus(err) == http.StatusForbidden:
		// The key may not read the balance. A release is far more likely, and Stripe refuses a refund of more than is left.
		return uncaptured, nil
	case err != nil:
		return 0, safeError(err)
	case r.BalanceTransaction != nil && r.BalanceTransaction.ReportingCategory == sdk.BalanceTransactionReportingCategoryRefund:
		return 0, nil
	}
	return uncaptured, nil
}
