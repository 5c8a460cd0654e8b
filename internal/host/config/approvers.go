package config

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"countersign/internal/host/account"
	"countersign/internal/host/secret"
	"countersign/internal/text/origin"
	"countersign/internal/text/tomlfile"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Gateway is the [gateway] table.
type Gateway struct {
	Account string
	UID     uint32 // policy.NoAccount if this host lacks it
	Origin  string // of the page, as a browser spells it
	Host    string // without a port
}

// Slack is the [slack] table.
type Slack struct {
	BotToken, AppToken secret.Ref
	Team               string // the workspace's id
	BaseURL            string
}

// Ntfy is the [ntfy] table.
type Ntfy struct {
	URL   string
	Token secret.Ref // or ""
}

func gateway(t *tomlfile.Table) *Gateway {
	if t == nil {
		return nil
	}
	t.Require("account", "url")
	g := &Gateway{}
	if n, ok := t.Get("account").(int64); ok {
		g.Account = strconv.FormatInt(n, 10)
	} else {
		g.Account = t.String("account")
	}
	g.UID, _ = policy.Elsewhere(account.Lookup)(g.Account) // A broker without it still serves all else, and doctor says so.
	if n, err := strconv.ParseUint(g.Account, 10, 32); err == nil {
		g.UID = uint32(n)
	}
	if text := strings.TrimSpace(t.String("url")); text != "" {
		u, err := ParseGatewayURL(text)
		if err != nil {
			t.Errorf("url", "%v", err)
			return g
		}
		g.Origin, g.Host = u.Origin(), u.Host
	}
	return g
}

// ParseGatewayURL reads an address at which browsers will use passkeys.
func ParseGatewayURL(text string) (origin.URL, error) {
	u, err := origin.Parse(text)
	_, notAnAddress := netip.ParseAddr(strings.Trim(u.Host, "[]"))
	switch {
	case err != nil || u.Path != "/" || u.Query != "":
		return u, errors.New(`url must be a scheme, a name and perhaps a port, such as "https://countersign.example.com", with no path`)
	case notAnAddress == nil:
		return u, errors.New(`browsers bind passkeys to a name, and refuse an IP address; use a host name, or "http://localhost:PORT" on this machine`)
	case u.Scheme != "https" && u.Host != "localhost":
		return u, errors.New("browsers allow passkeys over http only on localhost; use https")
	}
	return u, nil
}

func (c *Config) slack(t *tomlfile.Table) *Slack {
	if t == nil {
		return nil
	}
	t.Require("bot_token", "app_token", "team")
	s := &Slack{BotToken: c.secret(t, "bot_token"), AppToken: c.secret(t, "app_token"), Team: strings.TrimSpace(t.String("team")), BaseURL: c.baseURL(t)}
	if s.Team != "" && (s.Team[0] != 'T' || s.Team != strings.ToUpper(s.Team)) {
		t.Errorf("team", `team must be the workspace's id, such as "T012AB3CD", which is in its address in a browser`)
	}
	return s
}

func (c *Config) ntfy(t *tomlfile.Table) *Ntfy {
	if t == nil {
		return nil
	}
	t.Require("url")
	n := &Ntfy{Token: c.secret(t, "token")}
	text := strings.TrimSpace(t.String("url"))
	u, err := origin.Parse(text)
	if text != "" && (err != nil || u.Path != "/" || u.Query != "" || u.Scheme != "https" && !u.Loopback()) {
		t.Errorf("url", `url must be the server alone, over https, such as "https://ntfy.example.com"; a topic goes with its approver in the policy`)
	}
	n.URL = u.Origin()
	return n
}

// lacksForApprovers returns what this config would need for a grant's approvers to be told of a request and to approve it, or "".
func (c *Config) lacksForApprovers(p *policy.Policy, g *policy.Grant) string {
	for _, name := range g.Approvers {
		a := p.Approvers[name]
		methods := a.MethodsWithin(g.Methods)
		switch {
		case slices.Contains(methods, policy.Code) && (c.Twilio == nil || c.Twilio.VerifyService == ""):
			return "a [twilio] table with verify_service, to send codes,"
		case slices.Contains(methods, policy.Passkey) && c.Gateway == nil:
			return "a [gateway] table, for passkeys,"
		}
		for _, service := range slices.Sorted(maps.Keys(a.Notify())) {
			if lack := c.needsForService(service); lack != "" {
				return fmt.Sprintf("%s, to tell approver %s,", lack, name)
			}
		}
	}
	return ""
}

func (c *Config) needsForService(service policy.Service) string {
	switch {
	case service == policy.ViaSlack && c.Slack == nil:
		return "a [slack] table"
	case service == policy.ViaNtfy && c.Ntfy == nil:
		return "an [ntfy] table"
	case service == policy.ViaSMS:
		return c.needsFor(action.SMS)
	case service == policy.ViaEmail:
		return c.needsFor(action.Email)
	}
	return ""
}

// checkApprovers finds the approvers that an agent could pass for.
func (c *Config) checkApprovers(p *policy.Policy, found *problems) {
	for _, name := range slices.Sorted(maps.Keys(p.Approvers)) {
		a := p.Approvers[name]
		s := p.SubjectOf(a.UID)
		switch {
		case s == nil || s.Confined:
		// guard "terminal: a policy may not share its account with an agent"
		case a.Uses(policy.Terminal):
			found.add(fmt.Sprintf(`approver %s shares an account with subject %s, which could then approve its own requests by the method "terminal"; `+
				"use another method or separate accounts, or set confined = true if it runs only under countersign-run", name, s.Name), "approver", name, "account")
		case a.Uses(policy.Code) && !c.ShowsRequests():
			// Such an agent can have a code sent for any of its requests, so the phone must say which.
			found.add(fmt.Sprintf("approver %s shares an account with subject %s, which is safe only where the phone shows the request; "+
				"set from or psd2 under [twilio], or use separate accounts", name, s.Name), "approver", name, "account")
		}
	}
}

// checkGateway finds what would give the gateway's account, which faces the network, any authority or any secret.
func (c *Config) checkGateway(p *policy.Policy, found *problems) {
	if c.Gateway == nil || c.SingleAccount || c.Gateway.UID == policy.NoAccount {
		return
	}
	uid := c.Gateway.UID
	shared := fmt.Sprintf("has the account of the gateway, in %s; give the gateway one of its own", c.Path)
	// guard "gateway: its account is no subject's"
	if s := p.SubjectOf(uid); s != nil {
		found.add("subject "+s.Name+" "+shared, "subject", s.Name, "account")
	}
	if l := p.LauncherOf(uid); l != nil {
		found.add("launcher "+l.Name+" "+shared, "launcher", l.Name, "account")
	}
	for _, name := range slices.Sorted(maps.Keys(p.Approvers)) {
		if p.Approvers[name].UID == uid {
			found.add("approver "+name+" "+shared, "approver", name, "account")
		}
	}
	broker, _, _ := account.Owner(c.StateDir)
	if err := keepsOut(uid, broker, routes(c.guarded(p)), routes(c.private())); err != nil {
		found.errs = append(found.errs, fmt.Errorf("%s: the account of the gateway %w", c.Path, err))
	}
}
