package cli

import (
	"strings"
	"unicode"

	"github.com/spf13/cobra"
)

// By adds the --by flag, with which an administrator signs a record, and
// returns a function that reads it. Spaces in a name become underscores.
func By(cmd *cobra.Command) func() (string, error) {
	by := cmd.Flags().String("by", "", "your `NAME`, for the log (required)")
	return func() (string, error) {
		name := strings.Join(strings.Fields(*by), "_")
		if name == "" || len(name) > 64 || strings.ContainsFunc(name, func(r rune) bool {
			return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.@'", r)
		}) {
			return "", Usagef("--by needs your name for the log, in up to 64 letters, digits and _ - . @, such as --by oncall")
		}
		return name, nil
	}
}
