package approval

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/worker/verifier"
	"countersign/pkg/policy"
)

// Untended returns the phones that have a code to cancel, or may have a request to be sent one for.
func (d *Desk) Untended(tx *ledger.Tx, pol *policy.Policy, version int64) (numbers []string) {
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
		if c := d.chores(tx, pol, version, p); c.retire || c.next != nil || c.more {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// chores is what a phone needs.
type chores struct {
	retire bool   // its code is of no more use
	next   *Order // once it is free
	more   bool   // there is no next yet, but more of the queue is left to look at
}

func (d *Desk) chores(tx *ledger.Tx, pol *policy.Policy, version int64, p *phone) (c chores) {
	if tx.Policy != version { // The approvers may be others by now.
		return c
	}
	if p.Code != nil && p.live(tx, tx.Find(p.Code.Request)) {
		return c
	}
	resting := tx.Now.Before(p.Blocked)
	// A block on sending must not keep a code alive, but a cancel that failed waits for it.
	c.retire = p.Code != nil && (!resting || !p.Code.Dead)
	if hasPhone(pol, p.Number) {
		c.next, c.more = d.advance(tx, pol, version, p, resting)
	}
	return c
}

// A cursor is how far this process has looked through a phone's queue, so that it reads each pending
// request once and not at every look. No request up to there wants a turn, unless one has been requeued since.
type cursor struct{ after, requeued, version int64 }

// cursorKey keeps two cursors for a phone, since fewer requests want a turn while it rests.
type cursorKey struct {
	number  string
	resting bool
}

// advance looks through one page of the queue for the oldest request that wants a turn at the phone.
func (d *Desk) advance(tx *ledger.Tx, pol *policy.Policy, version int64, p *phone, resting bool) (next *Order, more bool) {
	key := cursorKey{p.Number, resting}
	stored, _ := d.cursors.Load(key)
	at, _ := stored.(cursor)
	if at.requeued != p.Requeued || at.version != version || at.after > tx.Seq {
		at = cursor{requeued: p.Requeued, version: version}
	}
	page := tx.Open(ledger.Filter{Status: request.Pending, After: at.after, Limit: 16})
	at.after, more = page.Last, page.More
	for _, r := range page.Requests {
		next = p.turnOf(tx, pol, r, resting)
		if next != nil {
			at.after, more = r.Records[0]-1, false
			break
		}
	}
	d.cursors.Store(key, at)
	return next, more
}

// turnOf returns the order for a pending request's turn at the phone, or nil if it wants none.
func (p *phone) turnOf(tx *ledger.Tx, pol *policy.Policy, r *request.Request, resting bool) *Order {
	state := cmp.Or(r.Offers[p.Number], queued)
	// On a blocked phone each request still has one turn, which records why it got no code.
	wantsTurn := state == queued || state == blocked && !resting
	if !wantsTurn || !tx.Now.Before(r.Expires) || tx.Void(r) != "" {
		return nil
	}
	for _, a := range approversOf(r, pol) {
		if a.Phone == p.Number {
			return &Order{Request: r.ID, Approver: a}
		}
	}
	return nil
}

// Tend cancels a phone's code once it is of no use, and sends one for the oldest request that has not had its turn.
func (d *Desk) Tend(ctx context.Context, pol *policy.Policy, version int64, number string) error {
	look := func() (c chores, err error) {
		for more := true; more && err == nil; more = c.more && !c.retire {
			err = d.Ledger.Read(func(tx *ledger.Tx) error {
				c = d.chores(tx, pol, version, loadPhone(tx, number))
				return nil
			})
		}
		return c, err
	}
	if c, err := look(); err != nil || !c.retire && c.next == nil {
		return err
	}
	return d.hold(ctx, number, func(ctx context.Context) error {
		c, err := look() // Another broker may have seen to it.
		if err == nil && c.retire {
			err = d.retire(ctx, number)
		}
		if err == nil && c.next != nil {
			err = d.send(ctx, pol, *c.next)
		}
		return err
	})
}

// Unreachable names each set of approvers of which too few can be sent a code now.
func Unreachable(tx *ledger.Tx, pol *policy.Policy) (problems []string) {
	resting := map[string]*phone{}
	for _, p := range phones.All(tx) {
		if tx.Now.Before(p.Blocked) {
			resting[p.Number] = p
		}
	}
	if len(resting) == 0 {
		return nil
	}
	for _, g := range append([]*policy.Grant{pol.Admin}, pol.Grants...) {
		if g == nil {
			continue
		}
		free := map[string]bool{}
		var why *phone
		for _, name := range g.Approvers {
			number := pol.Approvers[name].Phone
			if resting[number] == nil {
				free[number] = true
			} else {
				why = resting[number]
			}
		}
		if why != nil && int64(len(free)) < g.Quorum {
			problems = append(problems, fmt.Sprintf("too few of the approvers %s can be sent a code: %s", strings.Join(g.Approvers, ", "), why.refusal().Message))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(problems)))
}

// Standing returns where each of a request's approvers stands.
func Standing(tx *ledger.Tx, pol *policy.Policy, r *request.Request) (all []operator.Approver) {
	for _, a := range approversOf(r, pol) {
		p := loadPhone(tx, a.Phone)
		s := operator.Approver{Name: a.Name, State: cmp.Or(r.Offers[a.Phone], queued)}
		switch {
		case s.State == approved || s.State == undeliverable:
		case r.Status != request.Pending:
			continue
		case p.live(tx, r):
			s.State, s.TriesLeft, s.Until = sent, verifier.Tries-p.Code.Checks, p.Code.Until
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
