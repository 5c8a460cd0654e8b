// Package gate turns a policy, the state of the ledger and the facts of a call into a verdict.
// The same function admits a call before anything is read for it, decides its claim and
// any resend, and answers 'policy explain' and 'policy check --against-log'.
package gate

import (
	"slices"
	"time"

	"countersign/internal/monitor/handles"
	"countersign/internal/monitor/ledger"
	"countersign/internal/monitor/provenance"
	"countersign/internal/request/reasons"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// State is what a verdict depends on beside the policy and the call.
type State struct {
	Now      time.Time
	Killed   bool                                                  // a switch stops the caller
	Spent    func(currency string, s policy.Scope) policy.Spent    // nil if nothing counts as spent
	Run      func(name string, amount action.Money) reasons.Reason // why the caller's run does not allow the call, or ""; nil outside a run
	HasRead  func(policy.Sourced) bool                             // whether the caller's run trusts a destination; nil if that is not judged
	Untraced bool                                                  // a value of the call came from nowhere trusted
}

// StateOf returns a caller's state in a transaction. It is of use only until that ends.
func StateOf(tx *ledger.ReadTx, who policy.Caller) State {
	s := State{Now: tx.Now, Killed: tx.Killed(who.Subject), Spent: tx.Spent}
	s.HasRead = func(d policy.Sourced) bool {
		facts := handles.Facts(tx, who.Run, provenance.Key(d.To))
		return who.Run != "" && slices.ContainsFunc(facts, func(f provenance.Fact) bool { return !f.Quoted && policy.MatchAny(d.From, f.Source) })
	}
	if who.Run == "" {
		return s
	}
	s.Run = func(string, action.Money) reasons.Reason { return reasons.RunEnded }
	if run := ledger.Runs.Get(tx, who.Run); run != nil {
		s.Run = run.Affords
	}
	return s
}

// Reserved returns the state for a request whose money is counted already, and so is not measured against the budgets again.
func (s State) Reserved() State {
	// guard "door: a resend checks the switch"
	s.Spent = nil
	if run := s.Run; run != nil {
		s.Run = func(name string, _ action.Money) reasons.Reason { return run(name, action.Money{}) }
	}
	return s
}

// Case is a call that has been matched against a policy. Matching reads every
// argument and may be slow, so it is done before the transaction that needs the verdict.
type Case struct {
	policy   *policy.Policy
	name     string
	amount   action.Money
	decision policy.Decision
	grants   []*policy.Grant // all that the call needs, any of which may yet expire

	observed *Case // the same call as Policy.Observe decides it, if its subject is observed
	subject  *policy.Subject

	need       *provenance.Need // see InRun
	approvable string           // the action or tool for which an approval vouches
}

// Prepare matches a call against a policy.
func Prepare(p *policy.Policy, who policy.Caller, name string, r action.Resolved, now time.Time) Case {
	c := newCase(p, who, name, r, p.Decide(who, name, r, now))
	c.subject = p.Subjects[who.Subject]
	if c.subject.IsObserved(now) {
		c.observed = new(newCase(p, who, name, r, p.Observe(who, name, r, now)))
	}
	return c
}

func newCase(p *policy.Policy, who policy.Caller, name string, r action.Resolved, d policy.Decision) Case {
	c := Case{policy: p, name: name, amount: r.Amount, decision: d}
	if d.Verdict == policy.Deny {
		return c
	}
	c.grants = append([]*policy.Grant{d.Grant}, d.Also...)
	for _, secret := range r.Secrets {
		c.grants = append(c.grants, p.Match(who, action.UseSecret, action.Resolved{Resource: secret}))
	}
	return c
}

// Grant returns the grant that decides the call, or nil.
func (c Case) Grant() *policy.Grant { return c.decision.Grant }

// Decision returns what the policy says of the call, before any state is counted.
func (c Case) Decision() policy.Decision { return c.decision }

// Verdict is the one evaluator. Its time does not depend on the size of the call.
func (c Case) Verdict(s State) policy.Decision {
	d := c.enforced(s)
	// guard "observe: it ends"
	if d.Verdict == policy.Allow || c.observed == nil || !c.subject.IsObserved(s.Now) {
		return d
	}
	s.Untraced = false
	lenient := c.observed.enforced(s)
	if lenient.Verdict != policy.Allow {
		return d
	}
	lenient.Observed = d.Reason
	return lenient
}

func (c Case) enforced(s State) policy.Decision {
	d := c.decision
	deny := func(reason reasons.Reason) policy.Decision {
		d.Verdict, d.Reason = policy.Deny, string(reason)
		return d
	}
	// guard "gate: the switch denies"
	if s.Killed {
		return deny(reasons.Killed)
	}
	for _, g := range c.grants {
		// guard "gate: a grant can expire after matching"
		if g.Expired(s.Now) {
			return deny(reasons.GrantExpired)
		}
	}
	spent := s.Spent
	if spent == nil {
		spent = func(string, policy.Scope) policy.Spent { return policy.Spent{} }
	}
	d = d.Afford(c.amount.Minor, func(scope policy.Scope) policy.Spent { return spent(c.amount.Currency, scope) })
	d = c.policy.AffordCall(d, spent)
	if d.Verdict == policy.Deny {
		return d
	}
	for _, destination := range d.Awaits {
		// guard "gate: a destination must have been read"
		if s.HasRead != nil && !s.HasRead(destination) {
			return deny(reasons.DestinationDenied)
		}
	}
	if s.Run != nil {
		if reason := s.Run(c.name, c.amount); reason != "" {
			return deny(reason)
		}
	}
	if s.Untraced {
		// guard "provenance: an untraced value is refused"
		return d.Distrust()
	}
	return d
}
