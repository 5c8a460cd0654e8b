// Package enrollment is approver.enroll: putting a passkey in force once the admin approvers have approved that very key.
package enrollment

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"countersign/internal/monitor/approval/passkeys"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
)

// Effect is the effect of approver.enroll.
type Effect struct {
	effect.NoFacts
	Ledger *ledger.Ledger
}

func keyOf(job effect.Job) (k passkeys.Key, err error) {
	if json.Unmarshal([]byte(job.Call.Args.Get("credential")), &k) != nil {
		return k, effect.Refuse(reasons.BadRecord, "the passkey cannot be read; enroll again")
	}
	return k, nil
}

// Name implements effect.Effect.
func (Effect) Name(job effect.Job) (request.Plan, error) {
	k, err := keyOf(job)
	kind := "it stays on one device"
	if k.Syncs {
		kind = "it is synced, so it may be on each of its owner's devices"
	}
	return request.Plan{
		Resolved: action.Resolved{Resource: k.Approver},
		Summary:  fmt.Sprintf("let approver %s approve with the new passkey %s", k.Approver, k.Name),
		Preview: []request.Field{
			{Label: "Approver", Value: k.Approver},
			{Label: "Passkey", Value: k.Name},
			{Label: "Before you approve", Value: "ask " + k.Approver + " whether their page shows this same name: whoever held the link could have made it"},
			{Label: "Kind", Value: kind},
			{Label: "Invited by", Value: k.By},
		},
	}, err
}

// Perform adds the key, unless the policy has changed or the switch was engaged since the claim.
func (e Effect) Perform(_ context.Context, job effect.Job) (effect.Outcome, error) {
	k, err := keyOf(job)
	if err != nil {
		return effect.Outcome{}, err
	}
	return effect.Outcome{Ref: k.Name}, e.Ledger.Write(func(tx *ledger.Tx) error {
		r := tx.Brief(job.ID)
		switch {
		case r == nil || r.Policy != tx.Policy:
			return effect.Refuse(reasons.Stale, "the policy changed first; enroll again")
		case len(r.Votes) < max(r.Quorum, 1):
			return effect.Refuse(reasons.NotApproved, "the admin approvers have not approved this passkey")
		case tx.Killed(ledger.Everyone):
			return effect.Refuse(reasons.Killed, "the switch was engaged first; enroll again after resuming")
		}
		err := passkeys.Add(tx, k, r.Stamp(audit.Record{Reason: "approved", Approval: r.ID}))
		if refusal, ok := errors.AsType[*wire.Error](err); ok {
			return effect.Refuse(reasons.Reason(refusal.Reason), "%s", refusal.Message)
		}
		return err
	})
}

// Observe looks for the key. It is added in one transaction, so if it is not there it never will be.
func (e Effect) Observe(_ context.Context, job effect.Job) (seen effect.Observation, err error) {
	k, err := keyOf(job)
	if err != nil {
		return seen, err
	}
	err = e.Ledger.Read(func(tx *ledger.ReadTx) error {
		if passkeys.Keys.Get(tx, k.Name) == nil {
			return effect.Refuse(reasons.Interrupted, "the passkey is not in force; enroll again")
		}
		seen.Effect, seen.Ref = client.Confirmed, k.Name
		return nil
	})
	return seen, err
}
