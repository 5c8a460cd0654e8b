package release

// Flags also compiles this file into the programs, so it may use nothing else of this package.

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// describeCommands takes the place of root.ExecuteC. It prints every command and flag,
// except the hidden commands by which a program calls itself.
func describeCommands(root *cobra.Command) (*cobra.Command, error) {
	root.InitDefaultVersionFlag()
	root.InitDefaultCompletionCmd()
	describeCommand(root.OutOrStdout(), root)
	return root, nil
}

func describeCommand(w io.Writer, cmd *cobra.Command) {
	path := cmd.CommandPath()
	fmt.Fprintf(w, "%s: command\n", path)
	for _, alias := range cmd.Aliases {
		fmt.Fprintf(w, "%s: alias %s\n", path, alias)
	}
	describe := func(f *pflag.Flag) {
		fmt.Fprintf(w, "%s: --%s %s, default %q\n", path, f.Name, f.Value.Type(), f.DefValue)
		if f.Annotations[cobra.BashCompOneRequiredFlag] == nil {
			fmt.Fprintf(w, "%s: --%s is optional\n", path, f.Name)
		}
		if f.Shorthand != "" {
			fmt.Fprintf(w, "%s: --%s is also -%s\n", path, f.Name, f.Shorthand)
		}
	}
	cmd.LocalFlags().VisitAll(describe)
	cmd.InheritedFlags().VisitAll(describe)
	for _, sub := range cmd.Commands() {
		if !sub.Hidden || sub.Name() == "completion" {
			describeCommand(w, sub)
		}
	}
}
