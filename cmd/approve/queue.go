package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/request/operator"
	"countersign/internal/text/display"
	"countersign/pkg/client"
)

func listCommand(b broker) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List pending requests, unknown outcomes and reusable approvals",
		Example: "  countersign-approve list --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			q, err := call[operator.Queue](cmd.Context(), b, operator.Message{Op: "queue"})
			if err != nil {
				return err
			}
			return cli.Print(cmd, q, queueText(q, width(terminal(cmd.OutOrStdout()))))
		},
	}
}

// showItem sends an operation whose reply is a request, and shows it.
func showItem(cmd *cobra.Command, b broker, m operator.Message) error {
	item, err := call[operator.Item](cmd.Context(), b, m)
	if err != nil {
		return err
	}
	return cli.Print(cmd, item, preview(item, width(terminal(cmd.OutOrStdout()))))
}

func showCommand(b broker) *cobra.Command {
	return &cobra.Command{
		Use:     "show ID",
		Short:   "Show the exact effect of a request",
		Example: "  countersign-approve show ID",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return showItem(cmd, b, operator.Message{Op: "show", ID: args[0]})
		},
	}
}

func sendCommand(b broker) *cobra.Command {
	m := operator.Message{Op: "send"}
	var lasts *time.Duration
	cmd := &cobra.Command{
		Use:   "send ID",
		Short: "Send a new code for a request, ahead of the queue",
		Long: `Send a new code for a request, ahead of the queue.

With --uses and --for, the code makes a reusable approval where the grant allows
one: the same subject, purpose, action and destination, and no larger amount.`,
		Example: `  countersign-approve send ID --to oncall --channel call
  countersign-approve send ID --uses 5 --for 1h`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			m.ID, m.Channel, m.For = args[0], strings.ToLower(m.Channel), *lasts
			if m.Channel != "" && m.Channel != "sms" && m.Channel != "call" {
				return cli.Usagef("--channel is sms or call")
			}
			if (cmd.Flags().Changed("uses") || cmd.Flags().Changed("for")) && (m.Uses < 1 || m.For <= 0) {
				return cli.Usagef("a reusable approval needs both --uses and --for, above zero, such as --uses 5 --for 1h")
			}
			return showItem(cmd, b, m)
		},
	}
	cmd.Flags().StringVar(&m.By, "to", "", "the approver's `name` (default: this account's first who has yet to approve)")
	cmd.Flags().StringVar(&m.Channel, "channel", "", "sms or call (default: the approver's own)")
	cmd.Flags().IntVar(&m.Uses, "uses", 0, "ask for an approval that can be used this many times")
	lasts = cli.Span(cmd, "for", 0, "how long that approval lasts, such as 1h")
	return cmd
}

// decide sends a person's decision. It succeeds if the request ends up in the state that they asked for.
func decide(cmd *cobra.Command, b broker, m operator.Message, want client.Status) error {
	a, err := call[client.Answer](cmd.Context(), b, m)
	if err != nil {
		return err
	}
	if a.Status != want {
		return cli.PrintAnswer(cmd, forOperator(a))
	}
	return cli.Print(cmd, a, decided(a))
}

func decided(a client.Answer) string {
	return display.Line(a.ID + " " + string(a.Status) + " (" + a.Reason + ")")
}

func denyCommand(b broker) *cobra.Command {
	m := operator.Message{Op: "deny"}
	cmd := &cobra.Command{
		Use:     "deny ID --denied-by NAME",
		Short:   "End a pending request; this needs no code",
		Example: `  countersign-approve deny ID --denied-by oncall --note "refund only the mug"`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			m.ID = args[0]
			return decide(cmd, b, m, client.Denied)
		},
	}
	requiredFlag(cmd, &m.By, "denied-by", "your `name` as an approver in the policy")
	cmd.Flags().StringVar(&m.Note, "note", "", "`text` for the agent, of up to 500 bytes")
	return cmd
}

func revokeCommand(b broker) *cobra.Command {
	m := operator.Message{Op: "revoke"}
	cmd := &cobra.Command{
		Use:     "revoke ID --by NAME",
		Short:   "End a reusable approval early; list shows them",
		Example: "  countersign-approve revoke ID --by oncall",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			m.ID = args[0]
			s, err := call[operator.Reusable](cmd.Context(), b, m)
			if err != nil {
				return err
			}
			return cli.Print(cmd, s, display.Line("revoked the reusable approval "+s.ID+": "+s.Summary))
		},
	}
	requiredFlag(cmd, &m.By, "by", "your `name` as an approver in the policy")
	return cmd
}
