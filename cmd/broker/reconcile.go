package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/ledgeradmin"
	"countersign/internal/monitor/ledger"
	"countersign/internal/monitor/reconcile"
	"countersign/internal/request/budget"
	"countersign/internal/text/display"
)

func reconcileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "reconcile", Short: "Compare the ledger with Stripe, both ways, and log what differs", Args: cobra.NoArgs,
		Long: `Compare the ledger with Stripe, both ways, and log what differs.

Payments made outside Countersign are listed apart, and are no failure. Any
other difference exits 1. Each finding is logged once, and ordinary sales only
as a count. After a restore, comparing at least a day ends the freeze on budgets.`,
		Example: "  countersign-broker reconcile --since 30d",
	}
	since := cli.Span(cmd, "since", 7*budget.Day, "how far back to compare, such as 24h or 30d")
	cmd.RunE = withLedger(func(cmd *cobra.Command, _ []string, c *config.Config, l *ledger.Ledger) error {
		out, err := ledgeradmin.Reconcile(cmd.Context(), c, l, *since, caller)
		if err != nil {
			return err
		}
		if err := cli.Print(cmd, out, reconcileText(out)); err != nil {
			return err
		}
		if slices.ContainsFunc(out.Findings, func(f reconcile.Finding) bool { return f.Kind != reconcile.Outside }) {
			return cli.Error
		}
		return nil
	})
	return cmd
}

// maxOutsideLines keeps a busy account's sales from burying the rest of the report.
const maxOutsideLines = 20

func reconcileText(out reconcile.Result) string {
	var outside, wrong []string
	for _, f := range out.Findings {
		line := "  " + display.Line(strings.Join(strings.Fields(f.Action+" "+f.Amount.String()+" "+f.Ref+" "+f.Request), " "))
		if f.Kind == reconcile.Outside {
			outside = append(outside, line)
		} else {
			wrong = append(wrong, line+": "+f.Kind)
		}
	}
	if len(outside) > maxOutsideLines {
		outside = append(outside[:maxOutsideLines], fmt.Sprintf("  and %d more; --json lists %d in all", out.Outside-maxOutsideLines, len(outside)))
	}

	lines := []string{fmt.Sprintf("compared %d payments since %s", out.Compared, out.Since.Format("2006-01-02 15:04 UTC"))}
	lines = append(lines, fmt.Sprintf("made outside Countersign: %d", out.Outside))
	lines = append(lines, outside...)
	lines = append(lines, fmt.Sprintf("differ from the ledger: %d", len(wrong)))
	lines = append(lines, wrong...)
	if len(out.Lookalikes) > 0 {
		lines = append(lines, fmt.Sprintf("carry no tag, but resemble a request whose outcome is unknown: %d", len(out.Lookalikes)))
		for _, l := range out.Lookalikes {
			lines = append(lines, display.Line(fmt.Sprintf("  %s %s %s may be request %s", l.Action, l.Amount, l.Ref, l.Request)))
		}
		lines = append(lines, "check each in Stripe's Dashboard, then record it with 'countersign-approve settle'")
	}
	if out.Thawed {
		lines = append(lines, "budgets now count what was really spent")
	}
	return strings.Join(lines, "\n")
}
