package main

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/text/display"
	"countersign/internal/verify/conformance"
)

func conformanceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "conformance",
		Short: "Write or validate an Agent Authority Conformance v0.2 assessment",
		Long: `Write an assessment of properties A to G, as JSON, from the results of procedures
such as those of scripts/evidence. Without results, every row is UNTESTED.
It exits 1 if a row is FAIL or its procedure broke down. There is no score.

With --check, validate anyone's assessment, and exit 1 if it breaks a rule.
That says whether it is well formed, not whether it is true.`,
		Example: `  countersign-verify conformance --evidence results.json
  countersign-verify conformance --check assessment.json`,
		Args: cobra.NoArgs,
	}
	evidence := cmd.Flags().String("evidence", "", "the `FILE` of results, or - for stdin")
	check := cmd.Flags().String("check", "", "the `FILE` of an assessment to validate, or - for stdin")
	cmd.MarkFlagsMutuallyExclusive("evidence", "check")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("check") {
			return checkAssessment(cmd, *check)
		}
		results := conformance.NoResults(strings.TrimPrefix(cmd.Root().Version, "commit "))
		if cmd.Flags().Changed("evidence") {
			data, err := readDocument(cmd, *evidence)
			if err != nil {
				return err
			}
			results, err = conformance.ParseResults(data)
			if err != nil {
				return err
			}
		}
		a, err := conformance.Assess(results, time.Now())
		if err != nil {
			return err
		}
		out := json.NewEncoder(cmd.OutOrStdout())
		out.SetIndent("", "  ")
		if err := out.Encode(a); err != nil || !a.Failed() {
			return err
		}
		return cli.Error
	}
	return cmd
}

func checkAssessment(cmd *cobra.Command, path string) error {
	data, err := readDocument(cmd, path)
	if err != nil {
		return err
	}
	problems := conformance.Validate(data)
	text := "valid as a v0.2 assessment; this does not show that its claims are true"
	if len(problems) > 0 {
		text = "not a valid v0.2 assessment:"
	}
	for _, p := range problems {
		text += "\n  " + display.Line(p.String())
	}
	result := map[string]any{"ok": len(problems) == 0, "problems": append([]conformance.Problem{}, problems...)}
	if err := cli.Print(cmd, result, text); err != nil {
		return err
	}
	if len(problems) == 0 {
		return nil
	}
	return cli.Error
}
