// Command bench measures the built programs on a testbed. Each measurement is
// one file, and one row of the table below.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/test/testbed"
)

type measurement struct {
	name string
	take func(t testbed.T, runs int) []figure
}

var measurements = []measurement{
	{"request", measureRequest},
	{"hook", measureHook},
	{"proxy", measureProxy},
	{"download", measureDownload},
	{"mcp", measureMCP},
	{"run", measureRun},
	{"memory", measureMemory},
	{"spawn", measureSpawn},
	{"flood", measureFlood},
	{"throughput", measureThroughput},
	{"decide", measureDecide},
	{"kill", measureKill},
	{"fleet-kill", measureFleetKill},
	{"fleet", measureFleet},
	{"open", measureOpen},
	{"policy", measurePolicy},
	{"large", measureLarge},
}

type figure struct {
	Name   string  `json:"name"`
	Value  float64 `json:"value"`
	Unit   string  `json:"unit"`
	Target float64 `json:"target,omitempty"` // the most that Value should be
	Least  float64 `json:"least,omitempty"`  // or the least
}

type report struct {
	Machine string   `json:"machine"`
	Runs    int      `json:"runs"`
	Figures []figure `json:"figures"`
}

func (r report) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s; medians of %d runs\n", r.Machine, r.Runs)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, f := range r.Figures {
		fmt.Fprintf(table, "\n%s\t%.2f %s\t", f.Name, f.Value, f.Unit)
		if met := map[bool]string{true: "met", false: "MISSED"}; f.Target > 0 {
			fmt.Fprintf(table, "at most %g: %s", f.Target, met[f.Value <= f.Target])
		} else if f.Least > 0 {
			fmt.Fprintf(table, "at least %g: %s", f.Least, met[f.Value >= f.Least])
		}
	}
	_ = table.Flush() // A Builder cannot fail.
	return text.String()
}

func main() {
	cmd := &cobra.Command{
		Use:     "bench [MEASUREMENT...]",
		Short:   "Measure the built programs, under separate accounts",
		Example: "  scripts/bench\n  scripts/bench request --runs 2000 --json",
		Args:    cobra.OnlyValidArgs,
	}
	for _, m := range measurements {
		cmd.ValidArgs = append(cmd.ValidArgs, m.name)
	}
	cmd.Long = cmd.Short + ".\nMeasurements: " + strings.Join(cmd.ValidArgs, ", ") + "."
	runs := cmd.Flags().Int("runs", 500, "how many times to time each command")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		switch {
		case *runs < 1:
			return cli.Usagef("--runs must be at least 1")
		case os.Geteuid() != 0:
			return errors.New("the programs are measured under separate accounts; run this as root")
		case !testbed.IsIsolated(cmd.Name()):
			return isolate(cmd.Name())
		}
		r, err := measure(names, *runs)
		if err != nil {
			return err
		}
		return cli.Print(cmd, r, r.String())
	}
	os.Exit(cli.Run(cmd, os.Args[1:]))
}

// isolate builds the programs, and measures in a private network, since other people's programs run too.
func isolate(job string) error {
	remove, err := testbed.Build()
	if err != nil {
		return err
	}
	defer remove()
	again := testbed.Again(job, os.Args[1:]...)
	again.Stdout, again.Stderr = os.Stdout, os.Stderr
	return again.Run()
}

// measure takes the named measurements, or all.
func measure(names []string, runs int) (report, error) {
	r := report{Runs: runs, Machine: fmt.Sprintf("%s/%s, %d cores, %s", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version())}
	if err := testbed.EnterIsolation(); err != nil {
		return r, err
	}
	if _, err := testbed.Build(); err != nil { // They are built already, and this finds them.
		return r, err
	}
	for _, m := range measurements {
		if len(names) > 0 && !slices.Contains(names, m.name) {
			continue
		}
		if err := testbed.Outside(func(t testbed.T) { r.Figures = append(r.Figures, m.take(t, runs)...) }); err != nil {
			return r, fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return r, nil
}
