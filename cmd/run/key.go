package main

import (
	"os"
	"os/signal"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"countersign/internal/cli"
	"countersign/internal/host/private"
)

// keyAsker returns what gets a preset's key: from its usual variable, or else from the person at the terminal.
// Never from a pipe on stdin, which is the agent's.
func keyAsker(cmd *cobra.Command) func(private.Preset, []string) (string, error) {
	return func(p private.Preset, origins []string) (string, error) {
		where := strings.Join(origins, " and ")
		if key := strings.TrimSpace(os.Getenv(p.Variable)); key != "" {
			cmd.PrintErrf("countersign: storing the %s from $%s. It goes only to %s, and the agent never holds it.\n", p.Key, p.Variable, where)
			return key, nil
		}
		tty, err := os.Open("/dev/tty")
		if err == nil {
			defer tty.Close()
		} else {
			tty = os.Stdin
		}
		if !term.IsTerminal(int(tty.Fd())) {
			return "", cli.Usagef("the first run needs your %s; run it in a terminal, or set $%s this once", p.Key, p.Variable)
		}
		cmd.PrintErrf("Paste your %s. It goes only to %s, and the agent never holds it.\nKey (not shown): ", p.Key, where)
		key, err := readHidden(int(tty.Fd()))
		cmd.PrintErrln()
		if err != nil || key == "" {
			return "", cli.Usagef("no key was given, so nothing was started")
		}
		return key, nil
	}
}

// readHidden reads a line with no echo, and turns that on again after Ctrl-C too.
func readHidden(fd int) (string, error) {
	state, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt)
	defer signal.Stop(interrupted)
	typed := make(chan []byte, 1)
	go func() {
		line, _ := term.ReadPassword(fd) // An error leaves it empty.
		typed <- line
	}()
	select {
	case line := <-typed:
		return strings.TrimSpace(string(line)), nil
	case <-interrupted:
		return "", term.Restore(fd, state)
	}
}
