package monitor

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"time"

	"countersign/internal/monitor/approval/passkeys"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Invited is a link by which an approver enrolls one passkey.
type Invited struct {
	Approver string    `json:"approver"`
	Link     string    `json:"link"`
	Expires  time.Time `json:"expires"`
	Admins   []string  `json:"admins,omitempty"` // who must then approve the key
}

// Invite makes a link for an approver, in place of any earlier one.
func (b *Broker) Invite(name, by string, lasts time.Duration, peer request.Peer) (i Invited, err error) {
	if err := b.Refresh(); err != nil {
		return i, err
	}
	err = b.withPolicy(func(pol *active) error {
		switch {
		case pol.Approvers[name] == nil:
			return wire.Errorf(reasons.Invalid, "the active policy has no approver %.64q; add [approver.NAME], and run 'countersign-broker policy apply'", name)
		case !passkeys.UsesPasskeys(pol.Policy, name):
			return wire.Errorf(reasons.Invalid, `approver %s does not use passkeys; add "passkey" to their methods, and run 'countersign-broker policy apply'`, name)
		case b.config.Gateway == nil:
			return wire.Errorf(reasons.NotConfigured, "%s has no [gateway] table, so there is no page to enroll on", b.config.Path)
		}
		return b.write(pol, func(tx *ledger.Tx) error {
			i = Invited{Approver: name, Expires: tx.Now.Add(lasts)}
			i.Link = b.passkeys.Invite(tx, passkeys.Invitation{Approver: name, By: by, Peer: peer, Expires: i.Expires})
			if b.enrollsWithoutAdmins(tx.ReadTx, pol, name) == "" {
				i.Admins = pol.Admin.Approvers
			}
			return nil
		})
	})
	return i, err
}

// enrollsWithoutAdmins returns the log's reason for a key that needs nobody's approval, or "" if the admins must give theirs.
func (b *Broker) enrollsWithoutAdmins(tx *ledger.ReadTx, pol *active, name string) (reason string) {
	admins := pol.Admin
	if admins == nil {
		return "enrolled"
	}
	// While too few admins have any means to approve, each may enroll a first key. Otherwise nobody could ever begin.
	able := slices.DeleteFunc(slices.Clone(admins.Approvers), func(admin string) bool {
		a := pol.Approvers[admin]
		onlyPasskeys := slices.Equal(a.MethodsWithin(admins.Methods), []policy.Method{policy.Passkey})
		return onlyPasskeys && b.passkeys.Obstacle(tx, pol.Policy, a) != nil
	})
	tooFew := int64(pol.People(able, admins.Methods)) < admins.Quorum
	// guard "passkeys: enrolling needs the admins"
	if tooFew && slices.Contains(admins.Approvers, name) && !slices.Contains(able, name) {
		return "first"
	}
	return ""
}

func (b *Broker) beginEnrolling(_ context.Context, c *message) (reply any, err error) {
	err = c.slots.read(b.ledger, func(tx *ledger.ReadTx) (err error) {
		reply, err = b.passkeys.BeginEnrolling(tx, c.policy.Policy, c.relayed.Link)
		return err
	})
	return reply, err
}

// finishEnrolling spends a link. The new key is in force at once, or becomes a request that shows the admins that very key.
func (b *Broker) finishEnrolling(_ context.Context, c *message) (any, error) {
	// Anyone on the network can send this, so a write waits until the link is known to be good.
	if _, err := b.beginEnrolling(b.work.ctx, c); err != nil {
		return nil, err
	}
	var k passkeys.Key
	var invitation *passkeys.Invitation
	var reason string
	err := b.write(c.policy, func(tx *ledger.Tx) (err error) {
		k, invitation, err = b.passkeys.Redeem(tx, c.policy.Policy, c.relayed.Link, c.relayed.Registration)
		if err != nil {
			return err
		}
		reason = b.enrollsWithoutAdmins(tx.ReadTx, c.policy, k.Approver)
		if reason != "" {
			return passkeys.Add(tx, k, invitation.Peer.Stamp(audit.Record{Reason: reason}))
		}
		if tx.Killed(ledger.Everyone) {
			return wire.Refusef(reasons.Killed, "the kill switch is engaged, so the admins cannot be asked; use this link again once it is cleared")
		}
		return nil
	})
	enrolled := relay.Enrolled{Approver: k.Approver, Name: k.Name}
	if err != nil || reason != "" {
		return enrolled, err
	}
	enrolled.Request, err = b.askAdminsAbout(k, invitation.Peer)
	return enrolled, err
}

func (b *Broker) askAdminsAbout(k passkeys.Key, peer request.Peer) (id string, err error) {
	credential, _ := json.Marshal(k) // It holds only plain data.
	call := action.Call{Action: action.EnrollApprover, Args: action.Args{
		"by": {k.By}, "approver": {k.Approver}, "key": {base64.StdEncoding.EncodeToString(k.Public)}, "credential": {string(credential)},
	}}
	err = b.withPolicy(func(pol *active) error {
		p := newProposal(peer, policy.Caller{})
		p.set(call)
		if err := b.propose(b.work.ctx, pol, p); err != nil {
			return err
		}
		if p.Status != request.Pending {
			return wire.Refusef(p.Reason, "the admins could not be asked about this passkey (%s); ask an administrator for a new link", p.Reason)
		}
		id = p.ID
		return nil
	})
	return id, err
}
