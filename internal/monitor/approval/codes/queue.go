package codes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/worker/verifier"
	"countersign/pkg/policy"
)

// Due implements approval.Method. It returns the phones that have a code to cancel, or may have a request to be sent one for.
func (m *Method) Due(tx *ledger.ReadTx, pol *policy.Policy, version int64) (numbers []string) {
	if m.Provider == nil {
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
		if c := m.needsOf(tx, pol, version, p); c.withdraw || c.next != nil || c.more {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// needs is what a phone needs.
type needs struct {
	withdraw bool            // its code is of no more use
	next     *approval.Offer // once it is free
	more     bool            // there is no next yet, but more of the queue is left to look at
}

func (m *Method) needsOf(tx *ledger.ReadTx, pol *policy.Policy, version int64, p *phone) (c needs) {
	if tx.Policy != version { // The approvers may be others by now.
		return c
	}
	if p.Code != nil && p.live(tx, tx.Find(p.Code.Request)) {
		return c
	}
	blocked := tx.Now.Before(p.Blocked)
	// A block on sending must not keep a code alive, but a cancel that failed waits for it.
	c.withdraw = p.Code != nil && (!blocked || !p.Code.Dead)
	if hasPhone(pol, p.Number) {
		c.next, c.more = m.advance(tx, pol, version, p, blocked)
	}
	return c
}

// A cursor is how far this process has looked through a phone's queue, so that it reads each pending
// request once and not at every look. No request up to there wants a turn, unless one has been requeued since.
type cursor struct{ after, requeued, version int64 }

// cursorKey keeps two cursors for a phone, since fewer requests want a turn while it is blocked.
type cursorKey struct {
	number  string
	blocked bool
}

// advance looks through one page of the queue for the oldest request that wants a turn at the phone.
func (m *Method) advance(tx *ledger.ReadTx, pol *policy.Policy, version int64, p *phone, blocked bool) (next *approval.Offer, more bool) {
	key := cursorKey{p.Number, blocked}
	stored, _ := m.cursors.Load(key)
	at, _ := stored.(cursor)
	if at.requeued != p.Requeued || at.version != version || at.after > tx.Seq {
		at = cursor{requeued: p.Requeued, version: version}
	}
	page := tx.Open(ledger.Filter{Status: request.Pending, After: at.after, Limit: 16})
	at.after = page.Last
	more = page.More
	for _, r := range page.Requests {
		next = p.turnOf(tx, pol, r, blocked)
		if next != nil {
			at.after, more = r.Records[0]-1, false
			break
		}
	}
	m.cursors.Store(key, at)
	return next, more
}

// turnOf returns the offer for a pending request's turn at the phone, or nil if it wants none.
func (p *phone) turnOf(tx *ledger.ReadTx, pol *policy.Policy, r *request.Request, blocked bool) *approval.Offer {
	state := cmp.Or(r.Offers[p.Number], approval.Queued)
	// On a blocked phone each request still has one turn, which records why it got no code.
	wantsTurn := state == approval.Queued || state == approval.Blocked && !blocked
	if !wantsTurn || !tx.Now.Before(r.Expires) || tx.Void(r) != "" {
		return nil
	}
	for _, a := range approval.ApproversOf(r, pol) {
		if a.Phone == p.Number {
			return &approval.Offer{Request: r.ID, Approver: a}
		}
	}
	return nil
}

// Withdraw implements approval.Method. It cancels a phone's code once that is of no use.
func (m *Method) Withdraw(ctx context.Context, pol *policy.Policy, version int64, number string) error {
	wanted := func(n needs) bool { return n.withdraw }
	return m.ifNeeded(ctx, pol, version, number, wanted, func(ctx context.Context, _ needs) error { return m.retire(ctx, number) })
}

// OfferNext implements approval.Method.
func (m *Method) OfferNext(ctx context.Context, pol *policy.Policy, version int64, number string) error {
	wanted := func(n needs) bool { return n.next != nil }
	return m.ifNeeded(ctx, pol, version, number, wanted, func(ctx context.Context, n needs) error { return m.send(ctx, pol, *n.next) })
}

// ifNeeded calls do under the phone's lease, if what the phone needs is wanted both before the lease is taken and after.
func (m *Method) ifNeeded(ctx context.Context, pol *policy.Policy, version int64, number string, wanted func(needs) bool, do func(context.Context, needs) error) error {
	n, err := m.look(pol, version, number)
	if err != nil || !wanted(n) {
		return err
	}
	return m.lease(ctx, number, func(ctx context.Context) error {
		n, err := m.look(pol, version, number) // Another broker may have seen to it.
		if err != nil || !wanted(n) {
			return err
		}
		return do(ctx, n)
	})
}

// look reads the queue, a page to a transaction, until it knows what the phone needs first.
func (m *Method) look(pol *policy.Policy, version int64, number string) (n needs, err error) {
	for {
		err = m.Ledger.Read(func(tx *ledger.ReadTx) error {
			n = m.needsOf(tx, pol, version, loadPhone(tx, number))
			return nil
		})
		if err != nil || n.withdraw || !n.more {
			return n, err
		}
	}
}

// Unreachable implements approval.Method.
func (*Method) Unreachable(tx *ledger.ReadTx, pol *policy.Policy) (problems []string) {
	blocked := map[string]*phone{}
	for _, p := range phones.All(tx) {
		if tx.Now.Before(p.Blocked) {
			blocked[p.Number] = p
		}
	}
	if len(blocked) == 0 {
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
			if blocked[number] == nil {
				free[number] = true
			} else {
				why = blocked[number]
			}
		}
		if why != nil && int64(len(free)) < g.Quorum {
			problems = append(problems, fmt.Sprintf("too few of the approvers %s can be sent a code: %s", strings.Join(g.Approvers, ", "), why.refusal().Message))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(problems)))
}

// Standing implements approval.Method.
func (*Method) Standing(tx *ledger.ReadTx, pol *policy.Policy, r *request.Request) (all []operator.Approver) {
	for _, a := range approval.ApproversOf(r, pol) {
		p := loadPhone(tx, a.Phone)
		s := operator.Approver{Name: a.Name, State: cmp.Or(r.Offers[a.Phone], approval.Queued)}
		switch {
		case s.State == approval.Approved || s.State == approval.Undeliverable:
		case r.Status != request.Pending:
			continue
		case p.live(tx, r):
			s.State, s.TriesLeft, s.Until = approval.Sent, verifier.Tries-p.Code.Checks, p.Code.Until
			if p.Code.Terms.Uses > 0 {
				s.Terms = terms(p.Code.Terms)
			}
		case tx.Now.Before(p.Blocked):
			s.State, s.Until = approval.Blocked, p.Blocked
		case s.State == approval.Sent:
			s.State = approval.Lapsed
		}
		all = append(all, s)
	}
	return all
}
