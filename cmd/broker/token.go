package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/tokenadmin"
	"countersign/internal/monitor/ledger"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "token", Short: "Issue, list and revoke the tokens of remote agents and launchers",
		Long:    "Issue, list and revoke the tokens of remote agents and launchers.\nThe policy gives such a caller token = true. The ledger keeps only a token's digest, and logs each change.",
		Example: "  countersign-broker token issue --subject hosted --by admin",
	}
	cmd.AddCommand(tokenIssueCommand(), tokenListCommand(), tokenRevokeCommand())
	return cmd
}

// byFlag adds --by, and returns what begins a record in that name.
func byFlag(cmd *cobra.Command) func() (audit.Record, error) {
	by := cmd.Flags().String("by", "", "your `NAME`, for the log")
	return func() (audit.Record, error) {
		if !policy.ValidName(*by) {
			return audit.Record{}, cli.Usagef("--by needs a name of up to 64 letters, digits and _ - . @")
		}
		return caller.Stamp(audit.Record{By: *by}), nil
	}
}

func tokenIssueCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "issue --subject S | --launcher L --by NAME", Short: "Print a new token, once", Args: cobra.NoArgs,
		Example: "  countersign-broker token issue --subject hosted --lasts 7d --by admin > token",
	}
	subject := cmd.Flags().String("subject", "", "the subject that it is for")
	launcher := cmd.Flags().String("launcher", "", "or the launcher")
	lasts := cli.Span(cmd, "lasts", 30*24*time.Hour, "how long it works, up to a year")
	by := byFlag(cmd)
	cmd.RunE = withLedger(func(cmd *cobra.Command, _ []string, _ *config.Config, l *ledger.Ledger) error {
		record, err := by()
		if err != nil {
			return err
		}
		if (*subject == "") == (*launcher == "") || *lasts <= 0 || *lasts > tokenadmin.Longest {
			return cli.Usagef("give either --subject or --launcher, and a --lasts of up to 366d")
		}
		holder := policy.SubjectHolder(*subject)
		if *launcher != "" {
			holder = policy.LauncherHolder(*launcher)
		}
		issued, err := tokenadmin.Issue(l, holder, *lasts, record)
		if err != nil {
			return err
		}
		return cli.Print(cmd, issued, issued.Text)
	})
	return cmd
}

func tokenListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the tokens that work", Args: cobra.NoArgs, Example: "  countersign-broker token list",
		RunE: withLedger(func(cmd *cobra.Command, _ []string, _ *config.Config, l *ledger.Ledger) error {
			tokens, err := tokenadmin.List(l)
			if err != nil {
				return err
			}
			var lines []string
			for _, t := range tokens {
				lines = append(lines, fmt.Sprintf("%s  %s, from %s, until %s", t.ID, t.Holder, t.By, t.Expires.UTC().Format(minutes)))
			}
			return cli.Print(cmd, map[string]any{"tokens": tokens}, cmp.Or(strings.Join(lines, "\n"), "no tokens"))
		}),
	}
}

func tokenRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "revoke ID --by NAME", Short: "End a token at once", Args: cobra.ExactArgs(1),
		Long:    "End a token at once. What it has asked for stays pending; countersign-kill --subject voids that.",
		Example: "  countersign-broker token revoke cst_k7m2p9qxab --by admin",
	}
	by := byFlag(cmd)
	cmd.RunE = withLedger(func(cmd *cobra.Command, args []string, _ *config.Config, l *ledger.Ledger) error {
		record, err := by()
		if err != nil {
			return err
		}
		id, _, _ := strings.Cut(strings.TrimSpace(args[0]), ".") // The token itself will do.
		if err := tokenadmin.Revoke(l, id, record); err != nil {
			return err
		}
		return cli.Print(cmd, map[string]string{"revoked": id}, "revoked "+id)
	})
	return cmd
}
