package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/doctor"
	"countersign/internal/host/policyadmin"
	"countersign/internal/text/display"
)

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use: "doctor", Short: "Check this installation, and say how to fix it", Args: cobra.NoArgs,
		Long: `Check this installation, and say how to fix it.

It checks accounts, permissions, secrets, the policy file, the credentials for
Stripe and Twilio, the Verify service's settings, the sandbox if a grant needs
it, and the running broker. It changes nothing, sends no code, and works before
the first start. Exits 1 if a check fails; a warning alone exits 0.`,
		Example: "  sudo countersign-broker doctor\n  sudo countersign-broker doctor --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			r := doctor.Examine(cmd.Context(), configPath(cmd), policyadmin.CheckSources)
			var lines []string
			for _, f := range r.Findings {
				status := string(f.Status)
				if f.Status == doctor.Fail {
					status = "FAIL"
				}
				lines = append(lines, fmt.Sprintf("%-4s  %-11s  %s", status, f.Check, display.Line(f.Message)))
				if f.Fix != "" {
					lines = append(lines, fmt.Sprintf("%19sfix: %s", "", display.Line(f.Fix)))
				}
			}
			if !r.OK {
				lines = append(lines, "", "Fix what failed and run this again: one fault can hide others.")
			}
			if err := cli.Print(cmd, r, strings.Join(lines, "\n")); err != nil {
				return err
			}
			if r.OK {
				return nil
			}
			return cli.Error
		},
	}
}
