// Package oidc is what the monitor and the worker that checks OpenID Connect tokens say to each other.
package oidc

import (
	"context"
	"errors"
	"slices"
	"time"

	"countersign/pkg/policy"
)

// Claims is what a token says, once its signature has been checked. Nothing else about it has.
type Claims struct {
	Issuer, Subject    string
	Audiences          []string
	NotBefore, Expires time.Time
}

// ErrInvalid is for a token that none of the issuers has signed. After any other error, it may be a good one.
var ErrInvalid = errors.New("the token is not signed by an issuer that the policy names")

// Verifier checks a token's signature against the keys of whichever of the issuers it names.
type Verifier func(ctx context.Context, token string, issuers []policy.Issuer) (Claims, error)

// clockSlack is how far ahead an issuer's clock may be.
const clockSlack = time.Minute

// Fits reports whether the claims are an issuer's, meant for its audience, and in force.
func (c Claims) Fits(i policy.Issuer, now time.Time) bool {
	switch {
	// guard "remote: a token is its issuer's"
	case c.Issuer != i.URL:
		return false
	// guard "remote: a token is meant for this audience"
	case !slices.Contains(c.Audiences, i.Audience):
		return false
	// guard "remote: an issuer's token expires"
	case !now.Before(c.Expires) || now.Add(clockSlack).Before(c.NotBefore):
		return false
	}
	return c.Subject != ""
}
