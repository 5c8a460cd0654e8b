// Package identity says what a policy makes of a peer: which subject, approvers or launcher it is.
// No other part of the monitor compares accounts.
package identity

import (
	"slices"
	"strings"

	"countersign/internal/request"
	"countersign/pkg/policy"
)

// Role is something that a peer may be. A peer may have several, and a set of them is their sum.
type Role int

// The roles.
const (
	Subject  Role = 1 << iota
	Approver      // at least one
	Launcher      // may start and end runs
	Admin         // root or the broker's own account, which can open the ledger anyway
	Gateway       // on its own socket: it may pass on a sign-in or an enrollment, and has no authority
	Anyone
)

// Identity is a peer under one policy.
type Identity struct {
	request.Peer
	Subject   *policy.Subject  // or nil
	Launcher  *policy.Launcher // or nil
	Approvers []string         // the names of those that it may act as, in order
	roles     Role
}

// Of looks a peer up in a policy.
func Of(p *policy.Policy, peer request.Peer) Identity {
	if peer.Holder != "" {
		return ofRemote(p, peer)
	}
	id := Identity{Peer: peer, Subject: p.SubjectOf(peer.UID), Launcher: p.LauncherOf(peer.UID), roles: Anyone}
	for name, a := range p.Approvers {
		// guard "approval: an approver is one account"
		if a.UID != peer.UID {
			continue
		}
		id.Approvers = append(id.Approvers, name)
		id.roles |= Approver
	}
	slices.Sort(id.Approvers)
	if id.Subject != nil {
		id.roles |= Subject
	}
	if id.Launcher != nil {
		id.roles |= Launcher
	}
	if peer.UID == 0 || peer == request.Self() {
		id.roles |= Admin
	}
	return id
}

// ofRemote is a subject or a launcher, and never more, for as long as the policy knows it by what was verified.
func ofRemote(p *policy.Policy, peer request.Peer) Identity {
	id := Nobody(peer)
	r := p.Remotes()[peer.Holder]
	if r == nil || !takes(r, peer.Identity) {
		return id
	}
	if name, ok := strings.CutPrefix(r.Holder, policy.SubjectHolder("")); ok {
		id.Subject, id.roles = p.Subjects[name], id.roles|Subject
	} else {
		id.Launcher, id.roles = p.Launchers[strings.TrimPrefix(r.Holder, policy.LauncherHolder(""))], id.roles|Launcher
	}
	return id
}

func takes(r *policy.Remote, identity string) bool {
	if r.Issuer == nil {
		return strings.HasPrefix(identity, ByToken("", "").Identity)
	}
	return slices.ContainsFunc(r.Subjects, func(subject string) bool { return ByOIDC(r, subject).Identity == identity })
}

// ByToken is the peer that has shown a token which the broker issued.
func ByToken(holder, id string) request.Peer {
	return request.Peer{UID: policy.NoAccount, Holder: holder, Identity: "token " + id}
}

// ByOIDC is the peer that has shown a token of its issuer's.
func ByOIDC(r *policy.Remote, subject string) request.Peer {
	return request.Peer{UID: policy.NoAccount, Holder: r.Holder, Identity: "oidc " + r.Issuer.URL + " " + subject}
}

// OfSubject stands for a subject where no message is at hand, such as to count a call against its rate.
func OfSubject(s *policy.Subject) Identity {
	switch {
	case s == nil:
		return Nobody(Strangers)
	case s.Remote != nil:
		return Identity{Peer: ByToken(s.Remote.Holder, ""), Subject: s, roles: Anyone | Subject}
	}
	return Identity{Peer: request.Peer{UID: s.UID}, Subject: s, roles: Anyone | Subject}
}

// Relayed is the identity of a message from the gateway. It is an approver only if the broker has
// verified that approver's session, and whatever the gateway's account is, never an administrator.
func Relayed(gateway request.Peer, signedIn *policy.Approver) Identity {
	if signedIn == nil {
		return Identity{Peer: gateway, roles: Anyone | Gateway}
	}
	return Identity{Peer: gateway, Approvers: []string{signedIn.Name}, roles: Anyone | Gateway | Approver}
}

// Nobody is the identity of a peer that has no business on a socket.
func Nobody(peer request.Peer) Identity { return Identity{Peer: peer, roles: Anyone} }

// Has reports whether the peer has any of these roles.
func (id Identity) Has(roles Role) bool { return id.roles&roles != 0 }

// IsApprover reports whether the peer may act as the approver of that name.
func (id Identity) IsApprover(name string) bool { return slices.Contains(id.Approvers, name) }

// SubjectName returns the name of the peer's subject, or "".
func (id Identity) SubjectName() string {
	if id.Subject == nil {
		return ""
	}
	return id.Subject.Name
}

// Strangers stands for all the peers that a policy does not know. One person can have many accounts, so they have one share between them.
var Strangers = request.Peer{UID: policy.NoAccount}

// SharesWithAgent reports whether an agent that is not confined has an approver's account, here or on a host that has that name.
func SharesWithAgent(p *policy.Policy, a *policy.Approver) bool {
	for _, s := range p.Subjects {
		if s.Account == a.Account && s.Remote == nil && !s.Confined {
			return true
		}
	}
	s := p.SubjectOf(a.UID)
	return s != nil && !s.Confined
}
