package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/dryrun"
	"countersign/internal/host/policyadmin"
	"countersign/internal/text/display"
)

func testCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "test FILE", Short: "Check a table of example calls against a policy, with no broker", Args: cobra.ExactArgs(1),
		Long: `Check a table of example calls against a policy, with the broker's own evaluator.
It needs no broker, config, plugin or root, so it suits CI. It exits 1 if any
call gets another verdict than the one that is expected.

Nothing is asked of a provider, a plugin or the disk: each call is taken at its
word, and answered with the result that the table gives it.`,
		Example: "  countersign-broker policy test examples/assistant.test.toml",
	}
	file := cmd.Flags().String("policy", "", "the policy's `FILE`, in place of the one that the table names")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		table, err := dryrun.ReadTable(args[0])
		if err != nil {
			return err
		}
		if cmp.Or(*file, table.Policy) == "" {
			return cli.Usagef(`%s names no policy; start it with policy = "policy.toml", or give --policy`, args[0])
		}
		p, err := policyadmin.ParseAlone(cmp.Or(*file, table.Policy))
		if err != nil {
			return err
		}
		outcome, err := table.Test(cmd.Context(), p)
		if err != nil {
			return err
		}
		if err := cli.Print(cmd, outcome, outcomeText(outcome)); err != nil || outcome.OK {
			return err
		}
		return cli.Exit(1)
	}
	return cmd
}

func outcomeText(o dryrun.Outcome) string {
	var lines []string
	for _, f := range o.Failures {
		lines = append(lines, display.Line(fmt.Sprintf("%s: call %d of %q: expected %s, and got", f.Where, f.Call, f.Case, f.Expected)))
		lines = append(lines, "  "+strings.ReplaceAll(explanationText(f.Got), "\n", "\n  "))
	}
	total := fmt.Sprintf("%s in %s", display.Count(o.Calls, "call"), display.Count(o.Cases, "case"))
	if o.OK {
		return "ok: " + total + " got what was expected"
	}
	return strings.Join(append(lines, fmt.Sprintf("failed: %d of %s", len(o.Failures), total)), "\n")
}
