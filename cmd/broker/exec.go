package main

import (
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/launch"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/sandbox"
	"countersign/pkg/policy"
)

func runExecCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "exec --subject S --purpose P --task TEXT [--confine] -- CMD [ARG...]", Short: "Start a run, and run a command in it under the subject's account (root)", Args: cobra.MinimumNArgs(1),
		Long: `Start a run, and run a command in it under the subject's account. It needs root.

The command gets COUNTERSIGN_RUN, COUNTERSIGN_DIR and COUNTERSIGN_TASK, and of this
environment only PATH, TERM, LANG and what --env names. When it exits the token
stops working, and what it left pending can still be approved. The exit code is its own.

With --confine it runs in the sandbox, as under countersign-run: it sees its
workspace and the agent's socket, its only network is the broker's proxy, and
the switch stops it.`,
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
		if run.UID == policy.NoAccount {
			return wire.Errorf(reasons.Invalid, "the subject has no account on this host; use 'run start', and pass it the token")
		}
		if caller.UID != 0 && caller.UID != run.UID {
			return wire.Refusef(reasons.NotAnAdministrator, "only root can run a command under the subject's account; a launcher uses 'run start'")
		}
		if *confine {
			c, _ := loadConfig(cmd) // An account that cannot read the config has none of its paths to hide.
			argv, err = confiningCommand(c, run.Root, argv)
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

// confiningCommand returns a command line that runs this program again, to confine argv. A second process is needed because
// a sandbox has the account of the process that makes it, and this one must stay root to end the run. The config may be nil.
func confiningCommand(c *config.Config, workspace string, argv []string) ([]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	words := []string{self, "run", "confined"}
	if c != nil {
		for _, path := range hiddenPaths(c, workspace) {
			words = append(words, "--hide", path)
		}
	}
	return slices.Concat(words, []string{"--"}, argv), nil
}

// hiddenPaths returns the broker's own files, and every workspace but the given one.
func hiddenPaths(c *config.Config, workspace string) []string {
	roots := map[string]bool{}
	p, _, _ := c.LoadPolicy(c.Policy) // Without a policy, the config's paths are still hidden.
	if p != nil {
		for _, w := range p.Workspaces {
			roots[w.Root] = true
		}
	}
	others := slices.DeleteFunc(c.Hidden(p, ""), func(path string) bool { return path == workspace })
	return sandbox.RealPaths(others, roots)
}

// runConfinedCommand is the second half of 'run exec --confine'. It has no more rights than its caller.
func runConfinedCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "confined -- CMD [ARG...]", Hidden: true, Args: cobra.MinimumNArgs(1)}
	hide := cmd.Flags().StringArray("hide", nil, "a path to keep out of its sight")
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		agent := launch.Agent{Broker: wire.Dir(), Argv: argv, Env: os.Environ(), Hide: *hide, Memory: launch.DefaultMemory, Notes: cmd.ErrOrStderr()}
		code, err := agent.Run(cmd.Context())
		if err != nil {
			return err
		}
		return cli.Exit(code)
	}
	return cmd
}
