package codes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/identity"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/internal/worker/verifier"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// retryAfter is how long a phone is blocked after the provider was busy or silent.
const retryAfter = 30 * time.Second

// Offer sends a new code, in place of any that the phone has. The request that it displaces goes back in the queue.
func (m *Method) Offer(ctx context.Context, p *policy.Policy, o approval.Offer) error {
	if o.Channel != "" && o.Channel != "sms" && o.Channel != "call" {
		return wire.Errorf(reasons.Invalid, "the channel is sms or call")
	}
	if !o.Approver.Uses(policy.Code) {
		return noCodes(o.Approver)
	}
	return m.lease(ctx, o.Approver.Phone, func(ctx context.Context) error { return m.send(ctx, p, o) })
}

// send fixes a code's terms, cancels the phone's last code, describes the request, and only then has the code sent.
func (m *Method) send(ctx context.Context, pol *policy.Policy, o approval.Offer) error {
	number := o.Approver.Phone
	whole, err := m.load(o)
	if err != nil {
		return err
	}
	binding := m.Ledger.Bind(whole, whole.Body.Plan.Resolved)
	challenge, text := describe(whole, o)
	c := code{Request: whole.ID, Challenge: challenge, Terms: o.Terms}
	err = m.update(number, func(tx *ledger.Tx, p *phone) error {
		r := tx.Request(o.Request)
		if err := p.countText(tx, r, o); err != nil {
			return err
		}
		c.Fingerprint, c.Until = binding.Fingerprint(r, o.Terms), tx.Now.Add(verifier.Lifetime)
		return nil
	})
	if err != nil {
		return err
	}
	if err := m.retire(ctx, number); err != nil {
		return err
	}

	// Where the agent shares the approver's account, or the terms go beyond one
	// use, the text is what tells the person what they are agreeing to.
	essential := identity.SharesWithAgent(pol, o.Approver) || o.Terms.Uses > 0
	failure := m.Provider.Describe(ctx, number, text, essential)
	if failure != nil && !essential {
		slog.Warn("the text that describes a request was not sent", "request", c.Request, "error", failure)
		failure = nil
	}
	if failure == nil && essential {
		// The request may have ended during the wait for the text to arrive.
		ended := m.update(number, func(tx *ledger.Tx, _ *phone) error {
			return approval.MayVote(tx.ReadTx, tx.Request(c.Request), o.Approver, policy.Code)
		})
		// guard "approval: no code for a request that ended during the wait"
		if ended != nil {
			return ended
		}
	}
	if failure == nil {
		var started verifier.Started
		started, failure = m.start(ctx, pol, c)
		c.SID, c.Challenge.Spelt = started.SID, started.Spelt
	}
	return m.update(number, func(tx *ledger.Tx, p *phone) error { return p.recordSend(tx, pol, o, c, failure) })
}

// countText counts a code against the phone's texts for the hour, or says why none may be sent. A request's first refusal is logged.
func (p *phone) countText(tx *ledger.Tx, r *request.Request, o approval.Offer) error {
	if err := approval.MayVote(tx.ReadTx, r, o.Approver, policy.Code); err != nil {
		return err
	}
	refusal := p.admit(tx.Now, o.Approver)
	if refusal == nil {
		p.Sent = append(p.Sent, tx.Now)
		return nil
	}
	if cmp.Or(r.Offers[p.Number], approval.Queued) == approval.Queued {
		p.setOffer(r, approval.Blocked)
		askAnother(tx, r, o)
		tx.Move(r, request.Pending, o.By.Stamp(audit.Record{Type: audit.Code, Reason: string(p.Why), By: o.Approver.Name}))
	}
	return refusal
}

