// Countersign-kill engages, clears and shows the kill switch. It writes to the
// ledger itself, so it works whether or not a broker is running.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
)

func main() { os.Exit(cli.Run(newRoot(), os.Args[1:])) }

const notTheSystems = "this is Countersign's kill switch, which takes no process ids or signals; for those use the system's kill"

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "countersign-kill --by NAME",
		Short: "Stop every agent, or one",
		Long: `Stop every agent, or one.

Once this returns, nothing more is claimed. Pending requests are void, and the
broker cancels running work and live codes. The switch stays engaged across
restarts, until 'resume'.

Root and the broker's account can use it with the broker stopped. An approver's
account can engage it through the running broker, and can never clear it.`,
		Example: `  countersign-kill --by oncall --reason "refunds look wrong"
  countersign-kill --by oncall --subject support
  countersign-kill status
  countersign-kill resume --by admin`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unknown command %.40q: %s", args[0], notTheSystems)
			}
			return nil
		},
	}
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if strings.Contains(err.Error(), "shorthand") || strings.Contains(err.Error(), "--signal") {
			return fmt.Errorf("%w: %s", err, notTheSystems)
		}
		return err
	})
	path := root.PersistentFlags().String("config", config.DefaultPath, "the broker's config `FILE`")
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		if !cmd.Flag("config").Changed {
			*path = config.Usual()
		}
	}
	by, subject := cli.By(root), subjectFlag(root)
	reason := root.Flags().String("reason", "", "why, for whoever resumes; the log holds only its digest")
	root.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		s := operator.Switch{Reason: *reason}
		s.By, err = by()
		if err != nil {
			return err
		}
		s.Subject, err = subject()
		if err != nil {
			return err
		}
		// An account can have a private broker beside the system's, and "every agent" means those of both.
		var own *ledger.Engaged
		if private := config.Private(); private != "" && private != *path && s.Subject == ledger.Everyone && !cmd.Flag("config").Changed && os.Getenv("COUNTERSIGN_DIR") == "" {
			own = stopPrivate(cmd, private, s)
		}
		engaged, err := find(*path).engage(cmd.Context(), s)
		if own != nil && wire.Has(err, reasons.NotAnApprover) {
			cmd.PrintErrln("The system's broker is not stopped, since this account is no approver of it.")
			engaged, err = *own, nil
		}
		if err != nil {
			return err
		}
		return cli.Print(cmd, engaged.Switch, stopped(engaged))
	}
	root.AddCommand(resumeCommand(path), statusCommand(path))
	return root
}

func stopPrivate(cmd *cobra.Command, path string, s operator.Switch) *ledger.Engaged {
	engaged, err := find(path).engage(cmd.Context(), s)
	if err != nil {
		cmd.PrintErrln("Your private broker: " + display.Line(err.Error()))
		return nil
	}
	cmd.PrintErrf("Your private broker is stopped. To resume it, add --config %s.\n", path)
	return &engaged
}

// stopped describes an engaged switch, and anything that kept it from reaching the ledger or the log.
func stopped(e ledger.Engaged) string {
	lines := []string{"stopped: " + describe(e.Switch)}
	if e.Latched {
		lines = append(lines, "The ledger could not be written, so the latch stops this host alone. The switch enters the ledger once that can be written.")
	}
	if e.Unlogged {
		lines = append(lines, "It stops every host, and enters the log at the next write.")
	}
	if e.Obstacle != nil {
		lines = append(lines, "What stood in the way: "+display.Line(e.Obstacle.Error()))
	}
	if e.Latched && e.Obstacle != nil && e.Subject != ledger.Everyone {
		lines = append(lines, "The subject's name may not have been checked against the policy, so check its spelling.")
	}
	return strings.Join(lines, "\n")
}

func subjectFlag(cmd *cobra.Command) func() (string, error) {
	subject := cmd.Flags().String("subject", ledger.Everyone, "only this `SUBJECT`'s switch")
	return func() (string, error) {
		if *subject == "" || len(*subject) > 64 {
			return "", cli.Usagef("--subject needs a subject's name; leave it out for the switch that stops everyone")
		}
		return *subject, nil
	}
}

type state struct {
	Engaged  bool              `json:"engaged"`
	Switches []operator.Switch `json:"switches"`
}

func printState(cmd *cobra.Command, first string, engaged []operator.Switch) error {
	var lines []string
	if first != "" {
		lines = append(lines, first)
	}
	for _, s := range engaged {
		lines = append(lines, "engaged: "+describe(s))
	}
	if len(engaged) == 0 {
		lines = append(lines, "no switch is engaged")
	}
	return cli.Print(cmd, state{len(engaged) > 0, append([]operator.Switch{}, engaged...)}, strings.Join(lines, "\n"))
}

func describe(s operator.Switch) string {
	text := "subject " + s.Subject
	if s.Subject == ledger.Everyone {
		text = "all subjects"
	}
	text += fmt.Sprintf(", by %s, since %s", s.By, s.Since.Format("2006-01-02 15:04:05 UTC"))
	if s.Reason != "" {
		text += ": " + s.Reason
	}
	if s.Latched {
		text += " (latched on this host)"
	}
	return display.Line(text)
}

func resumeCommand(path *string) *cobra.Command {
	cmd := &cobra.Command{
		Use: "resume --by NAME", Short: "Clear one switch (root or the broker's account)", Args: cobra.NoArgs,
		Long:    "Clear the switch that stops everyone, or with --subject that subject's. Any other stays engaged.\nRequests that it voided stay void.",
		Example: "  countersign-kill resume --by admin\n  countersign-kill resume --by admin --subject support",
	}
	by, subject := cli.By(cmd), subjectFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		name, err := by()
		if err != nil {
			return err
		}
		which, err := subject()
		if err != nil {
			return err
		}
		cleared, engaged, err := find(*path).resume(which, name)
		if err != nil {
			return err
		}
		if cleared {
			return printState(cmd, "cleared", engaged)
		}
		return printState(cmd, "that switch was not engaged, so nothing changed", engaged)
	}
	return cmd
}

func statusCommand(path *string) *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Show which switches are engaged (any account)", Args: cobra.NoArgs,
		Example: "  countersign-kill status --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			engaged, err := find(*path).status()
			if err != nil {
				return err
			}
			return printState(cmd, "", engaged)
		},
	}
}
