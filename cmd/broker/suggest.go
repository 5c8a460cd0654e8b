package main

import (
	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/suggest"
	"countersign/internal/monitor/ledger"
)

func suggestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "suggest PLUGIN", Short: "Draft cautious grants for a plugin's tools", Args: cobra.ExactArgs(1),
		Long: `Draft cautious grants for a plugin's tools, and change nothing.

Every call needs a person, and no result is trusted, until you edit the draft.
What the plugin says of itself appears only in comments.`,
		Example: "  countersign-broker policy suggest files --subject support",
	}
	subject := cmd.Flags().String("subject", "", "whose grants they are; by default, whoever may install the plugin")
	purpose := cmd.Flags().String("purpose", "", "what they are for")
	cmd.RunE = withLedger(func(cmd *cobra.Command, args []string, _ *config.Config, l *ledger.Ledger) error {
		text, err := suggest.ForPlugin(l, args[0], *subject, *purpose)
		if err != nil {
			return err
		}
		return cli.Print(cmd, map[string]string{"policy": text}, text)
	})
	return cmd
}