// recordSend keeps a code that was sent, or the failure to send it. It denies a request that too few people can still be asked about.
func (p *phone) recordSend(tx *ledger.Tx, pol *policy.Policy, o approval.Offer, c code, failure error) error {
	r := tx.Request(c.Request)
	if failure == nil {
		p.Code = &c
	}
	state, refusal := p.afterSending(tx.Now, failure)
	if r == nil || r.Status != request.Pending || tx.Void(r) != "" {
		return approval.Pending(tx.ReadTx, r)
	}
	record := o.By.Stamp(audit.Record{Type: audit.Code, Reason: approval.Sent, By: o.Approver.Name, Verification: c.SID, Uses: c.Terms.Uses})
	if refusal != nil {
		record.Reason = refusal.Reason
		slog.Warn("no code was sent", "request", r.ID, "approver", o.Approver.Name, "error", failure)
	}
	// A channel that an operator merely tried, or the text that reuse needs, says nothing of the approver's own.
	if state == approval.Undeliverable && (c.Challenge.Channel != o.Approver.Channel || c.Terms.Uses > 0) {
		state = approval.Lapsed
	}
	if state != approval.Sent && cmp.Or(r.Offers[p.Number], approval.Queued) == approval.Queued {
		askAnother(tx, r, o)
	}
	p.setOffer(r, state)
	tx.Move(r, request.Pending, record)
	if reachable(r, pol) < r.Quorum {
		tx.Deny(r, reasons.Undeliverable)
	}
	if refusal == nil {
		return nil
	}
	return approval.About(r, refusal)
}

// askAnother passes a request on after its turn at a phone has failed. An operator who asked for a code is told so instead.
func askAnother(tx *ledger.Tx, r *request.Request, o approval.Offer) {
	if o.By == nil {
		approval.AskAnother(tx, r)
	}
}

// load returns a request that a phone could approve, with its whole call and plan. If those
// cannot be read it denies the request, which would otherwise stand at the head of the queue for ever.
func (m *Method) load(o approval.Offer) (r *request.Request, err error) {
	id := o.Request
	err = m.Ledger.Read(func(tx *ledger.ReadTx) error {
		r = tx.Request(id)
		if err := approval.MayVote(tx, r, o.Approver, policy.Code); err != nil {
			return err
		}
		return tx.LoadArgs(r)
	})
	if !errors.Is(err, ledger.ErrArgsLost) {
		return r, err
	}
	err = m.Ledger.Write(func(tx *ledger.Tx) error {
		if r := tx.Request(id); r != nil && r.Waiting() {
			tx.Deny(r, reasons.BadRecord)
		}
		return nil
	})
	return nil, cmp.Or(err, error(wire.Errorf(reasons.BadRecord, "what was stored of request %s is damaged, so it is denied", id)))
}

