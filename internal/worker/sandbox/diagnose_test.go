//go:build linux && (amd64 || arm64)

package sandbox

import (
	"strings"
	"testing"
)

func TestDiagnosisNamesWhatTheHostLacks(t *testing.T) {
	const recent = "--bind-fd FD --disable-userns  --size BYTES"
	for _, c := range []struct{ help, sysctl, value, want string }{
		{"--bind SRC", "", "", "lacks --bind-fd and --disable-userns and --size"},
		{recent, "kernel.apparmor_restrict_unprivileged_userns", "1", "AppArmor"},
		{recent, "user.max_user_namespaces", "0", "raise the sysctl user.max_user_namespaces"},
		{recent, "kernel.apparmor_restrict_unprivileged_userns", "0", "service or container"},
	} {
		got := diagnose(c.help, func(name string) string { return map[string]string{c.sysctl: c.value}[name] })
		if !strings.Contains(got, c.want) || strings.Contains(got, "; and") {
			t.Errorf("want only %q, got %q", c.want, got)
		}
	}
}
