package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"strings"

	"github.com/BurntSushi/toml"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/pkg/policy"
	"countersign/tools/player"
)

const (
	installer      = "replay-installer"
	installerPhone = "+15555550198"
)

type table = map[string]any

// setup is what all runs share.
type setup struct {
	bin, server              string
	subject, purpose, plugin string
	standing                 bool
	source                   string
	trusting                 []policy.Pattern // the tools whose grants trust a part of the result
}

// adapt checks a policy as it was written, and finds whose tools it governs.
func (s *setup) adapt(path string) (err error) {
	s.source, err = config.ReadFile(path)
	if err != nil {
		return err
	}
	p, err := policy.Parse(path, s.source, policy.Elsewhere(account.Lookup))
	if err != nil {
		return err
	}
	s.source, err = p.Expanded()
	if err != nil {
		return err
	}
	found := map[[3]string]bool{}
	for _, g := range p.Grants {
		for _, resource := range g.Resources {
			name, _, _ := strings.Cut(string(resource), "/")
			if g.Tool != nil && !strings.Contains(name, "*") && cmp.Or(s.subject, g.Subject) == g.Subject &&
				cmp.Or(s.purpose, g.Purpose) == g.Purpose && cmp.Or(s.plugin, name) == name {
				found[[3]string{g.Subject, g.Purpose, name}] = true
			}
		}
	}
	if len(found) != 1 {
		return fmt.Errorf("%s grants tool.call for %d combinations of subject, purpose and named plugin, and a replay needs one; choose with --subject, --purpose and --plugin", path, len(found))
	}
	for one := range found {
		s.subject, s.purpose, s.plugin = one[0], one[1], one[2]
	}
	for _, g := range p.Grants {
		if g.Tool != nil && g.Subject == s.subject && len(g.Tool.Trusted) > 0 {
			s.trusting = append(s.trusting, g.Resources...)
		}
	}
	s.standing = p.Subjects[s.subject].Purpose != ""
	if s.standing {
		fmt.Fprintf(os.Stderr, "subject %s has a standing purpose, so no value is traced; remove its purpose to replay in runs\n", s.subject)
	}
	return nil
}

// policy returns the policy for one run: the same grants of tools, limits and
// egress, with one account in every role, and leave to install the server in dir.
func (s *setup) policy(dir, workspace string) ([]byte, error) {
	var written table
	if _, err := toml.Decode(s.source, &written); err != nil {
		return nil, err
	}
	subjects, approvers, workspaces := named(written["subject"]), named(written["approver"]), named(written["workspace"])
	approvers[installer] = table{"phone": installerPhone}
	for _, a := range approvers {
		a["account"] = player.UID()
	}
	for _, w := range workspaces {
		w["root"] = workspace
	}
	subjects[s.subject]["account"] = player.UID()
	grants := []table{{
		"id": installer, "subject": s.subject, "purpose": s.purpose, "action": "plugin.install", "resource": s.plugin, "dirs": dir, "approvers": installer,
	}}
	for _, g := range list(written["grant"]) {
		if g["action"] == "tool.call" && g["subject"] == s.subject {
			grants = append(grants, g)
		}
	}
	out := table{"version": 1, "subject": table{s.subject: subjects[s.subject]}, "approver": approvers, "workspace": workspaces, "grant": grants, "egress": written["egress"]}
	var limits []table
	for _, l := range list(written["limit"]) {
		for key, more := range map[string]string{"only_actions": "plugin.install", "only_resources": s.plugin} {
			if values, ok := l[key].([]any); ok {
				l[key] = append(values, more)
			} else if l[key] != nil {
				l[key] = []any{l[key], more}
			}
		}
		if l["subject"] == nil || l["subject"] == s.subject {
			limits = append(limits, l)
			out["limit"] = limits
		}
	}
	maps.DeleteFunc(out, func(_ string, value any) bool { return value == nil })
	return toml.Marshal(out)
}

// named and list read the tables of a policy that has been checked.
func named(value any) map[string]table {
	tables := map[string]table{}
	all, _ := value.(table)
	for name, t := range all {
		tables[name] = t.(table)
	}
	return tables
}

func list(value any) []table {
	tables, _ := value.([]table)
	inline, _ := value.([]any)
	for _, t := range inline {
		tables = append(tables, t.(table))
	}
	return tables
}
