// Package oauth asks an authorization server for tokens.
package oauth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"countersign/internal/worker/rpc"
	"countersign/pkg/policy"
)

// Exchange is Grant.Exchange, in a worker.
var Exchange = rpc.Method[Grant, Tokens]{Name: "exchange"}

// Grant is a request to a token endpoint.
type Grant struct {
	policy.OAuth
	Password string     // the client's secret, or ""
	Params   url.Values // with grant_type
}

// Tokens is its answer.
type Tokens struct {
	Access, Refresh string
	Lasts           time.Duration // zero if the server does not say
}

// Serve returns the worker's handlers.
func Serve(client *http.Client) []rpc.Handler {
	return []rpc.Handler{Exchange.Handle(func(ctx context.Context, g Grant) (Tokens, error) { return g.Exchange(ctx, client) })}
}

// Exchange asks for tokens. Its error quotes none of the server's words but its code.
func (g Grant) Exchange(ctx context.Context, client *http.Client) (Tokens, error) {
	// This config takes any type of grant, and unlike the other, a resource with each.
	config := clientcredentials.Config{ClientID: g.ClientID, ClientSecret: g.Password, TokenURL: g.TokenURL, EndpointParams: g.Params}
	if g.Password == "" {
		config.AuthStyle = oauth2.AuthStyleInParams
	}
	if g.Resource != "" {
		g.Params.Set("resource", g.Resource)
	}
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, oauth2.HTTPClient, client), 15*time.Second)
	defer cancel()
	t, err := config.Token(ctx)
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return Tokens{}, fmt.Errorf("%s answered HTTP %d %.24q", g.TokenURL, refusal.Response.StatusCode, refusal.ErrorCode)
	}
	if err != nil {
		return Tokens{}, err
	}
	tokens := Tokens{Access: t.AccessToken, Refresh: t.RefreshToken}
	if !t.Expiry.IsZero() {
		tokens.Lasts = time.Until(t.Expiry)
	}
	return tokens, nil
}
