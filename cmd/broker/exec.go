package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"os/user"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/account"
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
		env := []string{"COUNTERSIGN_RUN=" + run.Token, "COUNTERSIGN_DIR=" + dir, "COUNTERSIGN_TASK=" + cmd.Flag("task").Value.String()}
		if *confine {
			if argv, err = confining(cmd, run, argv); err != nil {
				return err
			}
		}
		return launch(argv, run.UID, append(environment(run.UID, *pass), env...))
	}
	return cmd
}

// environment starts empty, since root's may hold the very keys that the agent must not have.
func environment(uid uint32, pass []string) (env []string) {
	if u, err := user.LookupId(strconv.FormatUint(uint64(uid), 10)); err == nil {
		env = append(env, "HOME="+u.HomeDir, "USER="+u.Username)
	}
	for _, name := range append([]string{"PATH", "TERM", "LANG"}, pass...) {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		} else if strings.Contains(name, "=") {
			env = append(env, name)
		}
	}
	return env
}

// relayed are the signals that reach the command, which has no terminal to get them from.
var relayed = []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGWINCH}

func launch(argv []string, uid uint32, env []string) error {
	child := exec.Command(argv[0], argv[1:]...)
	child.Env, child.Stdin, child.Stdout, child.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	// In a session of its own it cannot push keystrokes into root's terminal.
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if groups := account.Groups(uid); caller.UID != uid {
		child.SysProcAttr.Credential = &syscall.Credential{Uid: uid, Gid: groups[0], Groups: groups}
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, relayed...)
	if err := child.Start(); err != nil {
		return fmt.Errorf("%w; the subject's account (uid %d) must be able to run it", err, uid)
	}
	go func() {
		for s := range signals {
			_ = syscall.Kill(-child.Process.Pid, s.(syscall.Signal)) // It may have exited.
		}
	}()
	_ = child.Wait() // Its state says all.
	if status, ok := child.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return cli.Exit(128 + status.Signal())
	}
	return cli.Exit(child.ProcessState.ExitCode())
}
