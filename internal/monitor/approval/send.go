package approval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/internal/worker/verifier"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// retryAfter is how long a phone rests after the provider was busy or silent.
const retryAfter = 30 * time.Second

// Order asks for a code.
type Order struct {
	Request  string
	Approver *policy.Approver
	Channel  string // the approver's own, if empty
	Terms    request.Terms
	UID      *uint32 // who asked; nil for the queue
}

// Send issues a new code, in place of any that the phone has. The request that it displaces goes back in the queue.
func (d *Desk) Send(ctx context.Context, p *policy.Policy, o Order) error {
	return d.hold(ctx, o.Approver.Phone, func(ctx context.Context) error { return d.send(ctx, p, o) })
}

func (d *Desk) send(ctx context.Context, pol *policy.Policy, o Order) error {
	number := o.Approver.Phone
	whole, err := d.load(o.Request, number)
	if err != nil {
		return err
	}
	binding := d.Ledger.Bind(whole, whole.Body.Plan.Resolved)
	challenge, text := describe(whole, o)
	var c code
	err = d.update(number, func(tx *ledger.Tx, p *phone) error {
		r := tx.Request(o.Request)
		if err := approvable(tx, r, number); err != nil {
			return err
		}
		if err := p.admit(tx.Now, o.Approver); err != nil {
			if cmp.Or(r.Offers[number], queued) == queued {
				p.offer(r, blocked)
				tx.Move(r, request.Pending, audit.Record{Type: audit.Code, Reason: p.Why, By: o.Approver.Name, UID: o.UID})
			}
			return err
		}
		p.Sent = append(p.Sent, tx.Now)
		c = code{Request: r.ID, Challenge: challenge, Terms: o.Terms, Fingerprint: binding.Fingerprint(r, o.Terms), Until: tx.Now.Add(verifier.Lifetime)}
		return nil
	})
	if err == nil {
		err = d.retire(ctx, number)
	}
	if err != nil {
		return err
	}

	// Where the agent shares the approver's account, or the terms go beyond one
	// use, the text is what tells the person what they are agreeing to.
	essential := shared(pol, o.Approver) || o.Terms.Uses > 0
	if err = d.Backend.Describe(ctx, number, text, essential); err != nil && !essential {
		slog.Warn("the text that describes a request was not sent", "request", c.Request, "error", err)
		err = nil
	}
	if err == nil && essential {
		// The request may have ended during the wait for the text to arrive.
		ended := d.update(number, func(tx *ledger.Tx, _ *phone) error { return approvable(tx, tx.Request(c.Request), number) })
		// guard "approval: no code for a request that ended during the wait"
		if ended != nil {
			return ended
		}
	}
	if err == nil {
		var started verifier.Started
		started, err = d.start(ctx, pol, c)
		c.SID, c.Challenge.Spelt = started.SID, started.Spelt
	}
	return d.update(number, func(tx *ledger.Tx, p *phone) error {
		r := tx.Request(c.Request)
		if err == nil {
			p.Code = &c
		}
		state, refusal := p.afterSending(tx.Now, err)
		if r == nil || r.Status != request.Pending || tx.Void(r) != "" {
			return approvable(tx, r, number)
		}
		record := audit.Record{Type: audit.Code, Reason: sent, By: o.Approver.Name, UID: o.UID, Verification: c.SID, Uses: c.Terms.Uses}
		if refusal != nil {
			record.Reason = refusal.Reason
			slog.Warn("no code was sent", "request", r.ID, "approver", o.Approver.Name, "error", err)
		}
		// A channel that an operator merely tried, or the text that reuse needs, says nothing of the approver's own.
		if state == undeliverable && (c.Challenge.Channel != o.Approver.Channel || c.Terms.Uses > 0) {
			state = lapsed
		}
		p.offer(r, state)
		tx.Move(r, request.Pending, record)
		if reachable(r, pol) < r.Quorum {
			tx.Deny(r, undeliverable)
		}
		if refusal == nil {
			return nil
		}
		return about(r, refusal)
	})
}

// load returns a request that a phone could approve, with its whole call and plan. If those
// cannot be read it denies the request, which would otherwise stand at the head of the queue for ever.
func (d *Desk) load(id, number string) (r *request.Request, err error) {
	err = d.Ledger.Read(func(tx *ledger.Tx) error {
		r = tx.Request(id)
		if err := approvable(tx, r, number); err != nil {
			return err
		}
		return tx.LoadArgs(r)
	})
	if !errors.Is(err, ledger.ErrArgsLost) {
		return r, err
	}
	err = d.Ledger.Write(func(tx *ledger.Tx) error {
		if r := tx.Request(id); r != nil && r.Waiting() {
			tx.Deny(r, ledger.BadRecord)
		}
		return nil
	})
	return nil, cmp.Or(err, error(wire.Errorf(ledger.BadRecord, "what was stored of request %s is damaged, so it is denied", id)))
}

// shared reports whether an agent has the approver's account, here or on a host that has that name.
func shared(pol *policy.Policy, a *policy.Approver) bool {
	for _, s := range pol.Subjects {
		if s.Account == a.Account {
			return true
		}
	}
	return pol.SubjectOf(a.UID) != nil
}

