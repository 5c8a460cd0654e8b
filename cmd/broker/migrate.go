package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/ledgeradmin"
)

func migrateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "migrate", Short: "Move this host's ledger to PostgreSQL, with the broker stopped", Args: cobra.NoArgs,
		Long: `Move this host's ledger to the empty database that the config names, with the broker stopped.

Everything moves: the log, budgets, pending requests and the switch. Exports and
receipts made before still verify.`,
		Example: "  countersign-broker migrate",
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			records, kept, err := ledgeradmin.Migrate(c)
			if err != nil {
				return err
			}
			return cli.Print(cmd, map[string]any{"records": records, "kept": kept},
				fmt.Sprintf("moved %d records; start the broker\nthe old ledger is %s; nothing erases it, so remove it when you no longer need it", records, kept))
		},
	}
}
