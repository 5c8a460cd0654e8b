package main

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/books"
	"countersign/internal/host/config"
	"countersign/internal/monitor/ledger"
)

func exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "export", Short: "Write the log to stdout, closed by a signed checkpoint; or with --effects, CSV for the books", Args: cobra.NoArgs,
		Example: `  countersign-broker export > log.jsonl
  countersign-verify log log.jsonl --key /run/countersign/broker.pub
  countersign-broker export --effects --from 2031-01-01 --until 2031-01-31 > january.csv`,
	}
	effects := cmd.Flags().Bool("effects", false, "write CSV, with a row for each effect")
	from := cmd.Flags().String("from", "", "with --effects, the first `DAY` in UTC, or a time")
	until := cmd.Flags().String("until", "", "with --effects, the last `DAY` in UTC, or a time before which it ends")
	cmd.RunE = withLedger(func(cmd *cobra.Command, _ []string, _ *config.Config, l *ledger.Ledger) error {
		start, badStart := moment("from", *from, 0)
		end, badEnd := moment("until", *until, 24*time.Hour)
		switch err := cmp.Or(badStart, badEnd); {
		case err != nil:
			return err
		case !end.IsZero() && !start.Before(end):
			return cli.Usagef("--from is not before --until")
		case *effects:
			return books.Write(cmd.OutOrStdout(), l, start, end)
		case *from+*until != "":
			return cli.Usagef("--from and --until go with --effects; the log verifies only as a whole")
		}
		return l.Export(cmd.OutOrStdout())
	})
	return cmd
}

// moment reads a flag's time, or else its day, and then returns the moment so long after that starts.
func moment(flag, text string, intoTheDay time.Duration) (time.Time, error) {
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return day.Add(intoTheDay), nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil && text != "" {
		return at, cli.Usagef("--%s must be a day such as 2031-01-31, or a time such as 2031-01-31T17:00:00Z", flag)
	}
	return at, nil
}
