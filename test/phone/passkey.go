// Package phone stands in for an approver's phone in tests: a passkey, and a browser that makes the page's calls.
package phone

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"net/url"
	"slices"

	"github.com/go-webauthn/webauthn/protocol/webauthncbor"

	"countersign/internal/request/relay"
	"countersign/pkg/audit"
)

// The flags of WebAuthn's authenticator data.
const (
	Present  = 1 << 0
	Verified = 1 << 2
	Syncs    = 1 << 3
	attested = 1 << 6
)

// Passkey is an ES256 authenticator. A test may change what it reports.
type Passkey struct {
	Credential []byte
	Flags      byte
	Counter    uint32

	key *ecdsa.PrivateKey
}

// NewPasskey returns one that verifies its user and, like most that are synced, keeps no counter.
func NewPasskey() *Passkey {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // It never fails.
	return &Passkey{Credential: []byte(rand.Text()), Flags: Present | Verified, key: key}
}

// Public returns the key as the log holds it.
func (k *Passkey) Public() []byte {
	der, _ := x509.MarshalPKIXPublicKey(&k.key.PublicKey) // The curve is supported.
	return der
}

// COSE returns the key as an authenticator gives it.
func (k *Passkey) COSE() []byte {
	const keyType, algorithm, curve, x, y = 1, 3, -1, -2, -3
	point, _ := k.key.PublicKey.Bytes()
	cose, _ := webauthncbor.Marshal(map[int]any{keyType: 2, algorithm: -7, curve: 1, x: point[1:33], y: point[33:]})
	return cose
}

func (k *Passkey) authenticatorData(origin string, more byte) []byte {
	site, _ := url.Parse(origin)
	hash := sha256.Sum256([]byte(site.Hostname()))
	return binary.BigEndian.AppendUint32(append(hash[:], k.Flags|more), k.Counter)
}

var forURL = base64.RawURLEncoding.EncodeToString

func clientData(kind, origin string, challenge []byte) []byte {
	data, _ := json.Marshal(map[string]any{"type": kind, "challenge": forURL(challenge), "origin": origin})
	return data
}

// Answer signs a challenge, as on a page of that origin.
func (k *Passkey) Answer(origin string, challenge []byte) *relay.Proof {
	a := audit.Assertion{AuthenticatorData: k.authenticatorData(origin, 0), ClientData: clientData("webauthn.get", origin, challenge)}
	clientHash := sha256.Sum256(a.ClientData)
	hash := sha256.Sum256(slices.Concat(a.AuthenticatorData, clientHash[:]))
	a.Signature, _ = ecdsa.SignASN1(rand.Reader, k.key, hash[:])
	return &relay.Proof{Credential: k.Credential, Assertion: a}
}

// Create returns what a browser gives the page for a new passkey.
func (k *Passkey) Create(origin string, challenge []byte) map[string]any {
	var model [16]byte
	length := binary.BigEndian.AppendUint16(nil, uint16(len(k.Credential)))
	data := slices.Concat(k.authenticatorData(origin, attested), model[:], length, k.Credential, k.COSE())
	object, _ := webauthncbor.Marshal(map[string]any{"fmt": "none", "attStmt": map[string]any{}, "authData": data})
	return map[string]any{
		"id": forURL(k.Credential), "rawId": forURL(k.Credential), "type": "public-key",
		"response": map[string]string{"clientDataJSON": forURL(clientData("webauthn.create", origin, challenge)), "attestationObject": forURL(object)},
	}
}
