package monitor

import (
	"context"
	"errors"
	"slices"
	"time"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/approval/passkeys"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
)

// showOutcomeWithin is how long the reply to an approval waits for its effects.
const showOutcomeWithin = 10 * time.Second

// authenticate finds whose session a message from the gateway has. The message then acts in that name, whatever other it gives.
func (b *Broker) authenticate(c *message) error {
	return c.slots.read(b.ledger, func(tx *ledger.ReadTx) (err error) {
		c.signedIn, err = b.passkeys.SignedIn(tx, c.relayed.Session)
		c.operator = c.relayed.Message
		c.operator.By = c.signedIn
		return err
	})
}

func (b *Broker) site(context.Context, *message) (any, error) { return b.passkeys.Site, nil }

// issuers lists those of the subjects' issuers from which a client could get a token.
func (b *Broker) issuers(_ context.Context, c *message) (any, error) {
	urls := []string{}
	for _, s := range c.policy.Subjects {
		if r := s.Remote; r != nil && r.Issuer != nil && r.Issuer.Keys == "" {
			urls = append(urls, r.Issuer.URL)
		}
	}
	slices.Sort(urls)
	return slices.Compact(urls), nil
}

func (b *Broker) beginSignIn(_ context.Context, c *message) (reply any, err error) {
	err = c.slots.read(b.ledger, func(tx *ledger.ReadTx) error {
		reply = b.passkeys.BeginSignIn(tx)
		return nil
	})
	return reply, err
}

// finishSignIn logs no failure, since anyone on the network can cause one.
func (b *Broker) finishSignIn(_ context.Context, c *message) (any, error) {
	return b.passkeys.SignIn(c.policy.Policy, c.relayed.Nonce, c.relayed.Proof)
}

func (b *Broker) signOut(_ context.Context, c *message) (any, error) {
	return relay.Session{}, b.ledger.Write(func(tx *ledger.Tx) error {
		b.passkeys.SignOut(tx, c.relayed.Session)
		return nil
	})
}

// statement returns what a message would have its approver sign, if they may decide each of its requests.
func (b *Broker) statement(c *message) (s passkeys.Statement, err error) {
	m := c.relayed
	s = passkeys.Statement{Approver: c.policy.Approvers[c.signedIn], Verdict: m.Verdict}
	approves, reusable := m.Verdict == audit.Approves, m.Uses != 0 || m.For != 0
	switch {
	case !approves && m.Verdict != audit.WasDone && m.Verdict != audit.WasNotDone:
		return s, wire.Errorf(reasons.Invalid, "the verdict is approve, done or failed")
	case len(m.IDs) > audit.MaxBatch:
		return s, wire.Errorf(reasons.Invalid, "one answer covers at most %d requests", audit.MaxBatch)
	case reusable && (!approves || len(m.IDs) != 1):
		return s, wire.Errorf(reasons.Invalid, "a reusable approval is given for one request at a time")
	}
	err = b.read(c.policy, func(tx *ledger.ReadTx) (err error) {
		for _, id := range m.IDs {
			r := tx.Brief(id)
			switch {
			case !approves:
				err = c.checkUnknown(id, r)
			case !c.sees(r):
				err = notFound(id)
			case reusable:
				s.Terms, err = reusableTerms(c, r)
			}
			if err != nil {
				return err
			}
			s.Requests = append(s.Requests, r.ID)
		}
		return nil
	})
	return s, err
}

func (b *Broker) beginSigning(_ context.Context, c *message) (reply any, err error) {
	s, err := b.statement(c)
	if err != nil {
		return nil, err
	}
	err = b.read(c.policy, func(tx *ledger.ReadTx) (err error) {
		reply, err = b.passkeys.Begin(tx, s)
		return err
	})
	return reply, err
}

// finishSigning approves or settles all of a statement's requests, or none.
func (b *Broker) finishSigning(ctx context.Context, c *message) (any, error) {
	s, err := b.statement(c)
	if err != nil {
		return nil, err
	}
	if s.Verdict == audit.Approves {
		proof := approval.Proof{Requests: s.Requests, Approver: s.Approver, Peer: &c.from.Peer, Text: c.relayed.Nonce, Terms: s.Terms, Assertion: c.relayed.Proof}
		err = b.passkeys.Verify(ctx, c.policy.Policy, proof)
	} else {
		err = b.settleSigned(c, s)
	}
	if refusal, ok := errors.AsType[*wire.Error](err); ok && (wire.Has(err, reasons.BadAssertion) || wire.Has(err, reasons.NoPasskey)) {
		return nil, b.recordRefusal(c, c.operator.Op, refusal)
	}
	if err != nil {
		return nil, err
	}

	var signed relay.Signed
	err = b.watch(ctx, c.slots, showOutcomeWithin, func(tx *ledger.ReadTx) (done bool) {
		signed, done = relay.Signed{}, true
		for _, id := range s.Requests {
			if r := asSeen(tx, tx.Brief(id)); r != nil {
				signed.Requests = append(signed.Requests, b.item(tx, c, r))
				done = done && carriedOut(r)
			}
		}
		return done
	})
	if err != nil {
		return nil, wire.Lost("your answer was accepted, but the outcome cannot be read; look at the request later")
	}
	return signed, nil
}

// settleSigned takes an assertion, since "failed" frees budget and lets the call be made again.
func (b *Broker) settleSigned(c *message, s passkeys.Statement) error {
	c.operator.Outcome = string(request.Status(s.Verdict))
	return b.passkeys.Finish(s, c.relayed.Nonce, c.relayed.Proof, func(tx *ledger.Tx, t audit.Terms, signed *audit.Countersignature) error {
		r := tx.Request(t.Request)
		if err := c.checkUnknown(t.Request, r); err != nil {
			return err
		}
		if tx.Policy != c.policy.version {
			return errPolicyMoved
		}
		c.settle(tx, r, signed)
		return nil
	})
}
