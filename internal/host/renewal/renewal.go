// Package renewal turns a stored secret into what is sent for it. For OAuth that is an access token, which it keeps in memory and renews.
package renewal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"sync"
	"time"

	"countersign/internal/host/secret"
	"countersign/internal/text/redact"
	"countersign/internal/worker/oauth"
	"countersign/internal/worker/rpc"
	"countersign/pkg/policy"
)

const (
	// assumedLife is that of a token whose server does not say.
	assumedLife = 10 * time.Minute
	// retryAfter is how long a failure stands, and the least that a token does.
	retryAfter = 2 * time.Second
)

// Secrets reads the policy's secrets.
type Secrets struct {
	Store  secret.Resolver
	Worker rpc.Target

	tokens sync.Map // a *token for each source
}

type source struct {
	ref string
	policy.OAuth
}

type token struct {
	sync.Mutex
	stored     string // what the vault held for it
	unsaved    string // a refresh token that has replaced that
	access     string
	fault      error
	got, until time.Time
}

func (s *Secrets) tokenOf(of *policy.Secret) *token {
	t, _ := s.tokens.LoadOrStore(source{of.Ref, *of.OAuth}, new(token))
	return t.(*token)
}

// Read returns what is to be sent for a secret.
func (s *Secrets) Read(ctx context.Context, of *policy.Secret) (string, error) {
	if of.OAuth == nil {
		return s.Store.Read(secret.Ref(of.Ref))
	}
	t := s.tokenOf(of)
	t.Lock() // A refresh token may be good for only one use.
	defer t.Unlock()
	stored, err := s.Store.Read(secret.Ref(of.Ref))
	if err != nil {
		return "", err
	}
	if stored != t.stored {
		t.stored, t.unsaved, t.until = stored, "", time.Time{}
	}
	if time.Now().After(t.until) {
		got, err := s.renew(ctx, of, cmp.Or(t.unsaved, stored))
		t.unsaved, t.access, t.fault, t.got = cmp.Or(got.Refresh, t.unsaved), got.Access, err, time.Now()
		t.until = t.got.Add(retryAfter)
		if life := cmp.Or(got.Lasts, assumedLife); err == nil {
			t.until = t.got.Add(life - min(life/2, 5*time.Minute))
		}
	}
	// guard "oauth: a new refresh token is kept"
	if t.unsaved != "" {
		s.save(of, t)
	}
	return t.access, t.fault
}

func (s *Secrets) save(of *policy.Secret, t *token) {
	if err := s.Store.Set(secret.Ref(of.Ref), t.unsaved); err != nil {
		slog.Error("a new refresh token is only in memory, and would be lost at a restart", "secret", of.Ref, "error", err)
		return
	}
	t.stored, t.unsaved = t.unsaved, ""
}

// renew returns new tokens. They have a refresh token only if that has replaced the stored one.
func (s *Secrets) renew(ctx context.Context, of *policy.Secret, stored string) (got oauth.Tokens, err error) {
	g := oauth.Grant{OAuth: *of.OAuth, Password: stored, Params: url.Values{"grant_type": {"client_credentials"}}}
	if g.Refreshes {
		g.Params = url.Values{"grant_type": {"refresh_token"}, "refresh_token": {stored}}
		g.Password, err = ClientSecret(s.Store, of.OAuth)
	} else if g.Scope != "" {
		g.Params.Set("scope", g.Scope)
	}
	if err != nil {
		return got, err
	}
	got, err = oauth.Exchange.Call(ctx, s.Worker, g)
	if err != nil {
		return oauth.Tokens{}, fmt.Errorf("no access token: %w", err)
	}
	if !g.Refreshes || got.Refresh == stored {
		got.Refresh = ""
	}
	if len(got.Access) < redact.Shortest {
		return oauth.Tokens{Refresh: got.Refresh}, errors.New("the access token is too short to scrub")
	}
	return got, nil
}

// ClientSecret returns the secret of a client that has a refresh token, or "" for a public one.
func ClientSecret(store secret.Resolver, o *policy.OAuth) (string, error) {
	if o.ClientSecret == "" {
		return "", nil
	}
	return store.Read(secret.Ref(o.ClientSecret))
}

// Doubt has a secret's access token renewed early, since its server may have refused it.
func (s *Secrets) Doubt(of *policy.Secret) {
	if of.OAuth == nil {
		return
	}
	t := s.tokenOf(of)
	t.Lock()
	defer t.Unlock()
	t.until = t.got.Add(retryAfter)
}
