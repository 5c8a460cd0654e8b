package monitor

import (
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/effect"
	"countersign/pkg/client"
)

// settleDecision gives a request that has just been claimed its outcome too, if its whole effect is the decision. That needs one commit.
func (b *Broker) settleDecision(tx *ledger.Tx, p *proposal) {
	decider, ok := b.effects[p.Action].(effect.Decider)
	if !ok || !p.attempt.isClaimed() {
		return
	}
	seen := decider.Decide(p.attempt.claimed.Load().options)
	seen.Origin = &client.Origin{Source: p.Action + " " + p.facts.plan.Resource, Trusted: []string{}}
	stored := b.ledger.StoreResult(p.Subject, seen.Result, 0) // It is small, so nothing is written.
	settle(tx, p.Request, result{status: request.Done, reason: reasons.Done, Observation: seen, stored: stored})
}

// decided answers for such a request. Kill waits for no transaction, so it can have come before the commit.
func (b *Broker) decided(r *request.Request) (client.Answer, error) {
	killed, err := b.ledger.Killed(r.Subject)
	// guard "hook: a decision that kill overtook is not given"
	if killed {
		refusal := wire.Refusef(reasons.Killed, "%s", reasons.Killed.Advice())
		refusal.ID = r.ID
		return client.Answer{}, refusal
	}
	return answer(r), err
}
