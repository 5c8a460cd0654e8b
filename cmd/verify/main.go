// Countersign-verify checks logs, receipts, assessments and an account's boundary. It needs no secret, and changes nothing.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
)

func main() { os.Exit(cli.Run(newRoot(), os.Args[1:])) }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "countersign-verify",
		Short: "Check logs, receipts and the boundary, with no secret",
		Long:  "Check logs, receipts and the boundary, with no secret.\n\nExit codes: 0 it holds, 1 a check failed or could not be made, 2 usage.",
		Example: `  countersign-verify log log.jsonl --key broker.pub
  countersign-verify receipt receipt.json --key broker.pub
  countersign-verify boundary`,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
	}
	root.AddCommand(withList(logCommand()), receiptCommand(), effectsCommand(), reportCommand())
	root.AddCommand(boundaryCommand(), conformanceCommand())
	return root
}
