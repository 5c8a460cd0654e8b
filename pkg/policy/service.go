package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"countersign/internal/text/origin"
	"countersign/internal/text/service"
	"countersign/internal/text/tomlfile"
	"countersign/pkg/action"
)

// included is the table in which a policy holds the text of its services' files, by the names that it gives them.
const included = "included"

// Include returns a policy's source with each file that its services name, so that one text is the whole of a version.
// Parse takes only such a source. Whatever else is wrong with the source is left for Parse to say.
func Include(name, source string, read func(path string) (string, error)) (string, error) {
	file, top, err := tomlfile.Parse(name, source)
	if err != nil {
		return source, err
	}
	held, isWhole := top.Values()[included].(map[string]any)
	texts := map[string]string{}
	top.Named("service", func(service string, t *tomlfile.Table) {
		path := t.String("file")
		if path == "" {
			return
		}
		text, unread := read(path)
		switch where := file.Where("service", service, "file"); {
		case unread != nil && !isWhole:
			err = fmt.Errorf("%s: %w", where, unread)
		case unread == nil && isWhole && held[path] != text:
			err = fmt.Errorf("%s: %s differs from its text under [included]; remove that table, or restore the file", where, path)
		}
		texts[path] = text
	})
	if err != nil || isWhole || len(texts) == 0 {
		return source, err
	}
	table, err := toml.Marshal(map[string]any{included: texts})
	return source + "\n" + string(table), err
}

// Service returns the service of a name, or nil.
func (p *Policy) Service(name string) *service.Service { return p.services[name] }

// ServiceNames returns them all, in order.
func (p *Policy) ServiceNames() []string { return slices.Sorted(maps.Keys(p.services)) }

// readServices returns what is wrong in the services' own files.
func (p parser) readServices(top *tomlfile.Table) (err error) {
	files := top.Table(included)
	top.Named("service", func(name string, t *tomlfile.Table) {
		s := &service.Service{
			Secret: t.String("secret"), BasicUser: t.String("basic_user"), Provider: t.Choice("provider", string(action.Stripe)),
			File: t.String("file"), Tools: map[string]*service.Tool{},
		}
		p.services[checkName(t, "", name)] = s
		p.usedSecrets[s.Secret] = true
		describe := func(title string, t *tomlfile.Table) {
			s.Read(t, func(tool string, t *tomlfile.Table) { p.toolOf(name+"/"+tool, s.Tools[tool], t) })
			own := p.section("service", title, t, nil)
			own.values = maps.Clone(own.values)
			delete(own.values, "tool")
		}
		switch {
		case s.File == "":
		case files == nil || files.Get(s.File) == nil:
			t.Errorf("file", "the policy does not include %.200q; remove its table [included], and apply it from a file", s.File)
		default:
			file, inner, unread := tomlfile.Parse(s.File, files.String(s.File))
			if unread == nil {
				describe(name+" in its file", inner)
				unread = file.Err()
			}
			err = errors.Join(err, unread)
		}
		describe(name, t)
		switch {
		case s.Provider != "" && (s.URL != "" || s.Secret != ""):
			t.Errorf("provider", "a provider's address and key are those of the config; remove url and secret")
		case s.Provider == "" && s.URL == "" && err == nil:
			t.Require("url")
		case s.BasicUser != "" && (s.Secret == "" || strings.Contains(s.BasicUser, ":")):
			t.Errorf("basic_user", "basic_user has no colon, and needs a secret as its password")
		}
	})
	return err
}

func (p parser) toolOf(name string, tool *service.Tool, t *tomlfile.Table) {
	fields := resultFields(t)
	tool.Trusted, tool.Sensitive, tool.Total = fields.Trusted, fields.Sensitive, fields.Total
	p.section("tool", name, t, nil)
}

// checkServices checks what refers from a service, or to one.
func (p parser) checkServices() {
	for _, name := range p.ServiceNames() {
		s := p.services[name]
		t := p.sections["service "+name].table
		secret := p.Secrets[refer(t, "secret", "secret", s.Secret, p.Secrets)]
		// guard "services: a secret keeps to its origins"
		if u, err := origin.Parse(s.URL); err == nil && secret != nil && secret.isBound() && !slices.Contains(secret.Origins, u.Origin()) {
			t.Errorf("secret", "secret %s may not go to %s; add that to its origins", s.Secret, u.Origin())
		}
	}
	for _, g := range p.Grants {
		for _, pattern := range g.Resources {
			name, tool, _ := strings.Cut(string(pattern), "/")
			if s := p.services[name]; s != nil && g.Tool != nil && len(s.Tools) > 0 && !strings.Contains(tool, "*") {
				checkToolGrant(g.table, g, string(pattern), s.Tools[refer(g.table, "resource", "tool", tool, s.Tools)])
			}
		}
	}
}

func checkToolGrant(t *tomlfile.Table, g *Grant, name string, tool *service.Tool) {
	if tool == nil {
		return
	}
	if tool.Priced && g.Currency == "" {
		t.Errorf("resource", "%s sends money, so its grant needs amount and currency", name)
	}
	for fact := range g.Tool.facts {
		if tool.Facts == nil || !slices.Contains(tool.Facts.Keep, fact) {
			t.Errorf("facts", "%s keeps no fact %.70q, so this grant would never match it", name, fact)
		}
	}
}
