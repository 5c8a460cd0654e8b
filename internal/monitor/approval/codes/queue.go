package codes

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/worker/verifier"
	"countersign/pkg/policy"
)

// Due implements approval.Courier. It returns the phones that have a code to cancel, or may have a request to be sent one for.
func (m *Method) Due(tx *ledger.ReadTx, pol *policy.Policy, version int64) (numbers []string) {
	if m.Provider == nil {
		return nil
	}
	all := map[string]*phone{}
	for _, a := range pol.Approvers {
		if a.Uses(policy.Code) {
			all[a.Phone] = &phone{Number: a.Phone}
		}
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

// getsCodes reports whether an approver who is asked is sent a code. One who is told in another way and
// can approve in another way gets a code only by asking for it, so that a request disturbs them once.
func getsCodes(r *request.Request, a *policy.Approver) bool {
	return approval.Allows(r, a, policy.Code) && (len(a.Notify()) == 0 || len(a.MethodsWithin(r.Methods)) == 1)
}

// Ask implements approval.Courier.
func (*Method) Ask(tx *ledger.Tx, r *request.Request, a *policy.Approver) {
	if r.Status == request.Pending && getsCodes(r, a) { // The phone's cursor may have passed it.
		p := loadPhone(tx.ReadTx, a.Phone)
		p.Requeued++
		phones.Put(tx, a.Phone, p)
	}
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
// request once and not at every look. No request up to there wants a turn, unless one has been requeued since, or others are on duty.
type cursor struct {
	after, requeued, version int64
	onDuty                   string
}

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
	names := p.onDuty(tx, pol)
	onDuty := strings.Join(names, " ")
	if at.requeued != p.Requeued || at.version != version || at.onDuty != onDuty || at.after > tx.Seq {
		at = cursor{requeued: p.Requeued, version: version, onDuty: onDuty}
	}
	page := tx.Open(ledger.Filter{Status: request.Pending, After: at.after, Limit: 16})
	at.after = page.Last
	more = page.More
	for _, r := range page.Requests {
		next = p.turnOf(tx, pol, r, names, blocked)
		if next != nil {
			at.after, more = r.Records[0]-1, false
			break
		}
	}
	m.cursors.Store(key, at)
	return next, more
}

// onDuty returns the names of the phone's approvers who may be disturbed now.
func (p *phone) onDuty(tx *ledger.ReadTx, pol *policy.Policy) (names []string) {
	for _, a := range pol.Approvers {
		if a.Phone == p.Number && approval.OnDuty(tx, a) {
			names = append(names, a.Name)
		}
	}
	slices.Sort(names)
	return names
}

// turnOf returns the offer for a pending request's turn at the phone, or nil if it wants none.
func (p *phone) turnOf(tx *ledger.ReadTx, pol *policy.Policy, r *request.Request, onDuty []string, blocked bool) *approval.Offer {
	state := cmp.Or(r.Offers[p.Number], approval.Queued)
	// On a blocked phone each request still has one turn, which records why it got no code.
	wantsTurn := state == approval.Queued || state == approval.Blocked && !blocked
	if !wantsTurn || !tx.Now.Before(r.Expires) || tx.Void(r) != "" {
		return nil
	}
	for _, a := range approval.ApproversOf(r, pol) {
		// A code that an operator asked for, and that another has displaced, is sent again too.
		wanted := r.Offers[p.Number] != "" || getsCodes(r, a) && !slices.Contains(r.Unasked, a.Name)
		// guard "teams: no queued code goes to someone off duty"
		if slices.Contains(onDuty, a.Name) && wanted && approval.MayVote(tx, r, a, policy.Code) == nil {
			return &approval.Offer{Request: r.ID, Approver: a}
		}
	}
	return nil
}

// Withdraw implements approval.Courier. It cancels a phone's code once that is of no use.
func (m *Method) Withdraw(ctx context.Context, pol *policy.Policy, version int64, number string) error {
	wanted := func(n needs) bool { return n.withdraw }
	return m.ifNeeded(ctx, pol, version, number, wanted, func(ctx context.Context, _ needs) error { return m.retire(ctx, number) })
}

// OfferNext implements approval.Courier.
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

// Obstacle implements approval.Method.
func (*Method) Obstacle(tx *ledger.ReadTx, _ *policy.Policy, a *policy.Approver) *approval.Obstacle {
	if p := loadPhone(tx, a.Phone); tx.Now.Before(p.Blocked) {
		return &approval.Obstacle{Why: p.refusal().Message}
	}
	return nil
}

// Describe adds what has become of an approver's code for a request, if they have had one or are to get one.
func (*Method) Describe(tx *ledger.ReadTx, r *request.Request, a *policy.Approver, s *operator.Approver) {
	if a.Phone == "" || r.Offers[a.Phone] == "" && (s.State == approval.Unasked || !getsCodes(r, a)) {
		return
	}
	p := loadPhone(tx, a.Phone)
	s.State = cmp.Or(r.Offers[a.Phone], approval.Queued)
	switch {
	case s.State == approval.Undeliverable || r.Status != request.Pending:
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
}
