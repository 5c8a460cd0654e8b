package approval

import (
	"cmp"
	"context"
	"slices"

	"countersign/internal/ledger"
	"countersign/internal/operator"
	"countersign/pkg/policy"
)

// Untended returns the phones that have a code to cancel or a request to be sent one for.
func (d *Desk) Untended(tx *ledger.Tx, pol *policy.Policy, open []*ledger.Request) (numbers []string) {
	if d.Backend == nil {
		return nil
	}
	all := map[string]*phone{}
	for _, a := range pol.Approvers {
		all[a.Phone] = &phone{Number: a.Phone}
	}
	for _, p := range phones.All(tx) {
		all[p.Number] = p
	}
	for number, p := range all {
		if retire, next := p.chores(tx, pol, open); retire || next != nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// chores says whether the phone's code is of no more use, and which request is next once the phone is free.
func (p *phone) chores(tx *ledger.Tx, pol *policy.Policy, open []*ledger.Request) (retire bool, next *Order) {
	if slices.ContainsFunc(open, func(r *ledger.Request) bool { return p.live(r, tx.Now) }) {
		return false, nil
	}
	resting := tx.Now.Before(p.Blocked)
	// A block on sending must not keep a code alive, but a cancel that failed waits for it.
	retire = p.Code != nil && (!resting || !p.Code.Dead)
	for _, r := range open {
		state := cmp.Or(r.Offers[p.Number], queued)
		// On a blocked phone each request still has one turn, which records why it got no code.
		if r.Status != ledger.Pending || !tx.Now.Before(r.Expires) || state != queued && (state != blocked || resting) {
			continue
		}
		for _, a := range approversOf(r, pol) {
			if a.Phone == p.Number {
				return retire, &Order{Request: r.ID, Approver: a}
			}
		}
	}
	return retire, nil
}

// Tend cancels a phone's code once it is of no use, and sends one for the oldest request that has not had its turn.
func (d *Desk) Tend(ctx context.Context, pol *policy.Policy, version int64, number string) error {
	return d.hold(ctx, number, func(ctx context.Context) error {
		var retire bool
		var next *Order
		err := d.Ledger.Read(func(tx *ledger.Tx) error {
			if open := tx.Open(); !slices.ContainsFunc(open, func(r *ledger.Request) bool { return r.Status == ledger.Pending && r.Policy != version }) {
				retire, next = loadPhone(tx, number).chores(tx, pol, open)
			}
			return nil
		})
		if err == nil && retire {
			err = d.retire(ctx, number)
		}
		if err == nil && next != nil {
			err = d.send(ctx, pol, *next)
		}
		return err
	})
}

// Standing returns where each of a request's approvers stands.
func Standing(tx *ledger.Tx, pol *policy.Policy, r *ledger.Request) (all []operator.Approver) {
	for _, a := range approversOf(r, pol) {
		p := loadPhone(tx, a.Phone)
		s := operator.Approver{Name: a.Name, State: cmp.Or(r.Offers[a.Phone], queued)}
		switch {
		case s.State == approved || s.State == undeliverable:
		case r.Status != ledger.Pending:
			continue
		case p.live(r, tx.Now):
			s.State, s.TriesLeft, s.Until = sent, Tries-p.Code.Checks, p.Code.Until
			if p.Code.Terms.Uses > 0 {
				s.Terms = terms(p.Code.Terms)
			}
		case tx.Now.Before(p.Blocked):
			s.State, s.Until = blocked, p.Blocked
		case s.State == sent:
			s.State = lapsed
		}
		all = append(all, s)
	}
	return all
}
