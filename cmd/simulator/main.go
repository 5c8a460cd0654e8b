// Command simulator stands in for Twilio, Stripe, Slack, ntfy, a helpdesk and a mail server in the demo and in tests.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
)

func main() { os.Exit(cli.Run(newRoot(), os.Args[1:])) }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "simulator",
		Short: "Stand in for Twilio, Stripe, Slack, ntfy, a helpdesk and a mail server, on loopback",
		Example: `  simulator serve --charge ch_1=500.00:USD &
  simulator phone +15555550100 --follow
  simulator received`,
	}
	root.AddCommand(newServe(), newPhone(), newReceived())
	return root
}
