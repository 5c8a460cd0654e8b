package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"countersign/internal/cli"
	"countersign/internal/host/secret"
	"countersign/internal/request/operator"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "run", Short: "Start and end runs",
		Long: `Start and end runs. A run is one task of a subject that has no standing purpose.

These go through the running broker, so a launcher's account can use start and
end, with COUNTERSIGN_DIR in place of --config.`,
		Example: `  countersign-broker run exec --subject support --purpose remediation --task "Refund order 1001" -- ./agent`,
	}
	cmd.AddCommand(runStartCommand(), runExecCommand(), runEndCommand(), runConfinedCommand())
	return cmd
}

// runFlags adds the flags that describe a run, and returns a function that starts it.
func runFlags(cmd *cobra.Command) func() (operator.Run, error) {
	var run operator.Run
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&run.Subject, "subject", "", "whose run it is")
	flags.StringVar(&run.Purpose, "purpose", "", "what it is for, as the grants name that")
	flags.StringVar(&run.Task, "task", "", "the task's `TEXT`; every value in it is trusted, so leave out what outsiders wrote")
	flags.StringVar(&run.For.Provider, "for-provider", "", "who vouches for the person that the run serves, such as helpdesk")
	flags.StringVar(&run.For.ID, "for-id", "", "that person's stable id there; never a display name")
	flags.StringVar(&run.For.Channel, "for-channel", "", "how they asked, such as email")
	forToken := flags.String("for-token-file", "", "a `FILE` with that person's OIDC token, which proves the provider and the id")
	lasts := cli.Span(cmd, "lasts", 0, "end the token sooner than the subject's run_for")
	flags.Int64Var(&run.Actions, "actions", 0, "allow fewer requests than the subject's run_actions")
	given := givenFlags(flags)
	only := flags.StringSlice("only", nil, "allow only these `ACTIONS`, such as record.read,fs.*")
	ceiling := flags.String("per-run", "", "allow only this `AMOUNT` in all, in --currency and no other")
	currency := flags.String("currency", "", "of --per-run")
	for _, name := range []string{"subject", "purpose", "task"} {
		_ = cmd.MarkFlagRequired(name) // It was just added.
	}
	return func() (started operator.Run, err error) {
		run.Lasts = *lasts
		if err := given(&run); err != nil {
			return run, err
		}
		for _, name := range *only {
			run.Only = append(run.Only, policy.Pattern(name))
		}
		if flags.Changed("only") && run.Only == nil || flags.Changed("actions") && run.Actions < 1 {
			return run, cli.Usagef("--only needs an action, and --actions a number above zero")
		}
		if flags.Changed("per-run") || flags.Changed("currency") {
			run.Ceiling, err = action.ParseMoney(*ceiling, *currency)
			if err != nil {
				return run, cli.Usagef("--per-run and --currency: %v", err)
			}
		}
		if *forToken != "" {
			run.ForToken, err = secret.Ref("file:" + *forToken).Read()
			if err != nil {
				return run, err
			}
		}
		err = operator.Call(cmd.Context(), publicDir(cmd), operator.Message{Op: "run.start", Run: &run}, &started)
		return started, err
	}
}

// givenFlags adds the flags with which a launcher says what a task is for, and returns a function that reads them into a run.
func givenFlags(flags *pflag.FlagSet) func(*operator.Run) error {
	kinds := flags.StringSlice("allow", nil, "the `KINDS` that it may do, whatever the task says: some of "+strings.Join(policy.KindNames(), ",")+", or none")
	values := flags.StringArray("value", nil, "`ARGUMENT=VALUE`, which traces as if the task named it; * is any argument")
	return func(run *operator.Run) error {
		run.Allow = policy.KindsOf(*kinds)
		for _, pair := range *values {
			arg, value, ok := strings.Cut(pair, "=")
			if !ok {
				return cli.Usagef("--value names its argument, as in --value to=lead@corp.example")
			}
			if run.Values == nil {
				run.Values = map[string][]string{}
			}
			arg = strings.TrimSpace(arg)
			run.Values[arg] = append(run.Values[arg], strings.TrimSpace(value))
		}
		if problem := run.CheckGiven(); problem != "" {
			return cli.Usagef("%s", problem)
		}
		return nil
	}
}

func runStartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "start --subject S --purpose P --task TEXT", Short: "Start a run, and print its token for COUNTERSIGN_RUN", Args: cobra.NoArgs,
		Example: `  COUNTERSIGN_RUN=$(countersign-broker run start --subject support --purpose remediation --task "Refund order 1001")`,
	}
	start := runFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		run, err := start()
		if err != nil {
			return err
		}
		return cli.Print(cmd, run, run.Token)
	}
	return cmd
}

func runEndCommand() *cobra.Command {
	return &cobra.Command{
		Use: "end RUN", Short: "Revoke a run, by its id or token, and void what waits in it", Args: cobra.ExactArgs(1),
		Example: `  countersign-broker run end "$COUNTERSIGN_RUN"`,
		RunE: func(cmd *cobra.Command, args []string) error {
			var run operator.Run
			if err := operator.Call(cmd.Context(), publicDir(cmd), operator.Message{Op: "run.end", ID: args[0]}, &run); err != nil {
				return err
			}
			return cli.Print(cmd, run, "ended "+run.ID)
		},
	}
}
