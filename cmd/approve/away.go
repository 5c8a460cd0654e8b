package main

import (
	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/request/operator"
)

func awayCommand(b broker) *cobra.Command {
	m := operator.Message{Op: "away"}
	cmd := &cobra.Command{
		Use:   "away --by NAME [--for DURATION | --back]",
		Short: "Have others asked in your place for a while",
		Long: `Have others asked in your place, for a while or until you say that you are back.

This changes who is asked, and not the policy, so it voids nothing, and you may
still approve. Root may give any approver's name.`,
		Example: "  countersign-approve away --by oncall --for 7d\n  countersign-approve away --by oncall --back",
		Args:    cobra.NoArgs,
	}
	requiredFlag(cmd, &m.By, "by", "the approver's `name` in the policy")
	lasts := cli.Span(cmd, "for", 0, "how long, such as 7d (default: until --back)")
	cmd.Flags().BoolVar(&m.Back, "back", false, "be asked again from now on")
	cmd.MarkFlagsMutuallyExclusive("for", "back")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m.For = *lasts
		a, err := call[operator.Away](cmd.Context(), b, m)
		switch {
		case err != nil:
			return err
		case !a.Away:
			return cli.Print(cmd, a, a.Approver+" is back")
		case a.Until.IsZero():
			return cli.Print(cmd, a, a.Approver+" is away until 'countersign-approve away --back --by "+a.Approver+"'")
		}
		return cli.Print(cmd, a, a.Approver+" is away until "+clock(a.Until))
	}
	return cmd
}
