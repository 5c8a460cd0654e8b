package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"countersign/internal/cli"
	"countersign/internal/host/approveradmin"
	"countersign/internal/host/config"
	"countersign/internal/monitor/ledger"
	"countersign/internal/text/qrcode"
	"countersign/pkg/policy"
)

const minutes = "2006-01-02 15:04 UTC"

func approverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "approver", Short: "Enroll, list and revoke approvers' passkeys",
		Example: "  countersign-broker approver enroll lead --by admin\n  countersign-broker approver list",
	}
	cmd.AddCommand(enrollCommand(), listApproversCommand(), revokeKeyCommand(), exportApproversCommand())
	return cmd
}

func enrollCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "enroll NAME --by ADMIN", Short: "Print a one-time link by which an approver creates a passkey", Args: cobra.ExactArgs(1),
		Long: `Print a one-time link, and its QR code, by which an approver creates a passkey.

Whoever opens it first can enroll as that approver, so hand it over in person or
by a channel that you trust. It replaces any earlier link of theirs. If the policy
has [admin] approvers, the key works only once they have approved it.`,
		Example: "  countersign-broker approver enroll lead --by admin",
	}
	by := cli.By(cmd)
	lasts := cli.Span(cmd, "for", 15*time.Minute, "how long the link works, up to a day")
	cmd.RunE = withLedger(func(cmd *cobra.Command, args []string, c *config.Config, l *ledger.Ledger) error {
		name, err := by()
		if err != nil {
			return err
		}
		if *lasts > 24*time.Hour {
			return cli.Usagef("--for is at most 1d; make a new link when it is needed")
		}
		invited, err := approveradmin.Invite(c, l, args[0], name, *lasts, caller)
		if err != nil {
			return err
		}
		where, isLocal := "on "+invited.Approver+"'s phone", c.Gateway.Host == "localhost"
		if isLocal {
			where = "in a browser on this machine, since no phone can reach localhost,"
		}
		text := fmt.Sprintf("%s\nOpen this %s before %s. It works once.", invited.Link, where, invited.Expires.Format(minutes))
		if invited.Admins != nil {
			text += "\nThe new key will then need the approval of the admins: " + strings.Join(invited.Admins, ", ") + "."
		}
		if err := cli.Print(cmd, invited, text); err != nil || cli.JSON(cmd) {
			return err
		}
		code, err := qrcode.Draw(invited.Link, term.IsTerminal(int(os.Stdout.Fd())))
		if err != nil {
			return err
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), "\n"+code)
		return err
	})
	return cmd
}

func listApproversCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the approvers, their methods and their passkeys", Args: cobra.NoArgs,
		Example: "  countersign-broker approver list --json",
		RunE: withLedger(func(cmd *cobra.Command, _ []string, c *config.Config, l *ledger.Ledger) error {
			all, err := approveradmin.List(l)
			if err != nil {
				return err
			}
			var lines []string
			for _, a := range all {
				lines = append(lines, approverLines(c, a)...)
			}
			if lines == nil {
				lines = []string{"the policy has no approvers"}
			}
			return cli.Print(cmd, map[string]any{"approvers": all}, strings.Join(lines, "\n"))
		}),
	}
}

func approverLines(c *config.Config, a approveradmin.Approver) []string {
	head := a.Approver + ": " + policy.Labels(a.Methods, ", ")
	if a.Away.Away {
		head += "; away"
	}
	if !a.Until.IsZero() {
		head += " until " + a.Until.Format(minutes)
	}
	lines := []string{head}
	for _, k := range a.Keys {
		line := fmt.Sprintf("  %s  enrolled %s, invited by %s", k.Name, k.Enrolled.Format(minutes), k.By)
		if !k.LastUsed.IsZero() {
			line += ", last used " + k.LastUsed.Format(minutes)
		}
		if k.Syncs {
			line += ", synced between devices"
		}
		if c.Gateway == nil || c.Gateway.Host != k.Host {
			line += ", of no use unless the gateway is at " + k.Host
		}
		lines = append(lines, line)
	}
	return lines
}

func revokeKeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "revoke NAME [KEY] --by ADMIN", Short: "End one of an approver's passkeys, or all of them", Args: cobra.RangeArgs(1, 2),
		Long: `End one of an approver's passkeys or, without KEY, all of them, any link and any
key that waits for the admins. A key's sessions and reusable approvals end with
it, and its vote no longer counts for a request that has yet to run.`,
		Example: "  countersign-broker approver revoke lead pk_0123456789abcdef0123 --by admin",
	}
	by := cli.By(cmd)
	cmd.RunE = withLedger(func(cmd *cobra.Command, args []string, _ *config.Config, l *ledger.Ledger) error {
		name, err := by()
		if err != nil {
			return err
		}
		key := strings.Join(args[1:], "")
		if len(args) == 2 && key == "" { // As from an unset variable.
			return cli.Usagef("KEY is empty; name one, or leave it out to revoke all")
		}
		revoked, err := approveradmin.Revoke(l, args[0], key, name, caller)
		if err != nil {
			return err
		}
		return cli.Print(cmd, map[string]any{"revoked": revoked}, "revoked "+cmp.Or(strings.Join(revoked, ", "), "the enrollment"))
	})
	return cmd
}

func exportApproversCommand() *cobra.Command {
	return &cobra.Command{
		Use: "export", Short: "Print the approvers' public keys, for an auditor", Args: cobra.NoArgs,
		Example: "  countersign-broker approver export > approvers.txt",
		RunE: withLedger(func(cmd *cobra.Command, _ []string, _ *config.Config, l *ledger.Ledger) error {
			all, err := approveradmin.List(l)
			if err != nil {
				return err
			}
			text := approveradmin.Export(all)
			return cli.Print(cmd, map[string]string{"text": text}, text)
		}),
	}
}
