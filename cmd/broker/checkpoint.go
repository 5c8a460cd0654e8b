package main

import (
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/monitor/ledger"
)

func checkpointCommand() *cobra.Command {
	return &cobra.Command{
		Use: "checkpoint", Short: "Print a signed checkpoint of the log, to keep off this host", Args: cobra.NoArgs,
		Long: `Print a signed checkpoint of the log, to keep off this host.

It holds only the log's size and root hash. With it, a later export shows whether
the history was rewritten or rolled back, even by someone with the signing key.`,
		Example: "  countersign-broker checkpoint > monday.checkpoint\n  countersign-verify log log.jsonl --key broker.pub --since monday.checkpoint",
		RunE: withLedger(func(cmd *cobra.Command, _ []string, _ *config.Config, l *ledger.Ledger) error {
			signed, size, err := l.Checkpoint()
			if err != nil {
				return err
			}
			return cli.Print(cmd, map[string]any{"checkpoint": string(signed), "records": size}, strings.TrimSuffix(string(signed), "\n"))
		}),
	}
}
