package monitor

import (
	"context"
	"slices"

	"countersign/internal/monitor/approval/passkeys"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Applied is what became of a policy that an administrator applied.
type Applied struct {
	Changes []policy.Change `json:"changes"`
	Version int64           `json:"version"`           // the active one
	How     string          `json:"how"`               // unchanged, applied, narrowed, forced or requested
	Request *client.Answer  `json:"request,omitempty"` // when requested
	Voids   ledger.Voids    `json:"voids,omitzero"`    // what the change has ended, or would end now
}

// Apply makes a checked policy the active one. If the active one has [admin]
// approvers and the change might widen it, Apply only asks them, unless forced.
func (b *Broker) Apply(ctx context.Context, next *policy.Policy, v ledger.Version, force bool) (Applied, error) {
	var a Applied
	var current *active
	err := b.ledger.Write(func(tx *ledger.Tx) error {
		stored := tx.Active()
		if stored == nil {
			return ledger.ErrNone
		}
		// It is not admitted here: a policy that no longer fits this host must still be replaceable.
		p, err := ParseActive(stored)
		if err != nil {
			return err
		}
		current = &active{p, tx.Policy}
		a = Applied{Changes: append([]policy.Change{}, p.Diff(next)...), Version: tx.Policy}
		switch {
		case len(a.Changes) == 0:
			a.How = "unchanged"
		case p.Admin == nil:
			v.How = "applied"
		// guard "door: a wider policy needs an admin"
		case !slices.ContainsFunc(a.Changes, func(c policy.Change) bool { return !c.Narrows }):
			v.How = "narrowed"
		case force:
			v.How = "forced"
		}
		if a.How == "" {
			a.Voids = tx.WouldVoid()
		}
		if v.How != "" {
			tx.Activate(&v)
			passkeys.RevokeOrphans(tx, next)
			tx.RevokeOrphanTokens(next)
			a.How, a.Version = v.How, v.Version
		}
		return nil
	})
	if err != nil || a.How != "" {
		return a, err
	}

	p := newProposal(v.Peer, policy.Caller{})
	p.set(action.Call{Action: current.Admin.Action, Args: action.Args{"by": {v.AppliedBy}, "source": {v.Source}}})
	p.Asked = b.ledger.Digest("apply", current.version, b.callDigest(p, request.Plan{})) // The same change of the same version is one request.
	p.Digest = p.Asked
	if err := b.propose(ctx, current, p); err != nil {
		return a, err
	}
	requested := answer(p.Request)
	requested.Repeat = p.repeat
	if p.Status == request.Pending {
		requested.Message = "an admin approver must approve this, and the running broker asks one"
	}
	a.How, a.Request = "requested", &requested
	return a, nil
}
