// Package policychange is policy.modify: making a policy active once its admin approvers have approved it.
package policychange

import (
	"context"
	"fmt"
	"strings"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/monitor/approval/passkeys"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Effect is the effect of policy.modify.
type Effect struct {
	Config *config.Config
	Ledger *ledger.Ledger
}

// maxSummary is the most of the changes that a summary holds. The preview has them all.
const maxSummary = 200

// Name implements effect.Effect.
func (Effect) Name(effect.Job) (request.Plan, error) {
	return request.Plan{Resolved: action.Resolved{Resource: "policy"}}, nil
}

// Inspect checks the new policy against this host, and says how it differs from the active one.
func (e Effect) Inspect(_ context.Context, job effect.Job, plan request.Plan) (request.Plan, error) {
	next, err := policy.Parse("the new policy", job.Call.Args.Get("source"), account.Lookup)
	if err == nil {
		err = e.Config.Admit(next)
	}
	if err != nil {
		// It names no resource, since the door would hide the refusal from an administrator, who has no grant for one.
		return request.Plan{}, effect.Refuse(reasons.InvalidPolicy, "%v", err)
	}
	active, err := e.active()
	if err != nil {
		return plan, err
	}
	var wider, narrower []string
	for _, change := range active.Diff(next) {
		if change.Narrows {
			narrower = append(narrower, change.Text)
		} else {
			wider = append(wider, change.Text)
		}
	}
	by := job.Call.Args.Get("by")
	summary := fmt.Sprintf("change the policy, for %s, in %s that may widen it: %s", by, display.Count(len(wider), "way"), strings.Join(wider, "; "))
	plan.Summary = display.Cut(summary, maxSummary)
	plan.Preview = []request.Field{{Label: "applied by", Value: by}, {Label: "may widen", Value: strings.Join(wider, "\n")}}
	if len(narrower) > 0 {
		plan.Preview = append(plan.Preview, request.Field{Label: "narrows", Value: strings.Join(narrower, "\n")})
	}
	plan.Preview = append(plan.Preview, request.Field{Label: "voids", Value: "every request that waits, and every reusable approval"})
	return plan, nil
}

// active returns the ledger's policy. If that is newer than the job's, the door decides the request again.
func (e Effect) active() (*policy.Policy, error) {
	var v *ledger.Version
	err := e.Ledger.Read(func(tx *ledger.ReadTx) error {
		v = tx.Active()
		if v == nil {
			return ledger.ErrNone
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return policy.Parse("the active policy", v.Source, policy.Elsewhere(account.Lookup))
}

// Perform makes the policy active, unless another has become so, or the switch was engaged, since the claim.
func (e Effect) Perform(_ context.Context, job effect.Job) (effect.Outcome, error) {
	next, err := policy.Parse("the new policy", job.Call.Args.Get("source"), policy.Elsewhere(account.Lookup))
	if err != nil {
		return effect.Outcome{}, effect.Refuse(reasons.InvalidPolicy, "%v", err)
	}
	err = e.Ledger.Write(func(tx *ledger.Tx) error {
		r := tx.Brief(job.ID)
		if r == nil || r.Policy != tx.Policy {
			return effect.Refuse(reasons.Stale, "another policy became active first; apply this one again")
		}
		// The policy guards every other effect, so this one does not rest on the policy's verdict alone.
		if len(r.Votes) < max(r.Quorum, 1) {
			return effect.Refuse(reasons.NotApproved, "the admin approvers have not approved this policy, so it is not active")
		}
		if tx.Killed(ledger.Everyone) {
			return effect.Refuse(reasons.Killed, "the switch was engaged first; apply the policy again after resuming")
		}
		v := &ledger.Version{How: "approved", AppliedBy: job.Call.Args.Get("by"), Peer: r.Peer, Request: r.ID, Source: job.Call.Args.Get("source")}
		for _, vote := range r.Votes {
			v.ApprovedBy = append(v.ApprovedBy, vote.By)
		}
		tx.Activate(v)
		// guard "passkeys: an approved policy ends a removed approver's keys"
		passkeys.RevokeOrphans(tx, next)
		tx.RevokeOrphanTokens(next)
		return nil
	})
	return effect.Outcome{}, err
}

// Observe looks for the version. It is written in one transaction, so if it is not there it never will be.
func (e Effect) Observe(_ context.Context, job effect.Job) (seen effect.Observation, err error) {
	err = e.Ledger.Read(func(tx *ledger.ReadTx) error {
		v := tx.ActivatedBy(job.ID)
		if v == nil {
			return effect.Refuse(reasons.Interrupted, "the broker stopped before the policy became active; apply it again")
		}
		seen.Effect, seen.Result = client.Confirmed, map[string]int64{"version": v.Version}
		return nil
	})
	return seen, err
}
