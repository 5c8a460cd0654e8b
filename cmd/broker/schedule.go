package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/effects/schedule"
	"countersign/internal/monitor/ledger"
)

func scheduleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "schedule", Short: "List and cancel recurring requests",
		Long:    "List and cancel recurring requests. These work on the ledger, with or without a running broker.",
		Example: "  countersign-broker schedule list",
	}
	cmd.AddCommand(scheduleListCommand(), scheduleCancelCommand())
	return cmd
}

func scheduleListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List every subject's schedules; --json adds their arguments", Args: cobra.NoArgs,
		Example: "  countersign-broker schedule list --json",
		RunE: withLedger(func(cmd *cobra.Command, _ []string, _ *config.Config, l *ledger.Ledger) error {
			var all []schedule.View
			err := l.Read(func(tx *ledger.ReadTx) error {
				all = schedule.All(tx)
				return nil
			})
			if err != nil {
				return err
			}
			var lines []string
			for _, s := range all {
				lines = append(lines, fmt.Sprintf("%s  %s of %s: %s every %s; fired %d, next %s, expires %s",
					s.ID, s.Name, s.Subject, s.Call.Action, s.Every, s.Fired, s.Next.UTC().Format(time.RFC3339), s.Expires.UTC().Format(time.RFC3339)))
			}
			return cli.Print(cmd, map[string]any{"schedules": all}, cmp.Or(strings.Join(lines, "\n"), "there are no schedules"))
		}),
	}
}

func scheduleCancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cancel ID --by NAME", Short: "End a schedule, and cancel its firing if that waits for a person", Args: cobra.ExactArgs(1),
		Example: "  countersign-broker schedule cancel k7m2xq4p --by oncall",
	}
	by := cli.By(cmd)
	cmd.RunE = withLedger(func(cmd *cobra.Command, args []string, _ *config.Config, l *ledger.Ledger) error {
		name, err := by()
		if err != nil {
			return err
		}
		var ended schedule.View
		err = l.Write(func(tx *ledger.Tx) (err error) {
			ended, err = schedule.Cancel(tx, strings.ToLower(args[0]), name, caller)
			return err
		})
		if err != nil {
			return err
		}
		return cli.Print(cmd, ended, "canceled "+ended.ID)
	})
	return cmd
}
