// Package approval ties codes on phones to requests.
package approval

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/worker/verifier"
	"countersign/pkg/policy"
)

// Desk sends codes and has them checked. A code proves a phone and not a
// request, so each phone has at most one live code, made for one request.
type Desk struct {
	Ledger  *ledger.Ledger
	Backend verifier.Verifier // nil if none is set up
	Shows   bool              // the phone is told what a code is for

	phones  sync.Map // number to chan struct{}: this process's turn at it
	cursors sync.Map // cursorKey to cursor
}

// phone is the state of one number, which approvers may share.
type phone struct {
	Number  string      `json:"number"`
	Code    *code       `json:"code,omitempty"`
	Blocked time.Time   `json:"blocked,omitzero"` // no code is sent or canceled before then
	Why     string      `json:"why,omitempty"`    // it is blocked
	Sent    []time.Time `json:"sent,omitempty"`   // in the last hour
	// Requeued counts the times that a request has gone back into its queue.
	Requeued int64 `json:"requeued,omitempty"`

	// One broker at a time talks to the provider about a phone.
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
	phones = ledger.Kind[phone]("phone")
	// verifications maps each SID ever seen to the one request that it may belong to.
	verifications = ledger.Kind[string]("verification")
)

// What became of a request's code on one phone. With no offer, the request is queued.
const (
	queued        = "queued"
	sent          = "sent"
	lapsed        = "lapsed"
	blocked       = "blocked" // sending failed, and will be tried again
	undeliverable = "undeliverable"
	approved      = "approved"
)

// holdFor bounds the calls made while a phone is held, with time to spare.
const holdFor = 90 * time.Second

func loadPhone(tx *ledger.Tx, number string) *phone {
	if p := phones.Get(tx, number); p != nil {
		return p
	}
	return &phone{Number: number}
}

// live reports whether the phone's code may still approve r.
func (p *phone) live(tx *ledger.Tx, r *request.Request) bool {
	c := p.Code
	return c != nil && !c.Dead && tx.Now.Before(c.Until) && c.Checks < verifier.Tries &&
		// guard "approval: a code is for one request"
		r != nil && r.ID == c.Request && r.Status == request.Pending && tx.Void(r) == ""
}

func (p *phone) block(until time.Time, why string) { p.Blocked, p.Why = until, why }

// hold calls use while nothing else, on any broker, uses the phone.
func (d *Desk) hold(ctx context.Context, number string, use func(context.Context) error) error {
	stored, _ := d.phones.LoadOrStore(number, make(chan struct{}, 1))
	turn, _ := stored.(chan struct{})
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for held := false; !held; {
		err := d.Ledger.Write(func(tx *ledger.Tx) error {
			p := loadPhone(tx, number)
			if held = p.Holder == d.Ledger.Broker || !tx.Now.Before(p.HeldUntil); held {
				p.Holder, p.HeldUntil = d.Ledger.Broker, tx.Now.Add(holdFor)
				phones.Put(tx, number, p)
			}
			return nil
		})
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if !held {
			time.Sleep(50 * time.Millisecond)
		}
	}
	// If this fails, the hold runs out.
	defer d.update(number, func(_ *ledger.Tx, p *phone) error { p.HeldUntil = time.Time{}; return nil }) //nolint:errcheck
	ctx, cancel := context.WithTimeout(ctx, holdFor*2/3)
	defer cancel()
	return use(ctx)
}

// update changes a held phone. What change did is kept even if it returns a refusal.
func (d *Desk) update(number string, change func(*ledger.Tx, *phone) error) (refusal error) {
	err := d.Ledger.Write(func(tx *ledger.Tx) error {
		p := loadPhone(tx, number)
		if p.Holder != d.Ledger.Broker {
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

// offer sets what has become of a request's code on this phone.
func (p *phone) offer(r *request.Request, state string) {
	was := cmp.Or(r.Offers[p.Number], queued)
	if state == queued || state == blocked && was != queued && was != blocked {
		p.Requeued++
	}
	if r.Offers == nil {
		r.Offers = map[string]string{}
	}
	r.Offers[p.Number] = state
}

// approversOf returns a request's approvers. A change of policy voids what is pending, so for those they all exist.
func approversOf(r *request.Request, p *policy.Policy) []*policy.Approver {
	var all []*policy.Approver
	for _, name := range r.Approvers {
		all = append(all, p.Approvers[name])
	}
	return slices.DeleteFunc(all, func(a *policy.Approver) bool { return a == nil })
}
