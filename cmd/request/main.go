// Countersign-request is the agent's program: it proposes actions to the broker
// and follows them. It has no way to approve one or to say who is asking.
package main

import (
	"os"
	"slices"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/pkg/action"
	"countersign/pkg/client"
)

func main() { os.Exit(cli.Run(newRoot(newClient(), os.Args[1:]...), os.Args[1:])) }

// newRoot returns the commands. If the arguments start with an action or the hook, it spares the time of building the other actions.
func newRoot(c *client.Client, args ...string) *cobra.Command {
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
	specs := slices.DeleteFunc(action.All(), func(s action.Spec) bool { return s.Implied })
	if len(args) > 0 && args[0] == "hook" {
		specs = nil
	}
	if i := slices.IndexFunc(specs, func(s action.Spec) bool { return len(args) > 0 && s.Name == args[0] }); i >= 0 {
		specs = specs[i : i+1]
	}
	for _, spec := range specs {
		root.AddCommand(actionCommand(c, spec))
	}
	root.AddCommand(statusCommand(c), waitCommand(c), cancelCommand(c), listCommand(c), grantsCommand(c))
	root.AddCommand(toolsCommand(c), receiptCommand(c), hookCommand(c))
	return root
}
