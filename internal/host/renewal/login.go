package renewal

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"countersign/internal/worker/oauth"
)

// Login gets a refresh token, once a person has agreed in a browser.
type Login struct {
	Grant  oauth.Grant // with no Params
	Client *http.Client
	Port   int               // of the redirect, on 127.0.0.1
	Show   func(link string) // is given the page to open
	Pasted io.Reader         // may give the address at which a browser on another machine ended
}

// Run returns the refresh token.
func (l Login) Run(ctx context.Context) (string, error) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", l.Port))
	if err != nil {
		return "", fmt.Errorf("%w; choose another --port", err)
	}
	redirect, state, verifier := "http://"+listener.Addr().String()+"/callback", rand.Text(), oauth2.GenerateVerifier()
	answers := make(chan url.Values, 1)
	take := func(query url.Values) (ours bool) {
		// guard "oauth: a login takes only its own answer"
		if query.Get("state") != state {
			return false
		}
		select {
		case answers <- query:
		default:
		}
		return true
	}
	server := &http.Server{ReadHeaderTimeout: 5 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if ours := take(r.URL.Query()); !ours {
			http.NotFound(w, r)
			return
		}
		_, _ = io.WriteString(w, "Countersign has the answer. Go back to the terminal.\n")
	})}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // It ends with Close.
	go func() {
		for lines := bufio.NewScanner(l.Pasted); lines.Scan(); {
			if u, err := url.Parse(strings.TrimSpace(lines.Text())); err == nil {
				take(u.Query())
			}
		}
	}()

	config := oauth2.Config{ClientID: l.Grant.ClientID, Endpoint: oauth2.Endpoint{AuthURL: l.Grant.AuthorizeURL}, RedirectURL: redirect, Scopes: strings.Fields(l.Grant.Scope)}
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(verifier)}
	if l.Grant.Resource != "" {
		options = append(options, oauth2.SetAuthURLParam("resource", l.Grant.Resource))
	}
	l.Show(config.AuthCodeURL(state, options...))

	var answer url.Values
	select {
	case answer = <-answers:
	case <-time.After(10 * time.Minute):
		return "", errors.New("nobody answered within ten minutes, so nothing was stored")
	}
	if answer.Get("code") == "" {
		return "", fmt.Errorf("the server refused (%.40q), so nothing was stored", answer.Get("error"))
	}
	l.Grant.Params = url.Values{"grant_type": {"authorization_code"}, "code": {answer.Get("code")}, "redirect_uri": {redirect}, "code_verifier": {verifier}}
	tokens, err := l.Grant.Exchange(ctx, l.Client)
	if err == nil && tokens.Refresh == "" {
		err = errors.New("the server gave no refresh token; it may need a scope such as offline_access")
	}
	return tokens.Refresh, err
}
