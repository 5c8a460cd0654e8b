// Countersign-request is the agent's program: it proposes actions to the broker
// and follows them. It has no way to approve one or to say who is asking.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/pkg/action"
	"countersign/pkg/client"
)

func main() { os.Exit(cli.Run(newRoot(newClient()), os.Args[1:])) }

func newRoot(c *client.Client) *cobra.Command {
	root := &cobra.Command{
		Use:   "countersign-request",
		Short: "Propose an action to the broker, and follow it",
		Long: `Propose an action to the broker, and follow it.

The broker knows you by your account. COUNTERSIGN_DIR names its public
directory (default /run/countersign). From another host, set COUNTERSIGN_URL to
its gateway, and COUNTERSIGN_TOKEN or COUNTERSIGN_TOKEN_FILE.

Exit codes: 0 done, 1 error, 2 usage, 3 killed, 4 denied, 5 pending or running,
6 failed with no effect, 7 outcome unknown.`,
		Example: `  countersign-request grants
  countersign-request stripe.refund --charge ch_1 --amount 12.50 --currency USD --wait 5m
  countersign-request status ID --json`,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
	}
	for _, spec := range action.All() {
		if !spec.Implied {
			root.AddCommand(actionCommand(c, spec))
		}
	}
	root.AddCommand(statusCommand(c), waitCommand(c), cancelCommand(c), listCommand(c), grantsCommand(c))
	root.AddCommand(toolsCommand(c), receiptCommand(c), hookCommand(c))
	return root
}
