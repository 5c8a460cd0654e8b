package cli

import (
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/text/display"
)

type span time.Duration

func (s *span) Type() string { return "DURATION" }

func (s *span) String() string {
	if *s == 0 {
		return "" // so that help shows no default
	}
	return display.FormatSpan(time.Duration(*s))
}

func (s *span) Set(text string) error {
	d, err := display.ParseSpan(text)
	*s = span(d)
	return err
}

// Span adds a flag for a positive length of time, which may be in days.
func Span(cmd *cobra.Command, name string, fallback time.Duration, usage string) *time.Duration {
	cmd.Flags().Var((*span)(&fallback), name, usage)
	return &fallback
}
