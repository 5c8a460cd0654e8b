package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/effects/plugin"
	"countersign/internal/monitor/ledger"
)

func pluginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "plugin", Short: "Import, list and disable plugins",
		Long:    "Import, list and disable plugins.\nFor an agent, installing, updating and enabling one are requests, which a person approves.",
		Example: "  countersign-broker plugin list\n  countersign-broker plugin disable files --by admin",
	}
	cmd.AddCommand(pluginImportCommand(), pluginListCommand(), pluginDisableCommand())
	return cmd
}

func pluginListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the plugins; with --json, all that is pinned of each", Args: cobra.NoArgs,
		Example: "  countersign-broker plugin list --json",
		RunE: withLedger(func(cmd *cobra.Command, _ []string, _ *config.Config, l *ledger.Ledger) error {
			var pins []*plugin.Pin
			err := l.Read(func(tx *ledger.ReadTx) error {
				pins = plugin.Pins.All(tx)
				return nil
			})
			if err != nil {
				return err
			}
			var lines []string
			for _, p := range pins {
				state := "enabled"
				if p.Disabled != "" {
					state = "disabled (" + p.Disabled + ")"
				}
				source := fmt.Sprintf("code %.12s from %q, workspace %s", p.Code.Tree, p.Dir, p.Workspace)
				if p.URL != "" {
					source = "at " + p.URL
				}
				lines = append(lines, fmt.Sprintf("%s %s: %d tools, %s", p.Name, state, len(p.Tools), source))
			}
			return cli.Print(cmd, map[string]any{"plugins": pins}, cmp.Or(strings.Join(lines, "\n"), "no plugins"))
		}),
	}
}

func pluginDisableCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "disable PLUGIN --by NAME", Short: "Stop a plugin until plugin.enable is approved", Args: cobra.ExactArgs(1),
		Example: "  countersign-broker plugin disable files --by admin",
	}
	by := byFlag(cmd)
	cmd.RunE = withLedger(func(cmd *cobra.Command, args []string, _ *config.Config, l *ledger.Ledger) error {
		record, err := by()
		if err != nil {
			return err
		}
		record.Reason = "disabled"
		err = l.Write(func(tx *ledger.Tx) error {
			pin := plugin.Pins.Get(tx, args[0])
			if pin == nil {
				return plugin.NotInstalled(args[0])
			}
			plugin.Disable(tx, pin, record)
			return nil
		})
		if err != nil {
			return err
		}
		return cli.Print(cmd, map[string]string{"disabled": args[0]}, "disabled "+args[0])
	})
	return cmd
}
