package monitor

import (
	"context"
	"time"

	"countersign/internal/monitor/identity"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Carrier is on whose behalf a call is carried.
type Carrier struct {
	policy.Caller
	Account *request.Peer // by which the caller is known; nil for a program that the broker started for it
}

// Carried is a call of which the broker has only a description, such as a request that waits at the proxy with its body.
type Carried struct {
	Call   action.Call
	Effect effect.Effect // holds the rest of it, and stands in for the action's own

	// Whole is a digest of all that Call leaves out, or "" while that has not been read.
	Whole string
	Wait  time.Duration       // for a person
	Held  func(client.Answer) // is called when one is first asked
}

// Partial is the error for a call that must be read whole, because a person is to see it or its values must trace. Nothing was recorded.
type Partial struct{ Options policy.Options }

func (*Partial) Error() string { return "the call must be read whole" }

func (p *proposal) isPartial() bool { return p.carried != nil && p.carried.Whole == "" }

func (b *Broker) effectOf(p *proposal) effect.Effect {
	if p.carried != nil {
		return p.carried.Effect
	}
	return b.effect(p.Action)
}

// Carry takes a carried call through the door. It returns when the call is refused, when its effect has ended, or when
// no person has approved it in time. An approval that comes later is spent by the next call that is exactly the same.
func (b *Broker) Carry(ctx context.Context, by Carrier, c Carried) (client.Answer, error) {
	deadline := time.Now().Add(c.Wait)
	for {
		p, err := b.proposeCarried(ctx, by, &c)
		switch {
		case err != nil:
			return client.Answer{}, err
		case p.refusedAgain != nil:
			return *p.refusedAgain, nil
		case p.attempt != nil && p.attempt.isClaimed():
			return b.awaitEnd(p.attempt)
		case !p.Waiting():
			a := answer(p.Request)
			b.allowances.remember(p.Subject, a)
			return a, nil
		case !p.repeat:
			c.Held(answer(p.Request))
		}
		a, spent, err := b.awaitPerson(ctx, p.ID, c.Effect, deadline)
		if !spent {
			return a, err
		}
	}
}

func (b *Broker) proposeCarried(ctx context.Context, by Carrier, c *Carried) (p *proposal, err error) {
	err = b.withPolicy(func(pol *active) error {
		p = newProposal(request.Self(), by.Caller)
		p.carried, p.Carried = c, true
		if by.Account != nil {
			p.Peer = *by.Account
		}
		if reason := b.admitCarrier(pol, by); reason != "" {
			p.refuse(reason, "")
		}
		b.setCall(pol, p, c.Call, "", "")
		if c.Whole != "" && p.refusal == nil {
			// guard "proxy: an approval covers exactly one request"
			p.Asked = b.ledger.Digest("carried", p.Caller, p.Body.Call, c.Whole)
			p.Digest = p.Asked
		}
		return b.propose(ctx, pol, p)
	})
	return p, err
}

// admitCarrier counts a call against its subject's rate, and returns why it is not looked at, or "".
func (b *Broker) admitCarrier(pol *active, by Carrier) reasons.Reason {
	withinRate := b.allowances.spendRecord(identity.OfSubject(pol.Subjects[by.Subject]), wire.AgentSocket)
	switch {
	// guard "proxy: its requests count against the rate"
	case !withinRate:
		return reasons.RateLimited
	case !pol.hasCarrier(by):
		return reasons.NoGrant
	}
	return ""
}

// hasCarrier reports whether a policy would still make the same caller of a carrier.
func (p *active) hasCarrier(by Carrier) bool {
	if !p.hasCaller(by.Caller) {
		return false
	}
	s := p.Subjects[by.Subject]
	return by.Account == nil || by.Account.UID == s.UID && (s.Purpose == "") == (by.Run != "")
}

// awaitEnd returns a claimed request once its effect has ended. One that is done may not yet be recorded so.
func (b *Broker) awaitEnd(t *attempt) (client.Answer, error) {
	<-t.ended
	if t.ending.status == request.Done {
		return client.Answer{ID: t.id, Status: client.Done, Reason: string(reasons.Done)}, nil
	}
	<-t.done
	r, err := b.await(b.work.ctx, nil, t.id, t.who.Run, 0, func(*request.Request) bool { return true })
	if err != nil {
		return client.Answer{}, err
	}
	return answer(r), nil
}

// awaitPerson waits for a request's approval, and claims it with e. spent means that another carrier of the same call did so first.
func (b *Broker) awaitPerson(ctx context.Context, id string, e effect.Effect, deadline time.Time) (a client.Answer, spent bool, err error) {
	for {
		var r *request.Request
		err := b.watch(ctx, nil, time.Until(deadline), func(tx *ledger.ReadTx) bool {
			r = asSeen(tx, tx.Request(id))
			return r == nil || r.Status != request.Pending
		})
		switch {
		case err != nil:
			return a, false, err
		case r == nil:
			return a, false, notFound(id)
		case !r.Claimed.IsZero():
			return a, true, nil
		case !r.Waiting() || ctx.Err() != nil:
			return answer(r), false, nil //nolint:nilerr // The client has gone, and the request stays as it is.
		case r.Status == request.Approved:
			t, err := b.claimCarried(id, e)
			if err != nil {
				return a, false, err
			}
			if t != nil && t.isClaimed() {
				a, err := b.awaitEnd(t)
				return a, false, err
			}
			time.Sleep(watchPause)
		case time.Now().After(deadline):
			return answer(r), false, nil
		}
	}
}

// claimCarried tries to claim an approved request. It returns the attempt, if it made one.
func (b *Broker) claimCarried(id string, e effect.Effect) (t *attempt, err error) {
	err = b.withPolicy(func(pol *active) error {
		var whole *request.Request
		err := b.read(pol, func(tx *ledger.ReadTx) error {
			whole = tx.Request(id)
			if whole == nil || whole.Status != request.Approved {
				whole = nil
				return nil
			}
			return tx.LoadArgs(whole)
		})
		if whole == nil || err != nil {
			return err
		}
		t = b.work.begin(whole, e)
		return b.claimApproved(pol, t, whole)
	})
	return t, err
}
