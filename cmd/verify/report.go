package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/text/tomlfile"
	page "countersign/internal/verify/report"
	"countersign/pkg/action"
	"countersign/pkg/audit"
)

func reportCommand() *cobra.Command {
	cmd := withSince(withKey(&cobra.Command{
		Use:   "report FILE --key broker.pub [--policy FILE] [--output page.html]",
		Short: "Write a page that shows what a log holds",
		Long: `Verify a log as the log command does, and write one self-contained HTML page: what
did not verify, spend against budget, outcomes, time to approval, denials and
switch events.

It exits 1, and still writes the page, for a log that does not verify, a
mismatch, or a policy file that the log does not record.`,
		Example: "  countersign-verify report log.jsonl --key broker.pub --policy policy.toml --output page.html",
	}))
	policyFile := cmd.Flags().String("policy", "", "the policy `file` to take budgets from, since the log holds none")
	output := cmd.Flags().String("output", "", "the `file` to write (default: standard output)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *output == "" && cli.JSON(cmd) {
			return cli.Usagef("--json needs --output, since the page would go to standard output too")
		}
		for _, input := range []string{args[0], *policyFile, cmd.Flag("key").Value.String()} {
			if sameFile(input, *output) {
				return cli.Usagef("--output would overwrite %s; name another file", input)
			}
		}
		pol, err := readPolicy(*policyFile)
		if err != nil {
			return fmt.Errorf("--policy: %w", err)
		}
		var html bytes.Buffer
		failures, err := renderReport(cmd, args[0], pol, &html)
		if err != nil {
			return err
		}
		if *output == "" {
			_, err = html.WriteTo(cmd.OutOrStdout())
		} else {
			if err := os.WriteFile(*output, html.Bytes(), 0o600); err != nil {
				return err
			}
			err = cli.Print(cmd, map[string]any{"ok": len(failures) == 0, "output": *output, "failures": failures}, "wrote "+*output)
		}
		if err == nil && len(failures) > 0 {
			return cli.Error
		}
		return err
	}
	return cmd
}

// renderReport writes the page. It says on stderr which checks failed, and returns their names.
func renderReport(cmd *cobra.Command, path string, pol *page.Policy, w io.Writer) (failures []string, err error) {
	tee := io.Discard
	if pol != nil {
		tee = pol
	}
	var log page.Log
	t := newTally()
	v, err := verifyAside(cmd, path, tee, func(r audit.Record) {
		log.Add(r)
		if slices.Contains(effectTypes, r.Type) {
			t.add(r)
		}
	})
	if err != nil && v.fault == nil {
		return nil, err
	}
	e := t.report(v)
	verdict := page.Verdict{
		Origin: v.Origin, Root: v.Root, Mismatches: pageItems(e.Mismatches), Unknown: pageItems(e.Unknown), Outside: pageItems(e.Outside),
		Confirmed: e.Confirmed, Unconfirmed: e.Unconfirmed, Reversed: e.Reversed, Sales: e.Sales, Unclosed: e.Unclosed, Reconciled: e.Reconciled,
	}
	failures = []string{}
	if v.fault != nil {
		verdict.Fault, failures = v.fault.Error(), append(failures, "log")
	}
	if !e.OK {
		cmd.PrintErrf("%s: mismatches: %d; the page lists them\n", cmd.Root().Name(), len(e.Mismatches))
		failures = append(failures, "effects")
	}
	if pol != nil && log.Version(pol) == 0 {
		cmd.PrintErrf("%s: the log records no policy with the bytes of --policy, so the page shows no budgets; give the exact file that was applied\n", cmd.Root().Name())
		failures = append(failures, "policy")
	}
	return failures, log.Render(w, verdict, pol)
}

func pageItems(items []item) (rows []page.Item) {
	for _, it := range items {
		rows = append(rows, page.Item{
			Seq: it.Seq, Reason: it.Reason, Request: it.Request, Ref: it.Ref, Action: it.Action,
			Amount: action.Money{Minor: it.Amount, Currency: it.Currency},
		})
	}
	return rows
}

// readPolicy returns nil for no path.
func readPolicy(path string) (*page.Policy, error) {
	if path == "" {
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	source, err := io.ReadAll(io.LimitReader(f, tomlfile.MaxSize+1))
	if err != nil {
		return nil, err
	}
	return page.ParsePolicy(path, string(source))
}

func sameFile(a, b string) bool {
	one, _ := os.Stat(a)
	other, _ := os.Stat(b)
	return os.SameFile(one, other) // False if either is missing.
}
