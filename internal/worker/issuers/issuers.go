// Package issuers checks the signatures of OpenID Connect tokens, in a worker, since anyone on the network can send one.
package issuers

import (
	"context"
	"crypto"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	coreos "github.com/coreos/go-oidc/v3/oidc"

	"countersign/internal/request/oidc"
	"countersign/internal/worker/rpc"
)

// Verify is oidc.Verifier.
var Verify = rpc.Method[Check, oidc.Claims]{Name: "verify", Errors: []error{oidc.ErrInvalid}}

// Check is a token, and who may have signed it.
type Check struct {
	Token   string
	Issuers map[string]*string // by URL: the content of its file of keys, or nil to discover them
}

// algorithms are those with a public key. So a token that is unsigned, or is signed with a public key as a shared secret, has none of them.
var algorithms = []string{coreos.RS256, coreos.RS384, coreos.RS512, coreos.PS256, coreos.PS384, coreos.PS512, coreos.ES256, coreos.ES384, coreos.ES512, coreos.EdDSA}

type verifier struct {
	client     *http.Client
	discovered sync.Map // a *discovery for each URL
}

// Serve returns the worker's handlers.
func Serve(client *http.Client) []rpc.Handler {
	return []rpc.Handler{Verify.Handle((&verifier{client: client}).verify)}
}

func (v *verifier) verify(ctx context.Context, c Check) (oidc.Claims, error) {
	issuer := claimedIssuer(c.Token)
	file, known := c.Issuers[issuer]
	if !known {
		return oidc.Claims{}, oidc.ErrInvalid
	}
	if file != nil {
		keys, err := ParseKeys([]byte(*file))
		if err != nil {
			return oidc.Claims{}, err
		}
		return check(ctx, c.Token, issuer, keys)
	}

	stored, _ := v.discovered.LoadOrStore(issuer, &discovery{client: v.client, issuer: issuer})
	d := stored.(*discovery)
	claims, err := check(ctx, c.Token, issuer, d.known())
	if !errors.Is(err, oidc.ErrInvalid) {
		return claims, err
	}
	keys, err := d.fresh() // The issuer may have a new key.
	if err != nil {
		return claims, err
	}
	return check(ctx, c.Token, issuer, keys)
}

// claimedIssuer only chooses the keys to try.
func claimedIssuer(token string) string {
	_, rest, _ := strings.Cut(token, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	payload, _ := base64.RawURLEncoding.DecodeString(encoded) // What is malformed names no issuer.
	var claims struct{ Iss string }
	_ = json.Unmarshal(payload, &claims)
	return claims.Iss
}

// check leaves the audience and the times to the monitor, which has the policy and the ledger's clock.
func check(ctx context.Context, token, issuer string, keys []crypto.PublicKey) (oidc.Claims, error) {
	config := &coreos.Config{SupportedSigningAlgs: algorithms, SkipClientIDCheck: true, SkipExpiryCheck: true}
	verified, err := coreos.NewVerifier(issuer, &coreos.StaticKeySet{PublicKeys: keys}, config).Verify(ctx, token)
	var more struct{ Nbf float64 }
	if err == nil {
		err = verified.Claims(&more)
	}
	if err != nil {
		return oidc.Claims{}, oidc.ErrInvalid
	}
	return oidc.Claims{Issuer: verified.Issuer, Subject: verified.Subject, Audiences: verified.Audience, NotBefore: time.Unix(int64(more.Nbf), 0), Expires: verified.Expiry}, nil
}
