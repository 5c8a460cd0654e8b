package main

import (
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/suggest"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request/budget"
)

func suggestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "suggest PLUGIN | --from-log --subject SUBJECT", Short: "Draft grants for a plugin's tools, or for what an agent has asked for",
		Long: `Draft grants for a person to review, and change nothing.

For a plugin, every call needs a person, and no result is trusted, until you edit
the draft. What the plugin says of itself appears only in comments.

With --from-log, each grant names exactly what the subject has asked for. What
ran needs no person, unless it moves money. What was refused or held needs one.`,
		Example: "  countersign-broker policy suggest files --subject support\n  countersign-broker policy suggest --from-log --subject support --since 7d",
	}
	subject := cmd.Flags().String("subject", "", "whose grants they are; by default, whoever may install the plugin")
	purpose := cmd.Flags().String("purpose", "", "what they are for")
	fromLog := cmd.Flags().Bool("from-log", false, "draft from what the subject did or was refused, in place of a PLUGIN")
	since := cli.Span(cmd, "since", 30*budget.Day, "how far back --from-log looks")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if *fromLog == (len(args) > 0) || len(args) > 1 {
			return cli.Usagef("give one PLUGIN, or --from-log")
		}
		return nil
	}
	cmd.RunE = withLedger(func(cmd *cobra.Command, args []string, _ *config.Config, l *ledger.Ledger) error {
		var text string
		var err error
		if *fromLog {
			text, err = suggest.FromLog(l, *subject, *purpose, time.Now().Add(-*since))
		} else {
			text, err = suggest.ForPlugin(l, args[0], *subject, *purpose)
		}
		if err != nil {
			return err
		}
		return cli.Print(cmd, map[string]string{"policy": text}, text)
	})
	return cmd
}
