package passkeys

import (
	"crypto/rand"
	"crypto/sha256"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Invitation is what the ledger keeps of an enrollment link, which is never its secret.
type Invitation struct {
	ID       string       `json:"id"` // a keyed digest of the secret
	Approver string       `json:"approver"`
	By       string       `json:"by"`
	Peer     request.Peer `json:"peer"`
	Expires  time.Time    `json:"expires"`
}

var invitations = ledger.Collection[Invitation]("invitation")

// maxCredential is WebAuthn's limit on the bytes of a credential's id.
const maxCredential = 1023

// Invite returns a link by which one passkey can be enrolled for an approver. Their earlier links stop working.
func (m *Method) Invite(tx *ledger.Tx, i Invitation) (link string) {
	CancelInvitations(tx, i.Approver)
	secret := rand.Text()
	i.ID = m.Ledger.Digest("invitation", secret)
	invitations.Put(tx, i.ID, &i)
	expiries.Push(tx, i.Expires, expiry{Invitation: i.ID})
	tx.Append(i.Peer.Stamp(audit.Record{
		Type: audit.Passkey, Reason: "invited", By: i.By, Expires: i.Expires, Detail: map[string]string{"approver": i.Approver},
	}))
	return m.Site.Origin + relay.EnrollPath + "#" + secret
}

// CancelInvitations ends an approver's links, and returns how many there were.
func CancelInvitations(tx *ledger.Tx, approver string) (n int) {
	for _, i := range invitations.All(tx) {
		if i.Approver == approver {
			invitations.Delete(tx, i.ID)
			n++
		}
	}
	return n
}

func (m *Method) invitation(tx *ledger.ReadTx, pol *policy.Policy, secret string) (*Invitation, error) {
	i := invitations.Get(tx, m.Ledger.Digest("invitation", secret))
	// guard "passkeys: a link expires"
	if i == nil || !tx.Now.Before(i.Expires) || !UsesPasskeys(pol, i.Approver) {
		return nil, wire.Refusef(reasons.BadLink, "this link has been used, has expired or was replaced; ask an administrator for a new one")
	}
	return i, nil
}

// The link works once and is unpredictable, so it serves as the nonce.
func (i *Invitation) challenge() []byte {
	return audit.Challenge(i.Approver, audit.CreatesAKey, i.ID, nil)
}

// BeginEnrolling returns what a browser needs to create the passkey that a link is for.
func (m *Method) BeginEnrolling(tx *ledger.ReadTx, pol *policy.Policy, secret string) (relay.Ceremony, error) {
	i, err := m.invitation(tx, pol, secret)
	if err != nil {
		return relay.Ceremony{}, err
	}
	// A device keeps one passkey for each user handle, so a revoked one is replaced by the next.
	user := sha256.Sum256([]byte(m.Ledger.Digest("user", i.Approver)))
	return relay.Ceremony{
		Site: m.Site, Challenge: i.challenge(), Expires: i.Expires, Approver: i.Approver, User: user[:], Credentials: m.credentialsOf(tx, i.Approver),
	}, nil
}

// Redeem spends a link, and returns the key that was made with it. That is not yet in force: see Add.
func (m *Method) Redeem(tx *ledger.Tx, pol *policy.Policy, secret string, made *relay.Registration) (Key, *Invitation, error) {
	i, err := m.invitation(tx.ReadTx, pol, secret)
	if err != nil {
		return Key{}, nil, err
	}
	if made == nil || len(made.Credential) == 0 || len(made.Credential) > maxCredential {
		return Key{}, nil, wire.Errorf(reasons.Invalid, "the message has no usable passkey")
	}
	device, err := audit.CheckCeremony("webauthn.create", made.AuthenticatorData, made.ClientData, m.Site.Origin, i.challenge())
	if err != nil {
		return Key{}, nil, refuse(err.Error())
	}
	if _, err := audit.ParsePasskey(made.Key); err != nil {
		return Key{}, nil, refuse(err.Error())
	}
	k := Key{
		Name: audit.KeyName(made.Key), Approver: i.Approver, Credential: made.Credential, Public: made.Key,
		Host: m.Site.Host, Counter: device.Counter, Syncs: device.Syncs, By: i.By,
	}
	if err := checkNew(tx.ReadTx, k); err != nil {
		return Key{}, nil, err
	}
	// guard "passkeys: a link works once"
	invitations.Delete(tx, i.ID)
	return k, i, nil
}
