package daemon

import (
	"log/slog"

	"countersign/internal/host/config"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
)

// adopt makes the policy file active if the ledger has no policy. After that, a restart changes nothing.
func adopt(c *config.Config, l *ledger.Ledger) error {
	var active *ledger.Version
	err := l.Read(func(tx *ledger.ReadTx) error {
		active = tx.Active()
		return nil
	})
	if err != nil {
		return err
	}
	if active != nil {
		if source, err := config.ReadFile(c.Policy); err == nil && differs(active, source) {
			slog.Warn("the policy file is not the active policy; only 'countersign-broker policy apply' changes that", "file", c.Policy, "active", active.Version)
		}
		// A ledger that opens but cannot be written is served all the same: each request is told why it fails.
		_ = l.Write(func(tx *ledger.Tx) error {
			tx.Publish()
			return nil
		})
		return nil
	}
	_, source, err := c.LoadPolicy(c.Policy)
	if err != nil {
		return err
	}
	return l.Write(func(tx *ledger.Tx) error {
		tx.Publish()
		if tx.Policy == 0 {
			tx.Activate(&ledger.Version{How: "adopted", AppliedBy: "broker", Peer: request.Self(), Source: source})
		}
		return nil
	})
}

// differs reports whether source is another policy than the active one, leaving comments aside.
func differs(active *ledger.Version, source string) bool {
	if source == active.Source {
		return false
	}
	old, err := monitor.ParseActive(active)
	now, invalid := monitor.ParseActive(&ledger.Version{Source: source})
	return err != nil || invalid != nil || len(old.Diff(now)) > 0
}
