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

func main() { os.Exit(cli.Run(newRoot(newClient(), os.Args[1:]...), os.Args[1:])) }

// newRoot returns the commands that these arguments could need.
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
	if named := commandOnItsOwn(c, args); named != nil {
		root.CompletionOptions.DisableDefaultCmd = true
		root.AddCommand(named)
		return root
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

// commandOnItsOwn returns the action or the hook that the arguments start with, or nil. Those run so often that building the others would show.
func commandOnItsOwn(c *client.Client, args []string) *cobra.Command {
	if len(args) == 0 {
		return nil
	}
	switch spec, isAction := action.Lookup(args[0]); {
	case args[0] == "hook":
		return hookCommand(c)
	case isAction && !spec.Admin && !spec.Implied:
		return actionCommand(c, spec)
	}
	return nil
}
