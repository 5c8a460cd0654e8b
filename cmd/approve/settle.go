package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/pkg/action"
	"countersign/pkg/client"
)

func settleCommand(b broker) *cobra.Command {
	m := operator.Message{Op: "settle"}
	var all bool
	cmd := &cobra.Command{
		Use:   "settle ID... --by NAME --outcome done|failed",
		Short: "Record unknown outcomes, after checking with the provider yourself",
		Long: `Record unknown outcomes, after checking with the provider yourself.

Name them by id, or give --all and --subject for each one of a subject's. That
leaves out a payment that the provider has kept and may yet make: settle it by id.
"failed" frees a request's budget, and lets the agent make the call again.`,
		Example: `  countersign-approve settle ID --by oncall --outcome done
  countersign-approve settle ID ID ID --by oncall --outcome failed
  countersign-approve settle --all --subject support --action net.connect --by oncall --outcome failed`,
		RunE: func(cmd *cobra.Command, ids []string) error {
			m.Outcome = strings.ToLower(m.Outcome)
			want := client.Status(m.Outcome)
			switch {
			case want != client.Done && want != client.Failed:
				return cli.Usagef("--outcome is done if the effect happened, or failed if it did not")
			case all && len(ids) > 0:
				return cli.Usagef("give ids or --all, not both")
			case all:
				return settleAll(cmd, b, m)
			case cmd.Flags().Changed("subject") || cmd.Flags().Changed("action"):
				return cli.Usagef("--subject and --action need --all")
			case len(ids) == 0:
				return cli.Usagef("give the ids that 'countersign-approve list' shows, or --all and --subject")
			case len(ids) > 1:
				return settleEach(cmd, b, m, ids)
			}
			m.ID = ids[0]
			return decide(cmd, b, m, want)
		},
	}
	requiredFlag(cmd, &m.By, "by", "your `name` as an approver in the policy")
	requiredFlag(cmd, &m.Outcome, "outcome", "done if the effect happened, failed if it did not")
	cmd.Flags().BoolVar(&all, "all", false, "settle every unknown outcome of --subject, in place of ids")
	cmd.Flags().StringVar(&m.Subject, "subject", "", "with --all: the subject's `name`")
	cmd.Flags().StringVar(&m.Action, "action", "", "with --all: only requests for this `action`")
	return cmd
}

func settleAll(cmd *cobra.Command, b broker, m operator.Message) error {
	if m.Subject == "" {
		return cli.Usagef("--all needs --subject, naming whose outcomes to settle")
	}
	// An empty --action, as from an unset variable, must not be read as "every action".
	if _, known := action.Lookup(m.Action); !known && cmd.Flags().Changed("action") {
		return cli.Usagef("--action: there is no action %.40q; 'countersign-approve show ID' names a request's", m.Action)
	}
	m.Op = "settle_all"
	settled, err := call[operator.Settled](cmd.Context(), b, m)
	if err != nil {
		return err
	}
	text := display.Line(fmt.Sprintf("recorded %s of %s as %s", display.Count(settled.Count, "unknown outcome"), m.Subject, m.Outcome))
	if settled.Skipped > 0 {
		text += fmt.Sprintf("\nleft %s that the provider has kept and may yet make; 'countersign-approve list' shows the ids to settle them by",
			display.Count(settled.Skipped, "payment"))
	}
	return cli.Print(cmd, settled, text)
}

// settleEach continues after a request that cannot be settled, and exits with the code of the first failure.
func settleEach(cmd *cobra.Command, b broker, m operator.Message, ids []string) error {
	result := struct {
		Settled []client.Answer `json:"settled"`
		Errors  []*wire.Error   `json:"errors"`
	}{[]client.Answer{}, []*wire.Error{}}
	var lines []string
	for _, id := range ids {
		m.ID = id
		a, err := call[client.Answer](cmd.Context(), b, m)
		if e, ok := errors.AsType[*wire.Error](err); ok {
			e.ID = id
			result.Errors = append(result.Errors, e)
			lines = append(lines, display.Line(id+": "+e.Message))
			continue
		}
		if err != nil {
			return err
		}
		result.Settled = append(result.Settled, a)
		lines = append(lines, decided(a))
	}
	if err := cli.Print(cmd, result, strings.Join(lines, "\n")); err != nil {
		return err
	}
	if len(result.Errors) > 0 {
		return cli.ExitFor(result.Errors[0])
	}
	return nil
}
