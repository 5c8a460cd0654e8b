// Countersign-verify checks what a broker exported. It needs no broker and no
// secret, and changes nothing.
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
		Short: "Check an exported log, without the broker",
		Long:  "Check an exported log, without the broker.\n\nExit codes: 0 it holds, 1 a check failed or could not be made, 2 usage.",
		Example: `  countersign-verify log log.jsonl --key broker.pub
  countersign-verify effects log.jsonl --key broker.pub`,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
	}
	root.AddCommand(withList(logCommand()), receiptCommand(), effectsCommand(), reportCommand())
	root.AddCommand(boundaryCommand(), conformanceCommand())
	return root
}
