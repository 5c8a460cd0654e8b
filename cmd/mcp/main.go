// Countersign-mcp offers an agent's grants as MCP tools, on stdio. It has the
// powers of countersign-request and no others: it holds no credential, decides
// nothing, and cannot say who is asking.
package main

import (
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/pkg/client"
)

func main() { os.Exit(cli.Run(newRoot(client.New("")), os.Args[1:])) }

func newRoot(c *client.Client) *cobra.Command {
	return &cobra.Command{
		Use:   "countersign-mcp",
		Short: "Serve your grants as MCP tools, on stdin and stdout",
		Long: `Serve your grants as MCP tools, on stdin and stdout.

An agent's host starts this. The broker knows it by its account. COUNTERSIGN_DIR
names the broker's public directory (default /run/countersign), and
COUNTERSIGN_RUN holds a run's token.`,
		Example:           "  claude mcp add countersign -- countersign-mcp",
		Args:              cobra.NoArgs,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
		RunE: func(cmd *cobra.Command, _ []string) error {
			return newServer(c, cmd.Version).Run(cmd.Context(), &mcp.StdioTransport{})
		},
	}
}
