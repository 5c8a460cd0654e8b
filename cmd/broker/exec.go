package main

import (
	"context"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/launch"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
)

func runExecCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "exec --subject S --purpose P --task TEXT [--confine] -- CMD [ARG...]", Short: "Start a run, and run a command in it under the subject's account (root)", Args: cobra.MinimumNArgs(1),
		Long: `Start a run, and run a command in it under the subject's account. It needs root.

The command gets COUNTERSIGN_RUN, COUNTERSIGN_DIR and COUNTERSIGN_TASK, and of this
environment only PATH, TERM, LANG and what --env names. When it exits the token
stops working, and what it left pending can still be approved. The exit code is its own.

With --confine it runs in the sandbox: no network, and beyond the system's
programs only its workspace, the agent's socket and countersign-request.`,
		Example: `  countersign-broker run exec --subject support --purpose remediation --task "Refund order 1001" -- ./agent`,
	}
	cmd.Flags().SetInterspersed(false)
	start := runFlags(cmd)
	pass := cmd.Flags().StringArray("env", nil, "pass this `NAME` on from the environment, or set NAME=VALUE (may be repeated)")
	confine := cmd.Flags().Bool("confine", false, "put the command in the sandbox, with the broker as its only way out")
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		run, err := start()
		if err != nil {
			return err
		}
		dir := publicDir(cmd)
		defer func() { // If this fails, the token still expires.
			_ = operator.Call(context.Background(), dir, operator.Message{Op: "run.end", ID: run.ID, Finished: true}, &operator.Run{})
		}()
		if caller.UID != 0 && caller.UID != run.UID {
			return wire.Refusef(reasons.NotAnAdministrator, "only root can run a command under the subject's account; a launcher uses 'run start'")
		}
		if *confine {
			c, _ := loadConfig(cmd) // An account that cannot read the config has none of its paths to hide.
			argv, err = launch.ConfiningCommand(c, run.Root, argv)
			if err != nil {
				return err
			}
		}
		env := append(launch.Environment(run.UID, *pass),
			"COUNTERSIGN_RUN="+run.Token, "COUNTERSIGN_DIR="+dir, "COUNTERSIGN_TASK="+cmd.Flag("task").Value.String())
		code, err := launch.AsAccount(run.UID, argv, env)
		if err != nil {
			return err
		}
		return cli.Exit(code)
	}
	return cmd
}

// runConfinedCommand is the second half of 'run exec --confine'. It has no more rights than its caller.
func runConfinedCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "confined -- CMD [ARG...]", Hidden: true, Args: cobra.MinimumNArgs(1)}
	root := cmd.Flags().String("workspace", "", "the one folder that it may change")
	hide := cmd.Flags().StringArray("hide", nil, "a path to keep out of its sight")
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		code, err := launch.Confined(cmd.Context(), *root, *hide, argv)
		if err != nil {
			return err
		}
		return cli.Exit(code)
	}
	return cmd
}
