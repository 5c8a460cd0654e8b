package policy

import (
	"cmp"
	"strings"
	"unicode"

	"countersign/internal/text/lazy"
	"countersign/internal/text/origin"
	"countersign/internal/text/tomlfile"
)

var (
	// A file: reference would let a policy read any file of the broker's.
	secretRef  = lazy.Regexp(`^(vault|keychain):[A-Za-z0-9_.@-]{1,64}$`)
	headerName = lazy.Regexp(`^[A-Za-z0-9_.-]+$`)
	envName    = lazy.Regexp(`^([A-Za-z_][A-Za-z0-9_]*)?$`)
)

func (p parser) secret(name string, t *tomlfile.Table) {
	s := &Secret{
		Ref:     cmp.Or(t.String("ref"), "vault:"+name),
		Origins: secretOrigins(t), Header: cmp.Or(t.String("header"), "Authorization"), Prefix: t.String("prefix"),
		Executables: t.Strings("executables"), Plugins: t.Strings("plugins"), Env: t.String("env"),
	}
	if len(t.Strings("origins"))+len(s.Executables)+len(s.Plugins) == 0 && !p.usedSecrets[name] {
		t.Errorf("", "secret %s is bound to nothing; list its origins, executables or plugins", name)
	} else if len(s.Executables) > 0 || len(s.Plugins) > 0 && len(s.Origins) == 0 { // A remote server gets it in a header.
		t.Require("env")
	}
	if t.Has("ref") && !secretRef().MatchString(s.Ref) {
		t.Errorf("ref", `ref must be "vault:NAME" or "keychain:NAME", never a file or the secret itself; store it with 'countersign-broker secret set'`)
	}
	if !headerName().MatchString(s.Header) {
		t.Errorf("header", `header must be a name alone, such as "X-Api-Key"; a word before the value goes in prefix`)
	}
	if strings.ContainsFunc(s.Prefix, unicode.IsControl) {
		t.Errorf("prefix", `prefix must be one line, such as "Bearer "`)
	}
	if !envName().MatchString(s.Env) {
		t.Errorf("env", `env must be the name of a variable, such as "API_TOKEN"`)
	}
	s.OAuth = readOAuth(t.Table("oauth"))
	p.Secrets[checkName(t, "", name)] = s
	p.section("secret", name, t, nil)
}

// HeaderValue returns what a service or a remote server gets in Header. It adds the word Bearer where the policy has left a bare token in Authorization.
func (s *Secret) HeaderValue(value string) string {
	if s.Prefix == "" && strings.EqualFold(s.Header, "Authorization") && !strings.Contains(value, " ") {
		return "Bearer " + value
	}
	return s.Prefix + value
}

func (s *Secret) isBound() bool { return len(s.Origins)+len(s.Executables)+len(s.Plugins) > 0 }

func readOAuth(t *tomlfile.Table) *OAuth {
	if t == nil {
		return nil
	}
	t.Require("token_url", "client_id")
	o := &OAuth{
		TokenURL: t.String("token_url"), AuthorizeURL: t.String("authorize_url"), ClientID: t.String("client_id"), ClientSecret: t.String("client_secret"),
		Scope: strings.Join(t.Strings("scopes"), " "), Resource: t.String("resource"),
	}
	o.Refreshes = t.Choice("grant", "client_credentials", "refresh_token") == "refresh_token"
	for key, text := range map[string]string{"token_url": o.TokenURL, "authorize_url": o.AuthorizeURL} {
		if u, err := origin.Parse(text); t.Has(key) && (err != nil || u.Scheme != "https" && !u.Loopback()) {
			t.Errorf(key, "%s must be an https URL", key)
		}
	}
	if !o.Refreshes && (t.Has("client_secret") || t.Has("authorize_url")) {
		t.Errorf("grant", `client_secret and authorize_url go with grant = "refresh_token"; with client credentials, the stored secret is the client's`)
	}
	if t.Has("client_secret") && !secretRef().MatchString(o.ClientSecret) {
		t.Errorf("client_secret", `client_secret must be "vault:NAME" or "keychain:NAME", never the secret itself`)
	}
	return o
}

func secretOrigins(t *tomlfile.Table) (origins []string) {
	for _, text := range t.Strings("origins") {
		switch u, err := origin.Parse(strings.TrimSpace(text)); {
		case err != nil || u.Path != "/" || u.Query != "":
			t.Errorf("origins", `each of origins is a scheme, a host and perhaps a port, such as "https://api.example.com", with no star or path`)
		case u.Scheme != "https" && !u.Loopback():
			t.Errorf("origins", "a secret travels in the clear only on loopback; use https for %s", u.Host)
		default:
			origins = append(origins, u.Origin())
		}
	}
	return origins
}
