package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"countersign/internal/cli"
	"countersign/internal/host/dryrun"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/pkg/action"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "explain --subject SUBJECT ACTION [the action's flags]", Short: "Decide one example call, and do nothing", Args: cobra.MinimumNArgs(1),
		Long: `Decide one example call with the broker's own evaluator, and do nothing.

It uses the active policy and today's spending, or with --policy a file. Stripe
is not asked, so a charge is taken to exist and to be in the call's currency, and
must be named by its own id, not its PaymentIntent's. Nor is it known
whether a Connect platform would pay a refund. With --task or --run, it also
says where each value traces to.
No plugin is started, so its code is taken to be sound. A file is read only
if the grant admits the call. An engaged switch is shown beside the verdict.`,
		Example: "  countersign-broker policy explain --subject support stripe.refund --charge ch_1 --amount 150 --currency USD",
	}
	cmd.Flags().SetInterspersed(false)
	var run operator.Run
	cmd.Flags().StringVar(&run.Subject, "subject", "", "who asks; it may be left out if the policy has one subject")
	cmd.Flags().StringVar(&run.Purpose, "purpose", "", "the run's purpose, for a subject with no standing one")
	cmd.Flags().StringVar(&run.Task, "task", "", "trace the values as the first call of a run with this `TEXT`")
	cmd.Flags().StringVar(&run.ID, "run", "", "trace them as the next call of a live run, by its `ID` or token")
	given := givenFlags(cmd.Flags())
	file := cmd.Flags().String("policy", "", "a policy `FILE` to use in place of the active one")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		call, err := exampleCall(cmd, args)
		if err != nil {
			return err
		}
		if err := given(&run); err != nil {
			return err
		}
		if run.Task != "" && run.ID != "" || run.Task == "" && (run.Allow != nil || run.Values != nil) {
			return cli.Usagef("--allow and --value go with --task, and --run stands in place of all three")
		}
		c, err := loadConfig(cmd)
		if err != nil {
			return err
		}
		e, err := dryrun.Explain(cmd.Context(), c, dryrun.Example{Call: call, Run: run, PolicyFile: *file})
		if err != nil {
			return err
		}
		return cli.Print(cmd, e, explanationText(e))
	}
	return cmd
}

func exampleCall(cmd *cobra.Command, args []string) (action.Call, error) {
	spec, ok := action.Lookup(args[0])
	if !ok || spec.Admin {
		return action.Call{}, cli.Usagef("there is no action %.40q; 'countersign-request --help' lists them", args[0])
	}
	flags := pflag.NewFlagSet(spec.Name, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	read := cli.ArgFlags(flags, spec)
	flags.AddFlagSet(cmd.Flags()) // Our own may follow too, unless the action has one of that name.
	if err := flags.Parse(args[1:]); err != nil {
		return action.Call{}, cli.Usagef("%v; %s takes flags such as: %s", err, spec.Name, spec.Example)
	}
	call, err := read(flags.Args())
	if strings.HasPrefix(call.Args.Get("charge"), "pi_") {
		return call, cli.Usagef("the broker judges a PaymentIntent by its charge, and explain does not ask Stripe; give the charge's id")
	}
	return call, err
}

func explanationText(e dryrun.Explanation) string {
	lines := []string{fmt.Sprintf("%s (%s)", e.Verdict, e.Reason)}
	add := func(when bool, format string, args ...any) {
		if when {
			lines = append(lines, display.Line(fmt.Sprintf(format, args...)))
		}
	}
	add(e.Message != "", "%s", e.Message)
	add(e.Resource != "", "resource: %s", e.Resource)
	add(e.Grant != "", "decided by grant: %s", e.Grant)
	add(e.Reason == string(reasons.NoGrant), "no grant matches this subject, purpose, action, resource and currency")
	add(e.Quorum > 0, "needs %d of: %s", e.Quorum, strings.Join(e.Approvers, ", "))
	add(e.Left != "", "budget left: %s", e.Left)
	for _, value := range e.Traced {
		add(true, "traces: %s", value)
	}
	for _, value := range e.Untraced {
		add(true, "does not trace: %s", value)
	}
	add(e.Doubted != nil, "nothing in its result is trusted, since %s does not trace", strings.Join(e.Doubted, ", "))
	add(e.Unchecked, "its values were not traced; give --task or --run")
	add(e.Observed != "", "it goes ahead only because the subject is observed; otherwise: %s", e.Observed)
	add(e.Killed, "the switch is engaged, so a real request would be denied")
	return strings.Join(lines, "\n")
}
