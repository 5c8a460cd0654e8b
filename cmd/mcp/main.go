// Countersign-mcp offers an agent's grants as MCP tools, on stdio. It has the
// powers of countersign-request and no others: it holds no provider's key, decides
// nothing, and cannot say who is asking.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/mcpserver"
	"countersign/internal/request/wire"
	"countersign/pkg/client"
	"countersign/pkg/client/remote"
)

func main() { os.Exit(cli.Run(newRoot(), os.Args[1:])) }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "countersign-mcp",
		Short: "Serve your grants as MCP tools, on stdin and stdout",
		Long: `Serve your grants as MCP tools, on stdin and stdout. A plugin's tool is PLUGIN__TOOL.

An agent's host starts this. The broker knows it by its account. COUNTERSIGN_DIR
names the broker's public directory (default /run/countersign), and
COUNTERSIGN_RUN holds a run's token. From another host, set COUNTERSIGN_URL to
the gateway, and COUNTERSIGN_TOKEN or COUNTERSIGN_TOKEN_FILE.`,
		Example:           "  claude mcp add countersign -- countersign-mcp",
		Args:              cobra.NoArgs,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
	}
	carries := root.Flags().Bool("carry", false, "")
	_ = root.Flags().MarkHidden("carry") // It was just added.
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if *carries {
			return carry(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		}
		c := client.New("")
		if os.Getenv("COUNTERSIGN_URL") != "" {
			transport, err := remote.FromEnvironment()
			if err != nil {
				return err
			}
			c = client.Over(transport)
		}
		defer cli.CollectLessOften()()
		return mcpserver.New(cmd.Context(), c, cmd.Version).Run(cmd.Context(), &mcp.StdioTransport{})
	}
	return root
}

// carry takes one message of countersign-request's to the gateway, and answers as the broker's socket would.
func carry(ctx context.Context, in io.Reader, out io.Writer) error {
	var m client.Message
	messages := json.NewDecoder(in)
	if err := messages.Decode(&m); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		messages.More() // It returns when the caller has gone.
		cancel()
	}()

	var reply json.RawMessage
	transport, err := remote.FromEnvironment()
	if err == nil {
		err = transport.Call(ctx, m, &reply)
	}
	answer := wire.Envelope{Reply: reply}
	if problem, ok := errors.AsType[*wire.Error](err); ok {
		answer = wire.Envelope{Error: problem}
	}
	_ = json.NewEncoder(out).Encode(answer) // The caller may have gone.
	return nil
}
