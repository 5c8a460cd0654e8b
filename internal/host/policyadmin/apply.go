package policyadmin

import (
	"context"

	"countersign/internal/host/config"
	"countersign/internal/host/daemon"
	"countersign/internal/host/ledgeradmin"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/pkg/policy"
)

// Apply makes p the active policy, or asks the admin approvers if the change needs them and force is false.
// The version gives p's source and who applies it. Apply gives up root.
func Apply(ctx context.Context, c *config.Config, p *policy.Policy, version ledger.Version, force bool) (monitor.Applied, error) {
	l, err := ledgeradmin.Open(c)
	if err != nil {
		return monitor.Applied{}, err
	}
	defer l.Close()
	parts, err := daemon.Assemble(c, l, daemon.Providers{})
	if err != nil {
		return monitor.Applied{}, err
	}
	defer parts.Close()
	return monitor.New(c, l, parts.Outside).Apply(ctx, p, version, force)
}
