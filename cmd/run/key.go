package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"countersign/internal/cli"
	"countersign/internal/cli/hidden"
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
		cmd.PrintErrf("Paste your %s. It goes only to %s, and the agent never holds it.\n", p.Key, where)
		key, err := hidden.Line(tty, cmd.ErrOrStderr(), "Key (not shown): ")
		key = strings.TrimSpace(key)
		if err != nil || key == "" {
			return "", cli.Usagef("no key was given, so nothing was started")
		}
		return key, nil
	}
}
