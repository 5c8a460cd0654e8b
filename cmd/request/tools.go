package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/pkg/client"
)

func toolsCommand(c *client.Client) *cobra.Command {
	return &cobra.Command{
		Use:     "tools [PLUGIN[/TOOL]]",
		Short:   "List the plugins' tools that you may call, with their schemas",
		Example: "  countersign-request tools\n  countersign-request tools files/read_text_file --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), patience)
			defer cancel()
			list, err := c.Tools(ctx, "")
			if err != nil {
				return err
			}
			for _, name := range args {
				list.Tools = slices.DeleteFunc(list.Tools, func(t client.Tool) bool { return !strings.HasPrefix(t.Name+"/", name+"/") })
				if len(list.Tools) == 0 {
					return wire.Errorf(reasons.NotFound, "you may call no tool of that name; leave it out to see all")
				}
			}
			return cli.Print(cmd, list, cmp.Or(describeTools(list), "you may call no tools"))
		},
	}
}

func describeTools(list client.Tools) string {
	var lines []string
	for _, t := range list.Tools {
		use := "approval: " + t.Approval
		if t.ReadOnly {
			use = "read-only, " + use
		}
		lines = append(lines, fmt.Sprintf("%s (%s)", t.Name, use), "  "+t.Description, "  arguments: "+string(t.InputSchema))
		if t.OutputSchema != nil {
			lines = append(lines, "  result: "+string(t.OutputSchema))
		}
	}
	for _, plugin := range list.Resources {
		lines = append(lines, plugin+" has resources, for resource.read")
	}
	for i, line := range lines {
		lines[i] = display.Line(line)
	}
	return strings.Join(lines, "\n")
}
