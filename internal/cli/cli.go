// Package cli holds what the programs share: exit codes, --json, and how errors are shown.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
)

// Exit is an exit code. Returned as an error, it ends the program with nothing more said.
type Exit int

// The exit codes of every program.
const (
	Done Exit = iota
	Error
	Usage
	Killed
	Denied
	Pending
	Failed
	Unknown
)

func (e Exit) Error() string { return fmt.Sprintf("exit %d", int(e)) }

// Usagef returns an error that exits 2.
func Usagef(format string, args ...any) error { return wire.Errorf(reasons.Invalid, format, args...) }

// commit is set by the linker in scripts that build a release.
var commit string

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && commit == "" {
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				return "commit " + s.Value
			}
		}
		return "commit unknown"
	}
	return "commit " + commit
}

// AddCommonFlags gives a program's root command --json and --version.
func AddCommonFlags(root *cobra.Command) {
	root.Version = version()
	root.PersistentFlags().Bool("json", false, "print the result as JSON")
}

// Run executes a program's root command, with the common flags, and returns
// its exit code. An error from cobra's own checks is a usage error.
func Run(root *cobra.Command, args []string) int {
	AddCommonFlags(root)
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.SetArgs(args)
	ran := false
	watch(root, &ran)

	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[Exit](err); ok {
		return int(exit)
	}
	problem, ok := errors.AsType[*wire.Error](err)
	switch {
	case !ran:
		problem = wire.Errorf(reasons.Invalid, "%s; see '%s --help'", misuse(cmd, err), cmd.CommandPath())
	case !ok:
		problem = wire.Errorf(reasons.Error, "%v", err)
	}
	if JSON(cmd) || !ran && hasJSONFlag(args) {
		_ = writeJSON(cmd, problem)
	}
	cmd.PrintErrf("%s: %s\n", root.Name(), display.Block(problem.Message))
	return int(ExitFor(problem))
}

// misuse puts one of cobra's complaints on one line, and says what a wrong count of arguments should have been.
func misuse(cmd *cobra.Command, err error) string {
	text, suggested, found := strings.Cut(err.Error(), "\n\nDid you mean this?")
	if found {
		return text + " (did you mean " + strings.Join(strings.Fields(suggested), " or ") + "?)"
	}
	if strings.HasPrefix(text, "accepts ") {
		return "wrong number of arguments for '" + cmd.Use + "'"
	}
	return text
}

// watch sets ran when a command's own code starts, which tells its errors from cobra's. It also makes a mistyped
// subcommand an error where cobra would print help and exit 0.
func watch(cmd *cobra.Command, ran *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(c *cobra.Command, args []string) error {
			*ran = true
			return run(c, args)
		}
	} else {
		cmd.RunE = func(c *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unknown command %q", args[0])
			}
			c.PrintErr(c.UsageString())
			return errors.New("name a command")
		}
	}
	for _, sub := range cmd.Commands() {
		watch(sub, ran)
	}
}

// ExitFor returns the exit code for an error.
func ExitFor(e *wire.Error) Exit {
	switch {
	case e.Reason == string(reasons.Invalid):
		return Usage
	case e.Reason == string(reasons.Killed):
		return Killed
	case e.Reason == string(reasons.ReplyLost):
		return Unknown
	case e.Status == wire.Broken:
		return Error
	}
	return Denied
}

// hasJSONFlag is for when parsing stopped before it reached --json.
func hasJSONFlag(args []string) bool {
	for _, arg := range args {
		if arg == "--json" || arg == "--" {
			return arg == "--json"
		}
	}
	return false
}

// JSON reports whether --json was given.
func JSON(cmd *cobra.Command) bool {
	on, _ := cmd.Flags().GetBool("json")
	return on
}

// Print writes value as one line of JSON if --json was given, and otherwise
// text, with anything that could drive a terminal escaped.
func Print(cmd *cobra.Command, value any, text string) error {
	if JSON(cmd) {
		return writeJSON(cmd, value)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), display.Block(text))
	return err
}

func writeJSON(cmd *cobra.Command, value any) error {
	return json.NewEncoder(cmd.OutOrStdout()).Encode(value)
}
