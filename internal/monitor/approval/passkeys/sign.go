package passkeys

import (
	"context"
	"slices"
	"time"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Statement is a verdict on some requests, for an approver to sign.
type Statement struct {
	Approver *policy.Approver
	Verdict  audit.Verdict
	Requests []string
	Terms    request.Terms // of a reusable approval
}

// termsOf works out what is signed about each request. The broker does so both before and after the
// prompt, from the ledger alone, so the gateway has no say in it. It reads whole calls, so it is never part of a write.
func (m *Method) termsOf(tx *ledger.ReadTx, s Statement) (all []audit.Terms, batch []string, err error) {
	if len(s.Requests) == 0 || len(s.Requests) > audit.MaxBatch || len(slices.Compact(slices.Sorted(slices.Values(s.Requests)))) != len(s.Requests) {
		return nil, nil, wire.Errorf(reasons.Invalid, "name from 1 to %d different requests", audit.MaxBatch)
	}
	for _, id := range s.Requests {
		r := tx.Request(id)
		if r == nil {
			return nil, nil, approval.Pending(tx, nil)
		}
		t := audit.Terms{
			Request: r.ID, Subject: r.Subject, Purpose: r.Purpose, Run: r.Run, Action: r.Action,
			Amount: r.Amount.Minor, Currency: r.Amount.Currency, Fingerprint: r.Fingerprint, First: tx.FirstRecordHash(r),
		}
		shown := []any{r.Summary}
		if s.Verdict == audit.Approves {
			if err := approval.MayVote(tx, r, s.Approver, policy.Passkey); err != nil {
				return nil, nil, err
			}
			if err := tx.LoadArgs(r); err != nil {
				return nil, nil, wire.Errorf(reasons.BadRecord, "what was stored of request %s is damaged, so it cannot be approved; deny it", r.ID)
			}
			t.Fingerprint = m.Ledger.Bind(r, r.Body.Plan.Resolved).Fingerprint(r, s.Terms)
			t.Uses, t.For = max(s.Terms.Uses, 1), s.Terms.For
			shown = append(shown, r.Body.Plan.Preview, r.Body.Untraced)
		}
		t.Shown = m.Ledger.Digest("shown", shown...)
		all = append(all, t)
		batch = append(batch, t.Digest())
	}
	return all, batch, nil
}

// Begin returns a challenge that binds a statement.
func (m *Method) Begin(tx *ledger.ReadTx, s Statement) (relay.Ceremony, error) {
	_, batch, err := m.termsOf(tx, s)
	if err != nil {
		return relay.Ceremony{}, err
	}
	c := m.ceremony(tx, s.Approver.Name, s.Verdict, batch)
	c.Credentials = m.credentialsOf(tx, s.Approver.Name)
	return c, nil
}

// Finish verifies an assertion over a statement. In the one transaction that spends it, it calls decide for
// each request, with the terms that were signed and the proof for its record. If any call fails, none counts.
func (m *Method) Finish(s Statement, nonce string, proof *relay.Proof, decide func(*ledger.Tx, audit.Terms, *audit.Countersignature) error) error {
	var all []audit.Terms
	var batch []string
	var k *Key
	var signed answer
	err := m.Ledger.Read(func(tx *ledger.ReadTx) (err error) {
		all, batch, err = m.termsOf(tx, s)
		if err != nil {
			return err
		}
		k, signed, err = m.check(tx, s.Approver.Name, s.Verdict, nonce, batch, proof)
		return err
	})
	if err != nil {
		return err
	}
	return m.Ledger.Write(func(tx *ledger.Tx) error {
		if err := m.spend(tx, signed); err != nil {
			return err
		}
		for _, t := range all {
			c := &audit.Countersignature{Key: k.Public, Origin: m.Site.Origin, Nonce: nonce, First: t.First, Shown: t.Shown, Batch: batch, Assertion: proof.Assertion}
			if err := decide(tx, t, c); err != nil {
				return err
			}
		}
		return nil
	})
}

// Verify implements approval.Method.
func (m *Method) Verify(_ context.Context, _ *policy.Policy, p approval.Proof) error {
	if p.Terms.For%time.Millisecond != 0 {
		return wire.Errorf(reasons.Invalid, "a reusable approval lasts a whole number of milliseconds")
	}
	s := Statement{Approver: p.Approver, Verdict: audit.Approves, Requests: p.Requests, Terms: p.Terms}
	return m.Finish(s, p.Text, p.Assertion, func(tx *ledger.Tx, t audit.Terms, c *audit.Countersignature) error {
		return approval.Cast(tx, tx.Request(t.Request), approval.Ballot{
			Approver: p.Approver, Peer: p.Peer, Method: policy.Passkey, Verification: audit.KeyName(c.Key),
			Terms: p.Terms, Fingerprint: t.Fingerprint, Countersignature: c,
		})
	})
}
