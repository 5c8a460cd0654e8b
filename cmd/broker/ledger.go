package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/backup"
	"countersign/internal/host/ledgeradmin"
)

func backupCommand() *cobra.Command {
	return &cobra.Command{
		Use: "backup FILE", Short: "Copy the ledger to a new file, while the broker runs on", Args: cobra.ExactArgs(1),
		Long:    "Copy the ledger to a new file, while the broker runs on.\nIt needs room only where FILE is. The copy holds the signing key and personal data,\nso keep it as you would a secret.",
		Example: "  countersign-broker backup /var/backups/countersign-$(date +%F).db",
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			if err := backup.Write(c.Ledger(), args[0]); err != nil {
				return fmt.Errorf("no backup was made: %w", err)
			}
			return cli.Print(cmd, map[string]string{"file": args[0]}, "wrote "+args[0]+", which holds the signing key: keep it private")
		},
	}
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore FILE --by NAME", Short: "Replace the ledger with a backup, with the broker stopped", Args: cobra.MaximumNArgs(1),
		Long: `Replace the ledger with a backup, with the broker stopped.

A backup knows nothing of what happened after it. So the ledger comes up with the
switch engaged, pending requests void, the fork recorded, and every budget
counted as spent until 'reconcile' has run or a day has passed. The ledger that
was there is kept, in a folder of state_dir.

After PostgreSQL has been restored, or has failed over to a replica that was
behind, run it with --in-place and no FILE, before any broker starts.`,
		Example: "  countersign-broker restore /var/backups/countersign.db --by admin",
	}
	by := cli.By(cmd)
	inPlace := cmd.Flags().Bool("in-place", false, "the ledger has been restored by other means; only make it safe")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, err := by()
		if err != nil {
			return err
		}
		c, err := loadConfig(cmd)
		if err != nil {
			return err
		}
		if *inPlace == (len(args) == 1) {
			return cli.Usagef("name a backup FILE, or give --in-place")
		}
		var through int64
		var kept string
		if *inPlace {
			through, err = ledgeradmin.RestoreInPlace(c, name, caller)
		} else {
			through, kept, err = ledgeradmin.Restore(c, args[0], name, caller)
		}
		if err != nil {
			return err
		}
		text := fmt.Sprintf("restored through record %d, with the switch engaged\n"+
			"next: start the broker, run 'countersign-broker reconcile', check the policy, then 'countersign-kill resume'", through)
		if kept != "" {
			text += "\nthe earlier ledger is in " + kept + "; nothing erases it, so remove it when you no longer need it"
		}
		return cli.Print(cmd, map[string]any{"through": through, "kept": kept}, text)
	}
	return cmd
}
