package policy

import (
	"cmp"

	"countersign/internal/tomlfile"
)

func (p parser) secret(name string, t *tomlfile.Table) {
	s := &Secret{
		Ref:     cmp.Or(t.String("ref"), "vault:"+name),
		Origins: lower(t.Strings("origins")), Header: cmp.Or(t.String("header"), "Authorization"), Prefix: t.String("prefix"),
		Executables: t.Strings("executables"), Plugins: t.Strings("plugins"), Env: t.String("env"),
	}
	if len(s.Origins)+len(s.Executables)+len(s.Plugins) == 0 {
		t.Errorf("", "secret %s is bound to nothing; list its origins, executables or plugins", name)
	} else if len(s.Executables)+len(s.Plugins) > 0 {
		t.Require("env")
	}
	p.Secrets[checkName(t, "", name)] = s
	p.section("secret", name, t, nil)
}
