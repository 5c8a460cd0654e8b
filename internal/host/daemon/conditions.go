package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"

	"countersign/internal/host/config"
	"countersign/internal/host/health"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/worker/remote"
)

// policyChecks returns the checks of what the active policy needs from this host.
func policyChecks(c *config.Config, l *ledger.Ledger, b *monitor.Broker, parts *Parts) []health.Check {
	return []health.Check{
		{Name: "the records' sources", Look: func() []health.Finding { return health.Sources(b.Policy(), parts.tables.Check) }},
		{Name: "the policy's secrets", Look: func() []health.Finding { return health.Secrets(c, b.Policy()) }},
		{Name: "the sandbox", Look: func() []health.Finding { return health.Sandbox(b.Policy()) }},
		{Name: "the workspaces", Lenient: true, Look: func() []health.Finding { return health.Workspaces(c, b.Policy()) }},
		{Name: "the plugins", Lenient: true, Look: func() []health.Finding { return health.Plugins(l, parts.plugins.Failing()) }},
	}
}

// fileChecks returns a check of each file that the broker holds open, and that others find by its name.
func fileChecks(c *config.Config, sockets []string) (checks []health.Check, err error) {
	for _, name := range sockets {
		check, err := health.InPlace(filepath.Join(c.PublicDir, name), "so nobody reaches the broker there; restart the broker")
		if err != nil {
			return nil, err
		}
		checks = append(checks, check)
	}
	if c.Database != "" {
		return checks, nil
	}
	check, err := health.InPlace(filepath.Join(c.StateDir, "ledger.db"),
		"so a restart would not find what the broker records; put that very file back, or stop the broker and restore a backup")
	return append(checks, check), err
}

// providerChecks returns the checks of how the latest calls to providers fared.
func providerChecks(parts *Parts, calls *health.Providers) []health.Check {
	checks := []health.Check{{Name: "the workers", Look: parts.workerTrouble}, {Name: "the providers", Look: calls.Look}}
	if parts.Codes == nil {
		return checks
	}
	return append(checks, health.Check{Name: "Twilio", Look: parts.codeTrouble})
}

func (p *Parts) workerTrouble() []health.Finding {
	if err := p.workers.Check(context.Background()); err != nil {
		return []health.Finding{{Text: fmt.Sprintf("no worker can be started (%v); let the broker's account run the broker's program, as with chmod 755", err)}}
	}
	return nil
}

// codeTrouble asks the worker that sends codes. If none is running, none has been sent that it could tell of.
func (p *Parts) codeTrouble() []health.Finding {
	running := p.codesWorker.Running()
	if running == nil {
		return nil
	}
	trouble, _ := remote.Verifier{Worker: running}.Trouble(context.Background()) // One that has just died knows of none.
	return health.Twilio(trouble)
}

// databaseCheck logs what is unsafe in the way that the broker connects, and returns a check that repeats it until the next start.
func databaseCheck(c *config.Config) health.Check {
	found := health.Database(c)
	for _, f := range found {
		slog.Warn(f.Text)
	}
	return health.Check{Name: "the database's settings", Look: func() []health.Finding { return found }}
}
