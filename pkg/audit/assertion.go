package audit

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
)

// maxAssertionPart bounds each part of an assertion, since the log keeps them all.
const maxAssertionPart = 2 << 10

// Assertion is a passkey's answer to a challenge, exactly as the browser gave it.
type Assertion struct {
	AuthenticatorData []byte `json:"authenticator_data"`
	ClientData        []byte `json:"client_data"`
	Signature         []byte `json:"signature"`
}

// Authenticator is what a passkey says of itself.
type Authenticator struct {
	Counter uint32 // 0 if it keeps none, as most that are synced do not
	Syncs   bool   // it may be copied to its owner's other devices
}

// Verify checks that a key signed this challenge, on a page of this origin, for a person whom the device had verified.
func (a Assertion) Verify(public []byte, origin string, challenge []byte) (Authenticator, error) {
	if max(len(a.AuthenticatorData), len(a.ClientData), len(a.Signature)) > maxAssertionPart {
		return Authenticator{}, errors.New("the passkey's answer is too long")
	}
	device, err := CheckCeremony("webauthn.get", a.AuthenticatorData, a.ClientData, origin, challenge)
	if err != nil {
		return device, err
	}
	key, err := ParsePasskey(public)
	if err != nil {
		return device, err
	}
	clientHash := sha256.Sum256(a.ClientData)
	// guard "countersignature: the signature is checked"
	if !signed(key, slices.Concat(a.AuthenticatorData, clientHash[:]), a.Signature) {
		return device, errors.New("the passkey's signature is wrong")
	}
	return device, nil
}

// CheckCeremony makes WebAuthn's checks of what the browser and the device report, for "webauthn.get" or "webauthn.create". It checks no signature.
func CheckCeremony(kind string, authenticatorData, clientData []byte, origin string, challenge []byte) (Authenticator, error) {
	const present, verified, backupEligible = 1 << 0, 1 << 2, 1 << 3
	var client struct {
		Type, Challenge, Origin string
		CrossOrigin             bool
	}
	site, err := url.Parse(origin)
	if err != nil || json.Unmarshal(clientData, &client) != nil || len(authenticatorData) < sha256.Size+5 {
		return Authenticator{}, errors.New("the passkey's answer is malformed")
	}
	siteHash := sha256.Sum256([]byte(site.Hostname()))
	flags := authenticatorData[sha256.Size]
	switch {
	// guard "countersignature: it answers this challenge"
	case client.Type != kind || client.Challenge != base64.RawURLEncoding.EncodeToString(challenge):
		return Authenticator{}, errors.New("the passkey answered something else")
	// guard "countersignature: it was made on this origin"
	case client.Origin != origin || client.CrossOrigin || !bytes.HasPrefix(authenticatorData, siteHash[:]):
		return Authenticator{}, errors.New("the passkey answered another site")
	// guard "countersignature: the person was verified"
	case flags&present == 0 || flags&verified == 0:
		return Authenticator{}, errors.New("the device did not verify its user, as by a fingerprint, a face or a PIN")
	}
	return Authenticator{Counter: binary.BigEndian.Uint32(authenticatorData[sha256.Size+1:]), Syncs: flags&backupEligible != 0}, nil
}

// ParsePasskey reads a public key, which must be for ES256, EdDSA or RS256.
func ParsePasskey(public []byte) (crypto.PublicKey, error) {
	parsed, _ := x509.ParsePKIXPublicKey(public) // Without a key, no case fits.
	usable := false
	switch key := parsed.(type) {
	case *ecdsa.PublicKey:
		usable = key.Curve == elliptic.P256()
	case ed25519.PublicKey:
		usable = true
	case *rsa.PublicKey:
		usable = key.N.BitLen() >= 2048 && key.N.BitLen() <= 4096
	}
	// With a second spelling, one key could have two names, and so two votes.
	canonical, err := x509.MarshalPKIXPublicKey(parsed)
	if !usable || err != nil || !bytes.Equal(canonical, public) {
		return nil, errors.New("the key is not one for ES256, EdDSA or RS256")
	}
	return parsed, nil
}

func signed(key crypto.PublicKey, message, signature []byte) bool {
	hash := sha256.Sum256(message)
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		return ecdsa.VerifyASN1(key, hash[:], signature)
	case ed25519.PublicKey:
		return ed25519.Verify(key, message, signature)
	case *rsa.PublicKey:
		return rsa.VerifyPKCS1v15(key, crypto.SHA256, hash[:], signature) == nil
	}
	return false
}
