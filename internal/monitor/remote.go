package monitor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"countersign/internal/monitor/identity"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/oidc"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/pkg/policy"
)

// errBadToken says the same whatever is wrong. No failure is logged, since anyone on the network can cause one.
var errBadToken = wire.Refusef(reasons.BadToken, "the token is not accepted: it may have expired, been revoked, or be meant for another audience; get a new one")

// entered is the reply to bearer. The connection's next message is that peer's own.
type entered struct {
	relay.Caller
	peer request.Peer
}

// socket returns the socket whose operations the peer has.
func (e entered) socket() string {
	if e.Launcher != "" {
		return wire.OperatorSocket
	}
	return wire.AgentSocket
}

// bearer finds whose token the gateway has been shown.
func (b *Broker) bearer(ctx context.Context, c *message) (any, error) {
	if err := c.slots.during(b.Refresh); err != nil {
		return nil, errNoPolicy
	}
	pol, find := b.active.Load(), b.peerByOIDC
	if strings.HasPrefix(c.relayed.Token, ledger.TokenPrefix) {
		find = b.peerByToken
	}
	peer, err := find(ctx, pol, c.relayed.Token)
	if err != nil {
		return nil, err
	}
	switch id := identity.Of(pol.Policy, peer); {
	case id.Subject != nil:
		return entered{relay.Caller{Subject: id.Subject.Name}, peer}, nil
	case id.Launcher != nil:
		return entered{relay.Caller{Launcher: id.Launcher.Name}, peer}, nil
	}
	return nil, errBadToken
}

func (b *Broker) peerByToken(_ context.Context, _ *active, text string) (peer request.Peer, err error) {
	err = b.ledger.Read(func(tx *ledger.ReadTx) error {
		t := tx.TokenOf(text)
		if t == nil {
			return errBadToken
		}
		peer = identity.ByToken(t.Holder, t.ID)
		return nil
	})
	return peer, err
}

func (b *Broker) peerByOIDC(ctx context.Context, pol *active, token string) (request.Peer, error) {
	claims, now, err := b.claimsOf(ctx, token, pol.Issuers())
	if err != nil {
		return request.Peer{}, err
	}
	var found []request.Peer
	for _, r := range pol.Remotes() {
		if r.Issuer != nil && claims.Fits(*r.Issuer, now) && slices.Contains(r.Subjects, claims.Subject) {
			found = append(found, identity.ByOIDC(r, claims.Subject))
		}
	}
	if len(found) != 1 { // One with several audiences could be two callers'.
		return request.Peer{}, errBadToken
	}
	return found[0], nil
}

// claimsOf returns what a token says if one of the issuers has signed it, and the ledger's time.
func (b *Broker) claimsOf(ctx context.Context, token string, issuers []policy.Issuer) (claims oidc.Claims, now time.Time, err error) {
	if len(issuers) == 0 {
		return claims, now, errBadToken
	}
	claims, err = b.verifyOIDC(ctx, token, issuers)
	if errors.Is(err, oidc.ErrInvalid) {
		return claims, now, errBadToken
	}
	if err != nil {
		return claims, now, wire.Errorf(reasons.Unreachable, "the keys of the token's issuer cannot be read just now, so nothing was done; try again, or have an administrator read the broker's log")
	}
	err = b.ledger.Read(func(tx *ledger.ReadTx) error {
		now = tx.Now
		return nil
	})
	return claims, now, err
}

// vouch sets whom a run is for from the user's token, if the launcher has passed one. It returns the issuer of that token, or "".
func (b *Broker) vouch(ctx context.Context, c *message, run *operator.Run) (issuer string, err error) {
	token := strings.TrimSpace(run.ForToken)
	run.ForToken = ""
	// guard "remote: a verified provider cannot be asserted"
	if token == "" && c.policy.Verifies(run.For.Provider) {
		return "", wire.Errorf(reasons.Invalid, "the people of %s are known only by their tokens; pass the user's token", run.For.Provider)
	}
	if token == "" {
		return "", nil
	}
	l := c.from.Launcher
	if l == nil || l.Users == nil || run.For.Provider != "" || run.For.ID != "" {
		return "", wire.Errorf(reasons.Invalid, "a user's token needs a launcher that has users in the policy, and takes the place of a provider and an id")
	}
	claims, now, err := b.claimsOf(ctx, token, []policy.Issuer{l.Users.Issuer})
	// guard "remote: a user's token is verified"
	if errors.Is(err, errBadToken) || err == nil && !claims.Fits(l.Users.Issuer, now) {
		return "", b.recordRefusal(c, "run.start", wire.Refusef(reasons.BadToken, "the user's token is not accepted, so no run was started; get a new one"))
	}
	run.For.Provider, run.For.ID = l.Users.Provider, claims.Subject
	return claims.Issuer, err
}
