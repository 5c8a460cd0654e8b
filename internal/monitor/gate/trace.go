package gate

import (
	"slices"

	"countersign/internal/monitor/handles"
	"countersign/internal/monitor/ledger"
	"countersign/internal/monitor/provenance"
	"countersign/internal/request"
	"countersign/pkg/policy"
)

// InRun returns the case of a call in a run, whose values may have to trace. It reads them all.
func (c Case) InRun(plan request.Plan) Case {
	for _, g := range append([]*policy.Grant{c.decision.Grant}, c.decision.Also...) {
		// guard "provenance: a grant can ask for it"
		if g != nil && (!plan.TraceIfAsked || g.AsksToTrace) {
			c.need = new(provenance.Needs(plan.Values, g))
			break
		}
	}
	c.approvable = c.name
	if c.decision.Grant != nil && c.decision.Grant.Tool != nil {
		c.approvable += " " + plan.Resource
	}
	return c
}

// Traces reports whether the call's values must trace.
func (c Case) Traces() bool { return c.need != nil }

// Judge is Verdict for a new call, with its values traced if they must be.
func (c Case) Judge(s State, sources func() provenance.Sources) (d policy.Decision, trace provenance.Result) {
	d = c.Verdict(s)
	if d.Verdict != policy.Deny && c.Traces() {
		trace = c.need.Trace(sources())
	}
	if trace.Untraced != nil {
		s.Untraced = true
		d = c.Verdict(s)
	}
	return d, trace
}

// SourcesOf returns all that a run trusts, for this call. It is of use only until the transaction ends.
func (c Case) SourcesOf(tx *ledger.ReadTx, id string) provenance.Sources {
	sources := c.SourcesFrom(ledger.Runs.Get(tx, id), tx.Task(id), tx.Given(id))
	sources.Facts = func(key string) []provenance.Fact { return handles.Facts(tx, id, key) }
	sources.Approved = func(arg, key string) bool { return ledger.OfRun[bool](id).Get(tx, c.approvedKey(tx, arg, key)) != nil }
	return sources
}

// SourcesFrom returns what a run trusts before it has read anything. The run may be nil.
func (c Case) SourcesFrom(run *ledger.Run, task string, given map[string][]string) provenance.Sources {
	sources := provenance.Sources{Task: task, Given: given, Literals: c.policy.Literals(c.Grant())}
	sources.Facts = func(string) []provenance.Fact { return nil }
	if run != nil {
		sources.Drawn, sources.Allowed, sources.Private = run.Committed(), run.Allow, run.Private
		sources.Named = c.Grant().Tool == nil && slices.Contains(run.Only, policy.Pattern(c.name)) // tool.call names no tool.
	}
	return sources
}

func (c Case) approvedKey(tx *ledger.ReadTx, arg, key string) string {
	// guard "provenance: an approved value is for one argument"
	return tx.Digest("approved", c.approvable, arg, key)
}

// Vouch lets the values that people have just approved trace from now on, for the same argument of the same action or tool.
// It reports whether the call's result can then be trusted.
func (c Case) Vouch(tx *ledger.Tx, r *request.Request) (whole bool) {
	if !c.Traces() || ledger.Runs.Get(tx, r.Run) == nil {
		return false
	}
	trace := c.need.Trace(c.SourcesOf(tx.ReadTx, r.Run))
	for _, v := range trace.Missed {
		tx.Charge(r.Subject, ledger.OfRun[bool](r.Run).Put(tx, c.approvedKey(tx.ReadTx, v.Arg, provenance.Key(v.Text)), true))
	}
	return trace.Doubted == nil && len(trace.Missed) == len(trace.Untraced)
}

// Count charges a claimed call to its budgets and its run.
func Count(tx *ledger.Tx, r *request.Request, d policy.Decision, unattended bool) {
	// guard "door: the claim reserves the money"
	tx.Reserve(r, unattended)
	tx.CountCall(r, d.Counts(), unattended)
	// This comes before the effect, so the mark is there before the agent can have seen anything.
	// guard "provenance: a private read marks the run"
	if d.ReadsPrivate() {
		tx.MarkPrivate(r.Run)
	}
}
