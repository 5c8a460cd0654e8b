// Package codes is approval by a one-time code, which a provider sends to the approver's phone and then checks.
package codes

import (
	"cmp"
	"context"
	"sync"
	"time"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/verifier"
	"countersign/pkg/policy"
)

// Method sends codes and has them checked. A code proves a phone and not a
// request, so each phone has at most one live code, made for one request.
type Method struct {
	Ledger   *ledger.Ledger
	Provider verifier.Verifier // nil if none is set up

	phones  sync.Map // number to chan struct{}: a lock on the phone within this process
	cursors sync.Map // cursorKey to cursor
}

var (
	_ approval.Method  = (*Method)(nil)
	_ approval.Courier = (*Method)(nil)
)

// phone is the state of one number, which approvers may share.
type phone struct {
	Number  string         `json:"number"`
	Code    *code          `json:"code,omitempty"`
	Blocked time.Time      `json:"blocked,omitzero"` // no code is sent or canceled before then
	Why     reasons.Reason `json:"why,omitempty"`    // the cause of Blocked
	Sent    []time.Time    `json:"sent,omitempty"`   // in the last hour
	// Requeued counts the times that a request has gone back into its queue.
	Requeued int64 `json:"requeued,omitempty"`

	// The lease: one broker at a time talks to the provider about a phone.
	Holder    string    `json:"holder,omitempty"`
	HeldUntil time.Time `json:"held_until,omitzero"`
}

// code is what is known of a verification, which is never its digits. All of it is fixed before it is sent.
type code struct {
	SID         string             `json:"sid"`
	Request     string             `json:"request"`
	Challenge   verifier.Challenge `json:"challenge"`
	Terms       request.Terms      `json:"terms,omitzero"`
	Fingerprint string             `json:"fingerprint"`
	Until       time.Time          `json:"until"`
	Checks      int                `json:"checks"`
	Dead        bool               `json:"dead,omitempty"` // it is never checked again, and waits to be canceled
}

var (
	phones = ledger.Collection[phone]("phone")
	// verifications maps each SID ever seen to the one request that it may belong to.
	verifications = ledger.Collection[string]("verification")
)

// leaseFor bounds the calls made under one lease, with time to spare.
const leaseFor = 90 * time.Second

func loadPhone(tx *ledger.ReadTx, number string) *phone {
	if p := phones.Get(tx, number); p != nil {
		return p
	}
	return &phone{Number: number}
}

// live reports whether the phone's code may still approve r.
func (p *phone) live(tx *ledger.ReadTx, r *request.Request) bool {
	c := p.Code
	return c != nil && !c.Dead && tx.Now.Before(c.Until) && c.Checks < verifier.Tries &&
		// guard "approval: a code is for one request"
		r != nil && r.ID == c.Request && r.Status == request.Pending && tx.Void(r) == ""
}

func (p *phone) block(until time.Time, why reasons.Reason) { p.Blocked, p.Why = until, why }

// lease calls use while nothing else, on any broker, uses the phone.
func (m *Method) lease(ctx context.Context, number string, use func(context.Context) error) error {
	stored, _ := m.phones.LoadOrStore(number, make(chan struct{}, 1))
	turn, _ := stored.(chan struct{})
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		taken, err := m.tryLease(number)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if taken {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	defer m.endLease(number)
	ctx, cancel := context.WithTimeout(ctx, leaseFor*2/3)
	defer cancel()
	return use(ctx)
}

func (m *Method) tryLease(number string) (taken bool, err error) {
	err = m.Ledger.Write(func(tx *ledger.Tx) error {
		p := loadPhone(tx.ReadTx, number)
		taken = p.Holder == m.Ledger.Broker || !tx.Now.Before(p.HeldUntil)
		if taken {
			p.Holder, p.HeldUntil = m.Ledger.Broker, tx.Now.Add(leaseFor)
			phones.Put(tx, number, p)
		}
		return nil
	})
	return taken, err
}

func (m *Method) endLease(number string) {
	_ = m.update(number, func(_ *ledger.Tx, p *phone) error { // If this fails, the lease runs out.
		p.HeldUntil = time.Time{}
		return nil
	})
}

// update changes a phone under its lease. What change did is kept even if it returns a refusal.
func (m *Method) update(number string, change func(*ledger.Tx, *phone) error) (refusal error) {
	err := m.Ledger.Write(func(tx *ledger.Tx) error {
		p := loadPhone(tx.ReadTx, number)
		if p.Holder != m.Ledger.Broker {
			return context.DeadlineExceeded
		}
		refusal = change(tx, p)
		phones.Put(tx, number, p)
		return nil
	})
	if err != nil {
		return err
	}
	return refusal
}

// setOffer sets what has become of a request's code on this phone.
func (p *phone) setOffer(r *request.Request, state string) {
	was := cmp.Or(r.Offers[p.Number], approval.Queued)
	if state == approval.Queued || state == approval.Blocked && was != approval.Queued && was != approval.Blocked {
		p.Requeued++
	}
	if r.Offers == nil {
		r.Offers = map[string]string{}
	}
	r.Offers[p.Number] = state
}

func noCodes(a *policy.Approver) error {
	return wire.Refusef(reasons.MethodNotAllowed, "the policy does not let %s approve by code; their methods are %q", a.Name, a.Methods())
}
