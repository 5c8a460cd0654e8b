package policy

import (
	"cmp"
	"slices"
	"strings"

	"countersign/internal/text/lazy"
	"countersign/internal/text/tomlfile"
)

// onlyInRuns refuses keys that a subject with a standing purpose would escape by not using a run.
func onlyInRuns(t *tomlfile.Table, s *Subject, keys ...string) {
	for _, key := range keys {
		if s != nil && s.Purpose != "" && t.Has(key) {
			t.Errorf(key, "%s applies only inside runs, and subject %s has a standing purpose, so it has none; remove one or the other", key, s.Name)
		}
	}
}

func (p parser) launcher(name string, t *tomlfile.Table) {
	t.Require("subjects", "purposes")
	l := &Launcher{Name: checkName(t, "", name), Subjects: t.Strings("subjects"), Purposes: t.Strings("purposes")}
	_, l.UID, l.Remote = p.knownBy(t, LauncherHolder(name))
	l.Users = p.users(t.Table("users"))
	for _, subject := range l.Subjects {
		onlyInRuns(t, p.Subjects[refer(t, "subjects", "subject", subject, p.Subjects)], "subjects")
	}
	for _, purpose := range l.Purposes {
		checkName(t, "purposes", purpose)
	}
	if s := p.byUID[l.UID]; s != nil {
		t.Errorf("account", "launcher %s has the account of subject %s, which could then write its own task; give it another", name, s.Name)
	} else if other := p.LauncherOf(l.UID); other != nil {
		t.Errorf("account", "launchers %s and %s share an account; merge them", other.Name, name)
	} else if l.UID != NoAccount {
		p.launcherByUID[l.UID] = l
	}
	p.Launchers[name] = l
	p.section("launcher", name, t, nil)
}

var callingCode = lazy.Regexp(`^\+[1-9]\d{0,2}$`)

func (p parser) records(name string, t *tomlfile.Table) {
	t.Require("source")
	r := &Records{Source: t.String("source"), Key: strings.ToLower(t.String("key")), Query: t.String("query"), Fields: Fields{
		Sensitive: lower(t.Strings("sensitive")), Trusted: lower(t.Strings("trusted")), Total: strings.ToLower(t.String("total")),
		Shared: t.Choice("handle_scope", "run", "subject") == "subject",
	}}
	r.CallingCode = t.String("calling_code")
	switch {
	case strings.HasPrefix(r.Source, "postgres://") || strings.HasPrefix(r.Source, "postgresql://"):
		t.Errorf("source", `a database's URL is a secret: store it with 'countersign-broker secret set NAME', and write source = "vault:NAME"`)
	case r.InDatabase():
		t.Require("query")
	case r.Query == "":
		t.Require("key")
	}
	if r.CallingCode != "" && !callingCode().MatchString(r.CallingCode) {
		t.Errorf("calling_code", `calling_code is that of the country whose phone numbers have none, such as "+1" or "+44"`)
	}
	if r.Total != "" && !slices.Contains(r.Trusted, r.Total) {
		t.Errorf("total", "total bounds amounts, so it must be one of the trusted fields")
	}
	if slices.Contains(r.Sensitive, r.Key) {
		t.Errorf("sensitive", "the key names the record in every request, so it cannot be sensitive; key the table by another field")
	}
	r.Total = cmp.Or(r.Total, "total")
	p.Records[checkName(t, "", name)] = r
	p.section("records", name, t, nil)
}

// inRuns reads a grant's keys for provenance and principals.
func (p parser) inRuns(t *tomlfile.Table, g *Grant) {
	onlyInRuns(t, p.Subjects[g.Subject], "per_run", "calls_per_run", "task_words", "private", "on_untrusted", "for_provider", "for_id", "for_channel")
	if t.Get("kind") != string(KindPay) {
		onlyInRuns(t, p.Subjects[g.Subject], "kind")
	}
	g.ApproveUntrusted = t.Choice("on_untrusted", "deny", "approve") == "approve"
	g.TaskWords = taskWords(t)
	g.Kind, g.Private = Kind(t.Choice("kind", KindNames()...)), t.Bool("private")
	g.AsksToTrace = t.Has("on_untrusted") || g.TaskWords != nil || g.Kind != ""
	g.Bounded, g.FreeText, g.Literals = patterns(t, "bounded"), patterns(t, "free_text"), t.Strings("literals")
	g.For = map[string][]Pattern{}
	for _, part := range []string{"provider", "id", "channel"} {
		if allowed := patterns(t, "for_"+part); allowed != nil {
			g.For[part] = allowed
		}
	}
}

func lower(names []string) []string {
	for i, name := range names {
		names[i] = strings.ToLower(strings.TrimSpace(name))
	}
	return names
}
