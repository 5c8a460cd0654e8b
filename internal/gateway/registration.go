package gateway

import (
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"math/big"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/protocol/webauthncose"

	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
)

// registration takes a new passkey out of what the browser returned. That is CBOR from an
// outsider, so it is parsed here, and the broker checks the plain parts. No attestation is asked for.
func registration(created []byte) (*relay.Registration, error) {
	unusable := wire.Errorf(reasons.Invalid, "the browser's new passkey cannot be read; try another browser or device")
	parsed, err := protocol.ParseCredentialCreationResponseBytes(created)
	if err != nil {
		return nil, unusable
	}
	attested := parsed.Response.AttestationObject
	key, err := subjectPublicKeyInfo(attested.AuthData.AttData.CredentialPublicKey)
	if err != nil {
		return nil, unusable
	}
	return &relay.Registration{
		Credential: attested.AuthData.AttData.CredentialID, Key: key,
		AuthenticatorData: attested.RawAuthData, ClientData: parsed.Raw.AttestationResponse.ClientDataJSON,
	}, nil
}

// subjectPublicKeyInfo turns a COSE key into the form that Go's standard library, and so any auditor, can read.
func subjectPublicKeyInfo(cose []byte) ([]byte, error) {
	parsed, err := webauthncose.ParsePublicKey(cose)
	if err != nil {
		return nil, err
	}
	var key any
	switch k := parsed.(type) {
	case webauthncose.EC2PublicKeyData:
		key, err = k.ToECDSA()
	case webauthncose.OKPPublicKeyData:
		key = ed25519.PublicKey(k.XCoord)
	case webauthncose.RSAPublicKeyData:
		public := &rsa.PublicKey{N: new(big.Int).SetBytes(k.Modulus)}
		public.E, err = webauthncose.ParseRSAPublicKeyDataExponent(&k)
		key = public
	default:
		err = errors.New("an unknown kind of key")
	}
	if err != nil {
		return nil, err
	}
	return x509.MarshalPKIXPublicKey(key)
}
