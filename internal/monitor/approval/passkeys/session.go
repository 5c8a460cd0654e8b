package passkeys

import (
	"crypto/rand"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// sessionFor is how long a sign-in lasts. It can look, deny and stop, and never approve, so it may be long.
const sessionFor = 14 * 24 * time.Hour

type session struct {
	Key      string    `json:"key"`      // the name of the one that began it
	Enrolled time.Time `json:"enrolled"` // that key's, so that enrolling it again revives nothing
	Expires  time.Time `json:"expires"`
}

// sessions holds them by a keyed digest of their tokens.
var sessions = ledger.Collection[session]("session")

func (m *Method) sessionID(token string) string { return m.Ledger.Digest("session", token) }

// BeginSignIn returns a challenge that any enrolled key may answer. It names nobody, and stores nothing.
func (m *Method) BeginSignIn(tx *ledger.ReadTx) relay.Ceremony {
	return m.ceremony(tx, "", audit.SignsIn, nil)
}

// SignIn starts a session for the owner of the key that made an assertion.
func (m *Method) SignIn(pol *policy.Policy, nonce string, proof *relay.Proof) (s relay.Session, err error) {
	var k *Key
	var signed answer
	err = m.Ledger.Read(func(tx *ledger.ReadTx) (err error) {
		k, signed, err = m.check(tx, "", audit.SignsIn, nonce, nil, proof)
		return err
	})
	if err != nil {
		return s, err
	}
	if !UsesPasskeys(pol, k.Approver) {
		return s, errNoPasskey
	}
	token := rand.Text() + rand.Text()
	err = m.Ledger.Write(func(tx *ledger.Tx) error {
		if err := m.spend(tx, signed); err != nil {
			return err
		}
		s = relay.Session{Token: token, Approver: k.Approver, Expires: tx.Now.Add(sessionFor)}
		sessions.Put(tx, m.sessionID(token), &session{Key: k.Name, Enrolled: k.Enrolled, Expires: s.Expires})
		expiries.Push(tx, s.Expires, expiry{Session: m.sessionID(token)})
		return nil
	})
	return s, err
}

// UsesPasskeys reports whether the policy has an approver of this name, with that method.
func UsesPasskeys(pol *policy.Policy, name string) bool {
	a := pol.Approvers[name]
	return a != nil && a.Uses(policy.Passkey)
}

// ErrNotSignedIn is for a token that is not, or is no longer, a session's.
var ErrNotSignedIn = wire.Refusef(reasons.NotSignedIn, "sign in with your passkey")

// SignedIn returns the approver whose session a token is.
func (m *Method) SignedIn(tx *ledger.ReadTx, token string) (approver string, err error) {
	s := sessions.Get(tx, m.sessionID(token))
	// guard "passkeys: a session expires"
	if s == nil || !tx.Now.Before(s.Expires) {
		return "", ErrNotSignedIn
	}
	k := Keys.Get(tx, s.Key)
	if k == nil || !k.Enrolled.Equal(s.Enrolled) || k.Host != m.Site.Host {
		return "", ErrNotSignedIn
	}
	return k.Approver, nil
}

// SignOut ends a session.
func (m *Method) SignOut(tx *ledger.Tx, token string) { sessions.Delete(tx, m.sessionID(token)) }
