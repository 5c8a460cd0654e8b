package stripe

import (
	"context"
	"time"

	sdk "github.com/stripe/stripe-go/v76"
)

// query selects payments. Its zero fields select everything.
type query struct {
	since  time.Time
	target string
	group  string // transfers only
}

func (q query) created() *sdk.RangeQueryParams {
	if q.since.Unix() <= 0 {
		return nil
	}
	return &sdk.RangeQueryParams{GreaterThanOrEqual: q.since.Unix()}
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// eachPayment visits every payment that q selects, or fails. It turns the pages itself,
// because the SDK's iterator panics on an empty page that promises more.
func eachPayment(ctx context.Context, k kind, q query, each func(payment) error) error {
	after := ""
	for {
		it := k.page(sdk.ListParams{Context: ctx, Limit: sdk.Int64(100), Single: true, StartingAfter: optional(after)}, q)
		last := after
		for it.Next() {
			p := toPayment(it.Current())
			if !isID(p.id) {
				return errUnreadable
			}
			if err := each(p); err != nil {
				return err
			}
			last = p.id
		}
		switch {
		case it.Err() != nil:
			return safeError(it.Err())
		case !it.Meta().HasMore:
			return nil
		case last == after:
			return errUnreadable
		}
		after = last
	}
}
