package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/dryrun"
	"countersign/internal/host/policyadmin"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request/budget"
	"countersign/internal/text/display"
	"countersign/pkg/policy"
)

func policyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "policy", Short: "Check, try and apply policies",
		Example: "  countersign-broker policy check --against-log\n  countersign-broker policy apply --by admin",
	}
	cmd.AddCommand(checkCommand(), explainCommand(), testCommand(), applyCommand(), historyCommand(), showCommand(), suggestCommand())
	return cmd
}

func fileOf(c *config.Config, args []string) string {
	if len(args) > 0 {
		return args[0]
	}
	return c.Policy
}

type checked struct {
	OK       bool               `json:"ok"`
	File     string             `json:"file"`
	Grants   int                `json:"grants"`
	Warnings []string           `json:"warnings"`
	Against  *dryrun.Comparison `json:"against_log,omitempty"`
}

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "check [FILE]", Short: "Check a policy, and change nothing", Args: cobra.MaximumNArgs(1),
		Long: `Check a policy, by default the one that the config names, and change nothing.

With a config it also checks that this host can enforce the policy. Warnings
are for what is valid but probably not meant, such as an unreachable grant, or a
trusted field through which an outsider could become a destination.`,
		Example: "  countersign-broker policy check\n  countersign-broker policy check new.toml --against-log --since 7d",
	}
	against := cmd.Flags().Bool("against-log", false, "list the past requests that it would decide differently")
	since := cli.Span(cmd, "since", 90*budget.Day, "how far back --against-log looks")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var p *policy.Policy
		out := checked{OK: true}
		c, err := loadConfig(cmd)
		switch {
		case err == nil:
			out.File = fileOf(c, args)
			p, _, err = c.LoadPolicy(out.File)
		case errors.Is(err, fs.ErrNotExist) && len(args) > 0 && !cmd.Flag("config").Changed && !*against:
			out.File = args[0]
			p, err = policyadmin.ParseAlone(out.File)
		}
		if err != nil {
			return err
		}
		out.Grants, out.Warnings = len(p.Grants), p.Warnings(time.Now())
		if c != nil {
			out.Warnings, err = policyadmin.CheckSources(cmd.Context(), c, p, out.Warnings)
			if err != nil {
				return err
			}
		}
		lines := []string{fmt.Sprintf("%s is valid: %s, %s, %s", out.File,
			display.Count(len(p.Subjects), "subject"), display.Count(len(p.Approvers), "approver"), display.Count(len(p.Grants), "grant"))}
		if c == nil {
			lines = append(lines, "there is no config, so its fit to a host was not checked")
		}
		for _, warning := range out.Warnings {
			lines = append(lines, "warning: "+warning)
		}
		if *against {
			out.Against, err = dryrun.AgainstLog(c, p, *since)
			if err != nil {
				return err
			}
			lines = append(lines, comparisonLines(out.Against)...)
		}
		return cli.Print(cmd, out, strings.Join(lines, "\n"))
	}
	return cmd
}

func applyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "apply [FILE] --by NAME", Short: "Make a policy the active one", Args: cobra.MaximumNArgs(1),
		Long: `Make a policy the active one, by default the file that the config names.
A new version voids what is pending.

If the active policy has [admin] approvers, only a sure narrowing takes effect at
once. Any other change becomes a request that needs their approval, and exits 5.`,
		Example: "  countersign-broker policy apply --by admin\n  countersign-broker policy apply new.toml --by admin --force",
	}
	by := cli.By(cmd)
	force := cmd.Flags().Bool("force", false, "do without the admin approvers, as when a phone is lost; the log says so")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, err := by()
		if err != nil {
			return err
		}
		c, err := loadConfig(cmd)
		if err != nil {
			return err
		}
		p, source, err := c.LoadPolicy(fileOf(c, args))
		if err != nil {
			return err
		}
		version := ledger.Version{Source: source, AppliedBy: name, Peer: caller}
		applied, err := policyadmin.Apply(cmd.Context(), c, p, version, *force)
		if err != nil {
			return err
		}
		var lines []string
		for _, change := range applied.Changes {
			label := "may widen: "
			if change.Narrows {
				label = "narrows:   "
			}
			lines = append(lines, label+display.Line(change.Text))
		}
		for _, warning := range p.Warnings(time.Now()) {
			lines = append(lines, "warning: "+warning)
		}
		if voids := applied.Voids.String(); voids != "" && applied.Request == nil {
			lines = append(lines, "this voids "+voids)
		} else if voids != "" {
			lines = append(lines, "once approved, this will void all that waits; at present that is "+voids)
		}
		if r := applied.Request; r != nil {
			lines = append(lines, fmt.Sprintf("version %d stays active; request %s is %s: %s", applied.Version, r.ID, r.Status, r.Message))
		} else {
			lines = append(lines, fmt.Sprintf("version %d is active (%s)", applied.Version, applied.How))
		}
		if err := cli.Print(cmd, applied, strings.Join(lines, "\n")); err != nil {
			return err
		}
		if applied.Request == nil {
			return nil
		}
		return cli.ExitOf(*applied.Request)
	}
	return cmd
}

func historyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "history", Short: "List the policy's versions, with who applied and who approved each", Args: cobra.NoArgs,
		Example: "  countersign-broker policy history",
		RunE: withLedger(func(cmd *cobra.Command, _ []string, _ *config.Config, l *ledger.Ledger) error {
			var versions []ledger.Version
			err := l.Read(func(tx *ledger.ReadTx) error {
				versions = tx.Versions()
				return nil
			})
			if err != nil {
				return err
			}
			var lines []string
			for _, v := range versions {
				line := fmt.Sprintf("%d  %s  %s, from %s (uid %d)", v.Version, v.At.Format(minutes), v.How, v.AppliedBy, v.UID)
				if v.Request != "" {
					line += ", approved by " + strings.Join(v.ApprovedBy, " and ")
				}
				lines = append(lines, line)
			}
			return cli.Print(cmd, map[string]any{"versions": versions}, strings.Join(lines, "\n"))
		}),
	}
}

func showCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show [FILE]", Short: "Print the active policy, or with --expanded any as grants alone", Args: cobra.MaximumNArgs(1),
		Example: "  countersign-broker policy show | diff - /etc/countersign/policy.toml\n  countersign-broker policy show --expanded examples/assistant.toml",
	}
	expanded := cmd.Flags().Bool("expanded", false, "write each line of [[tools]] as the grant that it stands for")
	show := func(cmd *cobra.Command, v ledger.Version, parse func() (*policy.Policy, error)) error {
		if *expanded {
			p, err := parse()
			if err != nil {
				return err
			}
			v.Source, err = p.Expanded()
			if err != nil {
				return err
			}
		}
		source := strings.ReplaceAll(strings.TrimPrefix(v.Source, "\ufeff"), "\r\n", "\n")
		return cli.Print(cmd, v, strings.TrimSuffix(source, "\n"))
	}
	showActive := withLedger(func(cmd *cobra.Command, _ []string, _ *config.Config, l *ledger.Ledger) error {
		return l.Read(func(tx *ledger.ReadTx) error {
			v := tx.Active()
			if v == nil {
				return ledger.ErrNone
			}
			return show(cmd, *v, func() (*policy.Policy, error) { return monitor.ParseActive(v) })
		})
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return showActive(cmd, args)
		case !*expanded:
			return cli.Usagef("a FILE is shown only with --expanded")
		}
		return show(cmd, ledger.Version{}, func() (*policy.Policy, error) { return policyadmin.ParseAlone(args[0]) })
	}
	return cmd
}

func comparisonLines(c *dryrun.Comparison) []string {
	lines := []string{fmt.Sprintf("it would decide %d of %d past requests differently", len(c.Different), c.Requests)}
	for _, d := range c.Different {
		lines = append(lines, fmt.Sprintf("  %s  %s  %s: %s; was %s, now %s (%s)", d.ID, d.Created.Format("2006-01-02 15:04"), d.Subject, display.Line(d.Summary), d.Was, d.Now, d.Reason))
	}
	if c.Erased > 0 {
		lines = append(lines, fmt.Sprintf("%d more were left out, since their arguments are erased or their facts were too large to keep", c.Erased))
	}
	return lines
}