// start returns a verification that is new, both to the provider and to the ledger.
// One that is not has a code that was sent for something else, so it is canceled.
func (d *Desk) start(ctx context.Context, pol *policy.Policy, c code) (verifier.Started, error) {
	for range 2 {
		started, err := d.Backend.Start(ctx, c.Challenge)
		if err != nil {
			return verifier.Started{}, err
		}
		if err := d.claimSpelling(pol, c.Challenge.Phone, started.Spelt); err != nil {
			return verifier.Started{}, errors.Join(err, d.Backend.Cancel(ctx, started.SID))
		}
		err = d.Ledger.Write(func(tx *ledger.Tx) error {
			if verifications.Get(tx, started.SID) == nil {
				verifications.Put(tx, started.SID, &c.Request)
			} else {
				started.Fresh = false
			}
			return nil
		})
		if err == nil && started.Fresh {
			return started, nil
		}
		err = errors.Join(err, d.Backend.Cancel(ctx, started.SID))
		if err != nil {
			return verifier.Started{}, fmt.Errorf("an earlier code could not be canceled: %v", err) //nolint:errorlint // Whatever the cause, try again later.
		}
	}
	return verifier.Started{}, fmt.Errorf("%w: it keeps resending an earlier code", verifier.ErrLockedOut)
}

// admit says whether the phone may be sent a code now.
func (p *phone) admit(now time.Time, a *policy.Approver) error {
	p.Sent = slices.DeleteFunc(p.Sent, func(at time.Time) bool { return !now.Before(at.Add(time.Hour)) })
	if over := int64(len(p.Sent)) - a.TextsPerHour; over >= 0 && !now.Before(p.Blocked) {
		p.block(p.Sent[over].Add(time.Hour), "too_many_texts")
	}
	if now.Before(p.Blocked) {
		return p.refusal()
	}
	return nil
}

func (p *phone) refusal() *wire.Error {
	cause := map[string]string{
		"too_many_texts": "this phone has had its texts_per_hour",
		"locked_out":     "this phone is locked out, after too many wrong codes or sends",
		"provider_busy":  "the provider is busy",
		"provider_lost":  "the provider did not answer",
	}[p.Why]
	e := wire.Refusef(p.Why, "%s; a new code can be sent after %s", cause, p.Blocked.Add(time.Second).Format("15:04:05 UTC"))
	e.RetryAt = p.Blocked
	return e
}

func (p *phone) afterSending(now time.Time, err error) (state string, refusal *wire.Error) {
	switch {
	case err == nil:
		return sent, nil
	case errors.Is(err, verifier.ErrUndeliverable):
		return undeliverable, wire.Refusef(undeliverable, "%v; check the approver's number and the provider's settings", err)
	case errors.Is(err, verifier.ErrLockedOut):
		p.block(now.Add(verifier.Lifetime), "locked_out")
	case errors.Is(err, verifier.ErrThrottled):
		p.block(now.Add(retryAfter), "provider_busy")
	default:
		p.block(now.Add(retryAfter), "provider_lost")
	}
	return blocked, p.refusal()
}

// reachable counts the phones that have approved r or still could.
func reachable(r *request.Request, p *policy.Policy) int {
	numbers := map[string]bool{}
	for _, a := range approversOf(r, p) {
		if r.Offers[a.Phone] != undeliverable {
			numbers[a.Phone] = true
		}
	}
	return len(numbers)
}

// retire ends the phone's code, if it has one: first in the ledger, then at the provider.
func (d *Desk) retire(ctx context.Context, number string) error {
	var sid string
	err := d.update(number, func(tx *ledger.Tx, p *phone) error {
		if p.Code == nil {
			return nil
		}
		if r := tx.Find(p.Code.Request); r != nil && r.Status == request.Pending && r.Offers[number] == sent {
			state := lapsed
			if p.live(tx, r) {
				state = queued
			}
			p.offer(r, state)
			tx.Move(r, request.Pending, audit.Record{Type: audit.Code, Reason: state, Verification: p.Code.SID})
		}
		sid, p.Code.Dead = p.Code.SID, true
		return nil
	})
	if err != nil || sid == "" {
		return err
	}
	err = d.Backend.Cancel(ctx, sid)
	return d.update(number, func(tx *ledger.Tx, p *phone) error {
		if err != nil && tx.Now.Before(p.Code.Until) {
			p.block(tx.Now.Add(retryAfter), "provider_lost")
			return p.refusal()
		}
		p.Code = nil
		return nil
	})
}

// describe returns what the phone is shown. None of it is the agent's prose.
func describe(r *request.Request, o Order) (verifier.Challenge, string) {
	plan := r.Body.Plan
	c := verifier.Challenge{Phone: o.Approver.Phone, Channel: cmp.Or(o.Channel, o.Approver.Channel), Amount: r.Action}
	if r.Amount.Minor > 0 {
		c.Amount = r.Amount.String()
	}
	c.Payee = display.Cut(display.Line(cmp.Or(strings.Join(plan.Destinations, " "), plan.Resource)), 60) + " " + r.ID
	text := fmt.Sprintf("Countersign: the next code approves request %s from %s: %s.", r.ID, cmp.Or(r.Subject, "an administrator"), display.Cut(display.Line(r.Summary), 300))
	if o.Terms.Uses > 0 {
		c.Amount += fmt.Sprintf(" x%d for %s", o.Terms.Uses, display.FormatSpan(o.Terms.For))
		text += " It is REUSABLE: " + terms(o.Terms) + "."
	}
	return c, text
}

func terms(t request.Terms) string {
	return fmt.Sprintf("up to %d uses within %s, each to the same target and no larger", t.Uses, display.FormatSpan(t.For))
}
