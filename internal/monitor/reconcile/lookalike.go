package reconcile

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/budget"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
)

// heldFor is how long after a request a provider may still carry it out: Stripe's reviewers have 14 days.
const heldFor = 15 * budget.Day

// Lookalike is a payment with no tag, and the target and amount of a request whose outcome is unknown.
// The provider may have dropped the tag, or someone may have made the same payment by hand. So it settles nothing.
type Lookalike struct {
	Request string       `json:"request"`
	Action  string       `json:"action"`
	Ref     string       `json:"ref"`
	Amount  action.Money `json:"amount"`
}

// likeness is all that ties an untagged payment to a request.
type likeness struct {
	action, resource string
	amount           action.Money
}

// orphans holds the requests that have no Ref, with the untagged payments that resemble them.
// The outcome of such a request is unknown, or a person has settled it as done.
type orphans map[likeness]*alike

type alike struct {
	requests []*request.Request
	payments []effect.Entry // newest first
}

func (o orphans) add(r *request.Request) {
	key := likeness{r.Action, resource(r), r.Amount}
	if key.resource == "" {
		return
	}
	if o[key] == nil {
		o[key] = &alike{}
	}
	r.Body = nil
	o[key].requests = append(o[key].requests, r)
}

// keep holds a payment back for pairing if it resembles a request, and reports whether it did.
func (o orphans) keep(name string, e effect.Entry) bool {
	group := o[likeness{name, e.Resource, e.Amount}]
	if group == nil {
		return false
	}
	group.payments = append(group.payments, e)
	return true
}

// pairOrphans gives each request at most one payment, and each payment at most one request. The payments left over are outside ones.
func (c *comparison) pairOrphans() error {
	groups := slices.SortedFunc(maps.Values(c.orphans), func(a, b *alike) int { return cmp.Compare(a.requests[0].ID, b.requests[0].ID) })
	for _, group := range groups {
		name := group.requests[0].Action
		for _, status := range []request.Status{request.Done, request.Unknown} {
			for _, r := range slices.Backward(group.requests) {
				if r.Status == status && !c.seen[r.ID] {
					c.pair(r, group)
				}
			}
		}
		for _, e := range group.payments {
			if err := c.takeOutside(name, e); err != nil {
				return err
			}
		}
	}
	return nil
}

// pair takes from the group the newest payment that could be the request's.
func (c *comparison) pair(r *request.Request, group *alike) {
	i := slices.IndexFunc(group.payments, func(e effect.Entry) bool { return inTime(r, e.Created) })
	if i < 0 {
		return
	}
	if r.Status == request.Unknown {
		c.Lookalikes = append(c.Lookalikes, Lookalike{Request: r.ID, Action: r.Action, Ref: group.payments[i].Ref, Amount: r.Amount})
	}
	delete(c.unseen, r.ID)
	group.payments = slices.Delete(group.payments, i, i+1)
}

// inTime reports whether a payment was made after a request's claim, and before any person said that it was done.
func inTime(r *request.Request, made time.Time) bool {
	if made.Before(r.Claimed.Add(-clockSlack)) {
		return false
	}
	return r.Status == request.Unknown || made.Before(r.Settled.Add(clockSlack))
}
