package health

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"countersign/internal/host/config"
	"countersign/internal/host/effects/plugin"
	"countersign/internal/host/secret"
	"countersign/internal/monitor/ledger"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/workspace/records"
	"countersign/pkg/policy"
)

// Sources reads each table's source through check. A fault in some records only is a warning.
func Sources(p *policy.Policy, check func(context.Context, *policy.Records) error) (found []Finding) {
	for _, name := range slices.Sorted(maps.Keys(p.Records)) {
		err := check(context.Background(), p.Records[name])
		switch {
		case errors.Is(err, records.ErrRecord):
			found = append(found, warning("records %s has faults, though the rest of it is served; 'countersign-broker policy check' lists them", name))
		case err != nil:
			found = append(found, problem("records %s cannot be read: %s", name, advise(err, "restore the source, and let the broker's account read it")))
		}
	}
	return found
}

// Secrets reads each of a policy's secrets.
func Secrets(c *config.Config, p *policy.Policy) (found []Finding) {
	for _, name := range slices.Sorted(maps.Keys(p.Secrets)) {
		if _, err := c.Secrets().Read(secret.Ref(p.Secrets[name].Ref)); err != nil {
			found = append(found, problem("the policy's secret %s cannot be used: %s", name, advise(err, "store it again with 'countersign-broker secret set'")))
		}
	}
	return found
}

// Workspaces finds the workspaces that this account cannot use. An agent can spoil its own, so each is a warning.
func Workspaces(c *config.Config, p *policy.Policy) (found []Finding) {
	unavailable := c.UnavailableWorkspaces(p)
	for _, name := range slices.Sorted(maps.Keys(p.Workspaces)) {
		root := p.Workspaces[name].Root
		err := unavailable[name]
		if err == nil {
			err = unix.Access(root, unix.R_OK|unix.X_OK)
		}
		if err != nil {
			found = append(found, warning("workspace %s is unavailable: %s", name, advise(err, "make "+root+" a real folder that the broker's account can enter")))
		}
	}
	return found
}

// SandboxNeeded returns the least sandbox with which all of a policy's grants can be used.
func SandboxNeeded(p *policy.Policy) sandbox.Level {
	need := sandbox.None
	for _, g := range p.Grants {
		switch family, _, _ := strings.Cut(g.Action, "."); family {
		case "process":
			need = sandbox.Namespaces
		case "plugin", "tool":
			return sandbox.Full
		}
	}
	return need
}

// Sandbox tries the sandbox if a grant needs it. One that works is tried only once.
func Sandbox(p *policy.Policy) []Finding {
	need := SandboxNeeded(p)
	if need == sandbox.None {
		return nil
	}
	r := sandbox.Probe()
	if r.Usable() && r.Level >= need {
		return nil
	}
	why := cmp.Or(strings.Join(r.Problems, ", and "), "run 'countersign-broker sandbox'")
	return []Finding{problem("a grant starts programs, and this host lacks the sandbox for them: %s", why)}
}

// Plugins finds the plugins that are disabled or keep failing. An agent's calls can cause either, so each is a warning.
func Plugins(l *ledger.Ledger, failing []string) (found []Finding) {
	var disabled map[string]string
	_ = l.Read(func(tx *ledger.ReadTx) error { // The broker itself reports a ledger that cannot be read.
		disabled = plugin.Disabled(tx)
		return nil
	})
	for _, name := range slices.Sorted(maps.Keys(disabled)) {
		found = append(found, warning("plugin %s is disabled (%s); to use it again, have an agent request plugin.enable or plugin.update, and approve that", name, disabled[name]))
	}
	for _, name := range failing {
		if disabled[name] == "" {
			found = append(found, warning("plugin %s keeps failing; the broker's log says why", name))
		}
	}
	return found
}

// advise returns an error's text with a next step, unless it has one already.
func advise(err error, fix string) string {
	if strings.Contains(err.Error(), "; ") {
		return err.Error()
	}
	return err.Error() + "; " + fix
}
