package policy

import (
	"maps"
	"slices"
	"strings"

	"countersign/internal/text/origin"
	"countersign/internal/text/tomlfile"
)

// Issuer is a source of OpenID Connect tokens, and whom they must be meant for.
type Issuer struct {
	URL      string
	Audience string
	Keys     string // a file with its keys, relative to the policy; "" to discover them
}

// Remote says how a subject or a launcher that has no account is known.
type Remote struct {
	Holder   string  // "subject NAME" or "launcher NAME"
	Issuer   *Issuer // nil if it has tokens that the broker issues
	Subjects []string
}

// Users is the issuer that vouches for the people whom a launcher's runs serve.
type Users struct {
	Provider string
	Issuer
}

// SubjectHolder returns the Holder of a subject.
func SubjectHolder(name string) string { return "subject " + name }

// LauncherHolder returns the Holder of a launcher.
func LauncherHolder(name string) string { return "launcher " + name }

// Remotes returns each subject and launcher that has no account, by its Holder.
func (p *Policy) Remotes() map[string]*Remote { return p.remotes }

// TakesTokens reports whether a holder is known by tokens that the broker issues.
func (p *Policy) TakesTokens(holder string) bool {
	r := p.remotes[holder]
	return r != nil && r.Issuer == nil
}

// Verifies reports whether some launcher proves who this provider's people are. Then nobody may merely assert one.
func (p *Policy) Verifies(provider string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(p.Launchers)), func(l *Launcher) bool { return l.Users != nil && l.Users.Provider == provider })
}

// Issuers returns every issuer that the policy names, each once.
func (p *Policy) Issuers() []Issuer { return p.issuers }

// knownBy reads how a subject or a launcher is known: by one of account, token and oidc.
func (p parser) knownBy(t *tomlfile.Table, holder string) (account string, uid uint32, remote *Remote) {
	token, oidc := t.Bool("token"), t.Table("oidc")
	if !token && oidc == nil {
		account, uid = p.account(t)
		return account, uid, nil
	}
	if t.Has("account") || token && oidc != nil {
		t.Errorf("", "%s takes only one of account, token and oidc", holder)
	}
	remote = &Remote{Holder: holder}
	if oidc != nil {
		oidc.Require("subject")
		remote.Issuer, remote.Subjects = new(p.issuer(oidc)), oidc.Strings("subject")
		p.checkSubjects(oidc, remote)
	}
	p.remotes[holder] = remote
	return "", NoAccount, remote
}

func (p parser) issuer(t *tomlfile.Table) Issuer {
	t.Require("issuer", "audience")
	i := Issuer{URL: t.String("issuer"), Audience: t.String("audience"), Keys: t.String("keys")}
	u, err := origin.Parse(i.URL)
	if i.URL != "" && i.Keys == "" && (err != nil || u.Query != "" || u.Scheme != "https" && !u.Loopback()) {
		t.Errorf("issuer", "issuer must be an https URL, just as the tokens spell it; for any other, name a file of its keys in keys")
	}
	if slices.ContainsFunc(p.issuers, func(other Issuer) bool { return other.URL == i.URL && other.Keys != i.Keys }) {
		t.Errorf("keys", "this issuer is named elsewhere with other keys; give each the same")
	}
	if !slices.Contains(p.issuers, i) {
		p.issuers = append(p.issuers, i)
	}
	return i
}

func (p parser) checkSubjects(t *tomlfile.Table, r *Remote) {
	for _, subject := range r.Subjects {
		if strings.Contains(subject, "*") {
			t.Errorf("subject", "subject is matched exactly, with no star; list each one")
		}
		for _, other := range p.remotes {
			if other.Issuer != nil && *other.Issuer == *r.Issuer && slices.Contains(other.Subjects, subject) {
				t.Errorf("subject", "%s and %s would be known by the same tokens; give each its own subject or audience", other.Holder, r.Holder)
			}
		}
	}
}

func (p parser) users(t *tomlfile.Table) *Users {
	if t == nil {
		return nil
	}
	t.Require("provider")
	u := &Users{Provider: checkName(t, "provider", t.String("provider")), Issuer: p.issuer(t)}
	for _, other := range p.Launchers {
		if other.Users != nil && other.Users.Provider == u.Provider && other.Users.URL != u.URL {
			t.Errorf("provider", "launcher %s has another issuer for this provider; give each issuer a name of its own", other.Name)
		}
	}
	return u
}
