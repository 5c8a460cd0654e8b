package main

import (
	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/monitor/ledger"
)

func keyCommand() *cobra.Command {
	rotate := &cobra.Command{
		Use: "rotate --by NAME", Short: "Replace this broker's signing key, while it runs on", Args: cobra.NoArgs,
		Long: `Replace this broker's signing key, while it runs on.

The log records the new key. broker.pub lists the old keys too, so what they
signed still verifies; give auditors the new broker.pub.`,
		Example: "  countersign-broker key rotate --by admin",
	}
	by := cli.By(rotate)
	rotate.RunE = withLedger(func(cmd *cobra.Command, _ []string, _ *config.Config, l *ledger.Ledger) error {
		name, err := by()
		if err != nil {
			return err
		}
		public, err := l.RotateKey(name, caller)
		if err != nil {
			return err
		}
		return cli.Print(cmd, map[string]string{"key": public}, "this broker now signs with "+public)
	})
	cmd := &cobra.Command{Use: "key", Short: "Manage the signing key", Example: rotate.Example}
	cmd.AddCommand(rotate)
	return cmd
}
