package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/text/display"
	"countersign/internal/verify/boundary"
)

func boundaryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "boundary",
		Short: "Check what this account could do to an installation",
		Long: `Run this as the agent, in the agent's environment. It checks whether the account
can read the secrets or the ledger, change the config, policy, programs or
shared.db, act as an operator, or become root, and whether it holds provider keys.

It opens no secret and writes no file. The broker logs its two refusals, and
sudo may log that it was asked for a list.

It exits 1 for a finding. What it could not check is listed apart, and fails
only with --strict.`,
		Example: "  sudo -u support-agent countersign-verify boundary",
		Args:    cobra.NoArgs,
	}
	config := cmd.Flags().String("config", "/etc/countersign/broker.toml", "the broker's config `FILE`")
	strict := cmd.Flags().Bool("strict", false, "also exit 1 if something could not be checked")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		r, err := boundary.Check(cmd.Context(), *config)
		if err != nil {
			return err
		}
		if err := cli.Print(cmd, r, boundaryText(r)); err != nil {
			return err
		}
		if r.Findings == 0 && (!*strict || r.Unchecked == 0) {
			return nil
		}
		return cli.Error
	}
	return cmd
}

func boundaryText(r boundary.Report) string {
	var b strings.Builder
	for _, result := range r.Results {
		label, next := "fine", ""
		switch result.Verdict {
		case boundary.Finding:
			label, next = "FINDING", "fix"
		case boundary.Unchecked:
			label, next = "could not check", "to check"
		}
		fmt.Fprintf(&b, "%-16s %-12s %s\n", label, result.Check, display.Line(result.Detail))
		if next != "" {
			fmt.Fprintf(&b, "%30s%s: %s\n", "", next, display.Line(result.Fix))
		}
	}
	return b.String() + fmt.Sprintf("uid %d: findings: %d, could not check: %d", r.UID, r.Findings, r.Unchecked)
}