// start returns a verification that is new, both to the provider and to the ledger.
// One that is not has a code that was sent for something else, so it is canceled.
func (m *Method) start(ctx context.Context, pol *policy.Policy, c code) (verifier.Started, error) {
	for range 2 {
		started, err := m.Provider.Start(ctx, c.Challenge)
		if err != nil {
			return verifier.Started{}, err
		}
		if err := m.claimSpelling(pol, c.Challenge.Phone, started.Spelt); err != nil {
			return verifier.Started{}, errors.Join(err, m.Provider.Cancel(ctx, started.SID))
		}
		err = m.Ledger.Write(func(tx *ledger.Tx) error {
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
		err = errors.Join(err, m.Provider.Cancel(ctx, started.SID))
		if err != nil {
			return verifier.Started{}, fmt.Errorf("an earlier code could not be canceled: %v", err) //nolint:errorlint // Whatever the cause, try again later.
		}
	}
	return verifier.Started{}, fmt.Errorf("%w: it keeps resending an earlier code", verifier.ErrLockedOut)
}

// admit says whether the phone may be sent a code now.
func (p *phone) admit(now time.Time, a *policy.Approver) error {
	p.Sent = slices.DeleteFunc(p.Sent, func(at time.Time) bool { return !now.Before(at.Add(time.Hour)) })
	over := int64(len(p.Sent)) - a.TextsPerHour
	if over >= 0 && !now.Before(p.Blocked) {
		p.block(p.Sent[over].Add(time.Hour), reasons.TooManyTexts)
	}
	if now.Before(p.Blocked) {
		return p.refusal()
	}
	return nil
}

func (p *phone) refusal() *wire.Error {
	cause := map[reasons.Reason]string{
		reasons.TooManyTexts: "this phone has had its texts_per_hour",
		reasons.LockedOut:    "this phone is locked out, after too many wrong codes or sends",
		reasons.ProviderBusy: "the provider is busy",
		reasons.ProviderLost: "the provider did not answer",
	}[p.Why]
	e := wire.Refusef(p.Why, "%s; a new code can be sent after %s", cause, p.Blocked.Add(time.Second).Format("15:04:05 UTC"))
	e.RetryAt = p.Blocked
	return e
}

func (p *phone) afterSending(now time.Time, err error) (state string, refusal *wire.Error) {
	switch {
	case err == nil:
		return approval.Sent, nil
	case errors.Is(err, verifier.ErrUndeliverable):
		return approval.Undeliverable, wire.Refusef(reasons.Undeliverable, "%v; check the approver's number and the provider's settings", err)
	case errors.Is(err, verifier.ErrLockedOut):
		p.block(now.Add(verifier.Lifetime), reasons.LockedOut)
	case errors.Is(err, verifier.ErrThrottled):
		p.block(now.Add(retryAfter), reasons.ProviderBusy)
	default:
		p.block(now.Add(retryAfter), reasons.ProviderLost)
	}
	return approval.Blocked, p.refusal()
}

// reachable counts the people who have approved r or still could.
func reachable(r *request.Request, p *policy.Policy) int {
	var names []string
	for _, a := range approval.ApproversOf(r, p) {
		onlyByCode := slices.Equal(a.MethodsWithin(r.Methods), []policy.Method{policy.Code})
		if !onlyByCode || r.Offers[a.Phone] != approval.Undeliverable {
			names = append(names, a.Name)
		}
	}
	return p.People(names, r.Methods)
}

// retire ends the phone's code, if it has one: first in the ledger, then at the provider.
func (m *Method) retire(ctx context.Context, number string) error {
	var sid string
	err := m.update(number, func(tx *ledger.Tx, p *phone) error {
		if p.Code == nil {
			return nil
		}
		if r := tx.Find(p.Code.Request); r != nil && r.Status == request.Pending && r.Offers[number] == approval.Sent {
			state := approval.Lapsed
			if p.live(tx.ReadTx, r) {
				state = approval.Queued
			}
			p.setOffer(r, state)
			tx.Move(r, request.Pending, audit.Record{Type: audit.Code, Reason: state, Verification: p.Code.SID})
		}
		sid = p.Code.SID
		p.Code.Dead = true
		return nil
	})
	if err != nil || sid == "" {
		return err
	}
	err = m.Provider.Cancel(ctx, sid)
	return m.update(number, func(tx *ledger.Tx, p *phone) error {
		if err != nil && tx.Now.Before(p.Code.Until) {
			p.block(tx.Now.Add(retryAfter), reasons.ProviderLost)
			return p.refusal()
		}
		p.Code = nil
		return nil
	})
}

// describe returns what the phone is shown. It has the summary of the effect, and never the agent's reason.
func describe(r *request.Request, o approval.Offer) (verifier.Challenge, string) {
	plan := r.Body.Plan
	c := verifier.Challenge{Phone: o.Approver.Phone, Channel: cmp.Or(o.Channel, o.Approver.Channel), Amount: r.Action}
	if r.Amount.Minor > 0 {
		c.Amount = r.Amount.String()
	}
	c.Payee = display.Cut(display.Line(cmp.Or(strings.Join(plan.Destinations, " "), plan.Resource)), 60) + " " + r.ID
	text := fmt.Sprintf("Countersign: the next code approves request %s from %s: %s.", r.ID, cmp.Or(r.Subject, "an administrator"), display.Unlink(display.Cut(display.Line(r.Summary), 300)))
	if o.Terms.Uses > 0 {
		c.Amount += fmt.Sprintf(" x%d for %s", o.Terms.Uses, display.FormatSpan(o.Terms.For))
		text += " It is REUSABLE: " + terms(o.Terms) + "."
	}
	return c, text
}

func terms(t request.Terms) string {
	return fmt.Sprintf("up to %d uses within %s, each to the same target and no larger", t.Uses, display.FormatSpan(t.For))
}
