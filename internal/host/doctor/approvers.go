package doctor

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"countersign/internal/host/config"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/text/display"
	"countersign/pkg/policy"
)

func (e *exam) slack(ctx context.Context) {
	c := e.config
	if c.Slack == nil {
		return
	}
	p, ok := e.connect("slack", func(only *config.Config) { only.Slack = c.Slack })
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	switch team, err := p.Slack.Team(ctx); {
	case err != nil:
		e.add("slack", Fail, "Slack did not accept bot_token: "+display.Cut(err.Error(), 200), "store the app's current token, and check that this host can reach Slack with no proxy")
	case team != c.Slack.Team:
		e.add("slack", Fail, fmt.Sprintf("the app is in the workspace %.20s, so its buttons would do nothing", team), fmt.Sprintf("set team = %.20q under [slack]", team))
	}
	e.pass("slack", "bot_token is accepted, and is for the configured workspace")
}

// gateway checks its account, and then asks for the page at the address that a phone would use.
func (e *exam) gateway(ctx context.Context) {
	g := e.config.Gateway
	if g == nil {
		return
	}
	if g.UID == policy.NoAccount {
		e.add("gateway", Fail, "this host has no account "+g.Account+", so nothing can serve the page", "sudo useradd --system --user-group "+g.Account+", and restart the broker")
		return
	}
	site, err := askGateway(ctx, g.Origin)
	switch {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		e.add("gateway", Fail, fmt.Sprintf("the certificate of %s is not trusted here (%v), and a phone uses passkeys only with one that it trusts", g.Origin, errors.Unwrap(err)),
			"get one from a public authority, as docs/reference/gateway.md shows")
	case errors.Is(err, errNoBroker):
		e.add("gateway", Fail, "the gateway answers at "+g.Origin+", but cannot use the broker",
			"start the broker with this config, and run the gateway as "+g.Account+" with COUNTERSIGN_DIR="+e.config.PublicDir)
	case err != nil:
		e.add("gateway", Warn, fmt.Sprintf("no gateway answers at %s from this host (%s)", g.Origin, display.Cut(err.Error(), 200)),
			"sudo systemctl enable --now countersign-gateway, and check the name and any proxy")
	case site.Origin != g.Origin:
		e.add("gateway", Fail, fmt.Sprintf("the broker behind %s has another url, %.100q, so passkeys would be refused", g.Origin, site.Origin), "sudo systemctl restart countersign")
	default:
		e.pass("gateway", "it answers at "+g.Origin+", and reaches the broker")
	}
}

var errNoBroker = errors.New("the gateway cannot use the broker")

func askGateway(ctx context.Context, origin string) (site relay.Site, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, origin+"/healthz", nil)
	if err != nil {
		return site, err
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return site, err
	}
	defer response.Body.Close()
	var answer struct {
		relay.Site
		Reason reasons.Reason
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, 4<<10)).Decode(&answer) // Another server's page leaves it empty.
	switch {
	case answer.Reason == reasons.BrokerDown:
		return site, errNoBroker
	case answer.Origin == "":
		return site, errors.New("what answers there says " + response.Status)
	}
	return answer.Site, nil
}
