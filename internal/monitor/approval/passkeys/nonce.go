package passkeys

import (
	"crypto/hmac"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
)

// answerWithin is how long a person has to answer their device's prompt.
const answerWithin = 5 * time.Minute

// A nonce is its expiry, 32 random bytes and a keyed digest of both. So giving one out stores nothing, and
// a stranger who asks for many fills no disk. It is stored once it is spent, and until it would have expired.
var (
	spent    = ledger.Collection[bool]("nonce")
	expiries = ledger.Queue[expiry]("passkey expiry")
)

// expiry is something to forget once it is of no more use.
type expiry struct {
	Nonce      string `json:"nonce,omitempty"`
	Session    string `json:"session,omitempty"`
	Invitation string `json:"invitation,omitempty"`
}

// EraseExpired forgets some nonces, sessions and links that have expired, and reports whether there may be more.
func EraseExpired(tx *ledger.Tx) (more bool) {
	due := expiries.Due(tx, 64)
	for _, e := range due {
		expiries.Remove(tx, e)
		spent.Delete(tx, e.Work.Nonce)
		sessions.Delete(tx, e.Work.Session)
		invitations.Delete(tx, e.Work.Invitation)
	}
	return len(due) > 0
}

// ceremony returns a fresh challenge for a verdict on some terms.
func (m *Method) ceremony(tx *ledger.ReadTx, approver string, verdict audit.Verdict, batch []string) relay.Ceremony {
	var random [32]byte
	_, _ = rand.Read(random[:]) // It never fails.
	expires := tx.Now.Add(answerWithin)
	nonce := m.authenticated(fmt.Sprintf("%d.%s", expires.UnixMilli(), hex.EncodeToString(random[:])))
	return relay.Ceremony{Site: m.Site, Approver: approver, Nonce: nonce, Expires: expires, Challenge: audit.Challenge(approver, verdict, nonce, batch)}
}

func (m *Method) authenticated(text string) string {
	return text + "." + m.Ledger.Digest("nonce", text)[:32]
}

// checkNonce returns when a nonce expires, if this ledger gave it out and it is neither spent nor expired.
func (m *Method) checkNonce(tx *ledger.ReadTx, nonce string) (time.Time, error) {
	text := nonce[:max(strings.LastIndexByte(nonce, '.'), 0)]
	digits, _, _ := strings.Cut(text, ".")
	milliseconds, _ := strconv.ParseInt(digits, 10, 64) // Only one that is authentic gets past the first case.
	expires := time.UnixMilli(milliseconds)
	switch {
	// guard "passkeys: a nonce is the broker's own"
	case !hmac.Equal([]byte(nonce), []byte(m.authenticated(text))):
		return expires, refuse("it answers no challenge of this broker's")
	// guard "passkeys: a challenge expires"
	case !tx.Now.Before(expires):
		return expires, refuse("it came too late")
	// guard "passkeys: an assertion is spent once"
	case spent.Get(tx, nonce) != nil:
		return expires, refuse("it has been used")
	}
	return expires, nil
}

func refuse(why string) error {
	return wire.Refusef(reasons.BadAssertion, "the passkey's answer was refused, and nothing was done: %s; try again", why)
}

// answer is an assertion whose signature has been checked. That is slow, so it comes before the write that spends it.
type answer struct {
	key     string // its name
	counter uint32
	nonce   string
}

// check verifies an assertion. The approver is "" for a sign-in, which any key may answer.
func (m *Method) check(tx *ledger.ReadTx, approver string, verdict audit.Verdict, nonce string, batch []string, proof *relay.Proof) (*Key, answer, error) {
	if proof == nil {
		return nil, answer{}, wire.Errorf(reasons.Invalid, "the message has no proof")
	}
	if _, err := m.checkNonce(tx, nonce); err != nil {
		return nil, answer{}, err
	}
	k := byCredential(tx, proof.Credential)
	// guard "passkeys: the key is the approver's own"
	if k == nil || approver != "" && k.Approver != approver {
		return nil, answer{}, errNoPasskey
	}
	device, err := proof.Verify(k.Public, m.Site.Origin, audit.Challenge(approver, verdict, nonce, batch))
	if err != nil {
		return nil, answer{}, refuse(err.Error())
	}
	if device.Syncs != k.Syncs {
		return nil, answer{}, refuse("it is not the kind of passkey that was enrolled")
	}
	return k, answer{k.Name, device.Counter, nonce}, nil
}

var errNoPasskey = wire.Refusef(reasons.NoPasskey, "that passkey is not enrolled for you: it was revoked, or still waits for the admins; ask an administrator")

// spend uses an answer up. Every broker of a fleet writes in turn, so at most one call succeeds.
func (m *Method) spend(tx *ledger.Tx, a answer) error {
	expires, err := m.checkNonce(tx.ReadTx, a.nonce)
	if err != nil {
		return err
	}
	k := Keys.Get(tx, a.key)
	if k == nil {
		return errNoPasskey
	}
	// guard "passkeys: a counter must rise"
	if (a.counter != 0 || k.Counter != 0) && a.counter <= k.Counter {
		return refuse("its counter did not rise, as if the key had been copied")
	}
	k.Counter, k.LastUsed = a.counter, tx.Now
	Keys.Put(tx, k.Name, k)
	spent.Put(tx, a.nonce, new(true))
	expiries.Push(tx, expires, expiry{Nonce: a.nonce})
	return nil
}
