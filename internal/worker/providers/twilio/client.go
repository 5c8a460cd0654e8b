// Package twilio speaks to Twilio Verify and Twilio Messages.
//
// Its errors hold numbers and fixed words only. Twilio's own error text repeats
// the parameters of the request, among them codes and phone numbers.
package twilio

import (
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"countersign/internal/text/address"
	"countersign/internal/text/origin"
)

// Settings says which account to use.
type Settings struct {
	AccountSID    string
	APIKey        string // optional; AuthToken is then this key's secret
	AuthToken     string
	VerifyService string // without it, no code can be sent
	From          string // without it, no text can be sent
	BaseURL       string // a simulator on loopback, in place of Twilio
	PSD2          bool   // the service binds each code to an amount and a payee
}

// Client is safe for concurrent use. It sends each request once.
type Client struct {
	settings   Settings
	simulator  *url.URL
	transport  *http.Transport
	timeout    time.Duration
	firstPause time.Duration // before a describing text is read back

	codes, texts trouble
}

var (
	sidShape   = regexp.MustCompile(`^[A-Z]{2}[0-9a-fA-F]{32}$`)
	tokenShape = regexp.MustCompile(`^[0-9a-zA-Z]+$`)
)

// isSID matters because the SDK puts a SID into a path unescaped.
func isSID(prefix, s string) bool { return strings.HasPrefix(s, prefix) && sidShape.MatchString(s) }

// New checks the shape of the settings and contacts nobody. Its errors quote no
// value, since a secret may have been pasted into the wrong field.
func New(s Settings) (*Client, error) {
	switch {
	case !isSID("AC", s.AccountSID):
		return nil, errors.New("twilio: account_sid must be AC and 32 hex digits; copy it from the Twilio console")
	case s.APIKey != "" && !isSID("SK", s.APIKey):
		return nil, errors.New("twilio: api_key must be SK and 32 hex digits; its secret goes in auth_token")
	case !tokenShape.MatchString(s.AuthToken):
		return nil, errors.New("twilio: auth_token must hold the token alone: letters and digits, with no quotes or spaces")
	case s.VerifyService != "" && !isSID("VA", s.VerifyService):
		return nil, errors.New("twilio: verify_service must be VA and 32 hex digits; copy it from the service's page")
	case s.From != "" && !address.IsPhone(s.From):
		return nil, errors.New("twilio: from must be a + and digits only, such as +15555550199")
	}
	c := &Client{
		settings: s,
		// No proxy. No reuse either: a request written to a connection that the
		// server has just dropped would have an unknown outcome.
		transport:  &http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: maxReply},
		timeout:    10 * time.Second,
		firstPause: firstPause,
		codes:      trouble{kind: "code"},
		texts:      trouble{kind: "text"},
	}
	if s.BaseURL != "" {
		c.simulator = origin.Simulator(s.BaseURL)
		if c.simulator == nil {
			return nil, errors.New("twilio: base_url is for a simulator and must be a loopback address, such as http://127.0.0.1:7001")
		}
	}
	return c, nil
}

// value reads a field that a reply may leave out.
func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
