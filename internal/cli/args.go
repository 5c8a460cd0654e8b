package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"

	"countersign/pkg/action"
)

// Values keeps every value of a flag. If the last one won, text appended to a
// command line could replace the amount that someone had read at its start.
type Values []string

// Set implements pflag.Value.
func (v *Values) Set(s string) error { *v = append(*v, s); return nil }

func (v *Values) String() string { return "" }

// Type implements pflag.Value.
func (v *Values) Type() string { return "string" }

// longArgument is the size from which an argument can come from a file. Linux takes at most 128 KiB in one word of a command line.
const longArgument = 64 << 10

func readArgument(path string, arg action.Arg) (string, error) {
	from := os.Stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer f.Close()
		from = f
	}
	data, err := io.ReadAll(io.LimitReader(from, int64(arg.Max)+1))
	if len(data) > arg.Max {
		return "", fmt.Errorf("it has more than %d bytes, which is the most", arg.Max)
	}
	return string(data), err
}

// ArgFlags adds a flag for each of an action's arguments. It returns a function
// that makes the canonical call from them and the words that follow.
func ArgFlags(flags *pflag.FlagSet, spec action.Spec) func(words []string) (action.Call, error) {
	given := make([]Values, len(spec.Args))
	files := make([]Values, len(spec.Args))
	for i, arg := range spec.Args {
		help := arg.Help
		if arg.Required && arg.Unless != "" {
			help += " (required without --" + arg.Unless + ")"
		} else if arg.Required {
			help += " (required)"
		}
		if arg.List {
			help += " (may be repeated)"
		}
		if !arg.Trailing {
			flags.Var(&given[i], arg.Name, help)
		}
		if arg.Max >= longArgument {
			flags.Var(&files[i], arg.Name+"-file", "read --"+arg.Name+" from this `FILE`, or from stdin if it is -")
		}
	}
	return func(words []string) (action.Call, error) {
		call := action.Call{Action: spec.Name, Args: action.Args{}}
		for i, arg := range spec.Args {
			if arg.Trailing {
				given[i], words = words, nil
			}
			for _, path := range files[i] {
				text, err := readArgument(path, arg)
				if err != nil {
					return call, Usagef("--%s-file: %v", arg.Name, err)
				}
				given[i] = append(given[i], text)
			}
			if len(given[i]) > 0 {
				call.Args[arg.Name] = action.Values(given[i])
			}
		}
		if len(words) > 0 {
			return call, Usagef("%s takes only flags, not %.40q; put a value with spaces in quotes", spec.Name, words[0])
		}
		call, err := call.Canonical()
		if err != nil {
			return call, Usagef("%v", err)
		}
		return call, nil
	}
}
