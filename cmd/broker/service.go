package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/openapi"
)

// maxDocument is the largest OpenAPI document that is read.
const maxDocument = 32 << 20

func serviceCommand() *cobra.Command {
	draft := &cobra.Command{
		Use: "import OPENAPI --only OPERATION...", Short: "Draft a service's file from an OpenAPI 3 document", Args: cobra.ExactArgs(1),
		Long:    "Draft a service's file from an OpenAPI 3 document, in JSON or YAML, for a person to review.\nIt reads only that file, and changes nothing.",
		Example: "  countersign-broker service import desk.yaml --only getOrder,createCredit > services/desk.toml",
	}
	only := draft.Flags().StringSlice("only", nil, `each operation, by its id or as "METHOD /path"`)
	draft.RunE = func(cmd *cobra.Command, args []string) error {
		if len(*only) == 0 {
			return cli.Usagef(`give --only, with the id of each operation that the work needs, or its "METHOD /path"`)
		}
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		document, err := io.ReadAll(io.LimitReader(file, maxDocument+1))
		if err != nil {
			return err
		}
		if len(document) > maxDocument {
			return fmt.Errorf("%s is larger than the limit of 32 MiB; cut it down to the paths that the work needs", args[0])
		}
		text, err := openapi.Draft(document, *only)
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		return cli.Print(cmd, map[string]string{"service": text}, text)
	}
	cmd := &cobra.Command{Use: "service", Short: "Describe an HTTP API as tools", Example: draft.Example}
	cmd.AddCommand(draft)
	return cmd
}
