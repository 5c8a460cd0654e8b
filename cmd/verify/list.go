package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/text/display"
	"countersign/pkg/audit"
)

var recordTypes = []audit.Type{
	audit.Deny, audit.Hold, audit.Code, audit.Notice, audit.Passkey, audit.Away, audit.Approve, audit.Revoke, audit.Claim, audit.Resend, audit.Outcome, audit.ReadBack, audit.Refuse,
	audit.RunStart, audit.RunEnd, audit.Kill, audit.Resume, audit.Policy, audit.Key, audit.Restore, audit.Erase, audit.Plugin, audit.Secret,
	audit.Finding, audit.Reconcile,
}

// filterFields are the flags that select records by one field.
var filterFields = []struct {
	name    string
	of      func(*audit.Record) string
	choices string // empty if any value may occur
}{
	{"request", func(r *audit.Record) string { return r.Request }, ""},
	{"subject", func(r *audit.Record) string { return r.Subject }, ""},
	{"action", func(r *audit.Record) string { return r.Action }, ""},
	{"type", func(r *audit.Record) string { return string(r.Type) }, strings.Trim(fmt.Sprint(recordTypes), "[]")},
	{"status", func(r *audit.Record) string { return r.Status }, "pending approved running done denied failed unknown"},
	{"reason", func(r *audit.Record) string { return r.Reason }, ""},
}

// withList adds --list and its filters to the log command.
func withList(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	list := flags.Bool("list", false, "print the records as they are read, and the verdict on standard error")
	flags.String("format", "", "with --list: table (the default), json or csv")
	flags.String("from", "", "with --list: only records at or after this `time`: a UTC date, or RFC 3339")
	flags.String("until", "", "with --list: only records before this `time`")
	own := []string{"format", "from", "until"}
	for _, f := range filterFields {
		flags.StringSlice(f.name, nil, "with --list: only records whose "+f.name+" is one of these `values`")
		own = append(own, f.name)
	}
	cmd.Example += "\n  countersign-verify log log.jsonl --key broker.pub --list --status denied --format csv"
	check := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *list {
			return listRecords(cmd, args[0])
		}
		if i := slices.IndexFunc(own, flags.Changed); i >= 0 {
			return cli.Usagef("--%s needs --list", own[i])
		}
		return check(cmd, args)
	}
	return cmd
}

func listRecords(cmd *cobra.Command, path string) error {
	tests, err := listFilters(cmd)
	if err != nil {
		return err
	}
	format := strings.ToLower(cmd.Flag("format").Value.String())
	if cli.JSON(cmd) {
		format = cmp.Or(format, "json")
		if format != "json" {
			return cli.Usagef("give either --json or --format %s", format)
		}
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	row := rowWriter(out, cmp.Or(format, "table"))
	if row == nil {
		return cli.Usagef("--format is table, json or csv")
	}
	cmd.PrintErrln("The rows are unverified until the verdict that follows them: the signature comes last.")
	listed, doubtful := 0, 0
	v, err := verifyAside(cmd, path, io.Discard, func(r audit.Record) {
		if !slices.ContainsFunc(tests, func(passes recordTest) bool { return !passes(&r) }) {
			listed++
			if overstated(&r) {
				doubtful++
			}
			row(&r)
			_ = out.Flush() // Every row must precede the verdict. The last Flush reports any error.
		}
	})
	if err != nil {
		if listed > 0 {
			cmd.PrintErrf("Trust none of the %d rows.\n", listed)
		}
		return err
	}
	if err := out.Flush(); err != nil {
		return err
	}
	if doubtful > 0 {
		cmd.PrintErrf("The log says confirmed in %s of an action that nothing reads back: take that as unconfirmed.\n", display.Count(doubtful, "row"))
	}
	cmd.SetOut(cmd.ErrOrStderr())
	return cli.Print(cmd, v, fmt.Sprintf("%s\nlisted: %d", v, listed))
}

// verifyAside is verifyFile for records of every type, and leaves standard output to its caller.
func verifyAside(cmd *cobra.Command, path string, tee io.Writer, visit func(audit.Record)) (verified, error) {
	defer cmd.SetOut(cmd.OutOrStdout())
	cmd.SetOut(cmd.ErrOrStderr())
	return verifyFile(cmd, path, tee, visit)
}

type recordTest func(*audit.Record) bool

func listFilters(cmd *cobra.Command) (tests []recordTest, err error) {
	for _, f := range filterFields {
		if !cmd.Flags().Changed(f.name) {
			continue
		}
		values, _ := cmd.Flags().GetStringSlice(f.name) // The flag exists.
		if len(values) == 0 {
			return nil, cli.Usagef("--%s needs a value", f.name)
		}
		for i, value := range values {
			values[i] = strings.TrimSpace(value)
			if f.choices != "" && !slices.Contains(strings.Fields(f.choices), strings.ToLower(values[i])) {
				return nil, cli.Usagef("--%s %q is none of: %s", f.name, value, f.choices)
			}
		}
		tests = append(tests, func(r *audit.Record) bool {
			return slices.ContainsFunc(values, func(value string) bool { return strings.EqualFold(value, f.of(r)) })
		})
	}
	for _, name := range []string{"from", "until"} {
		if flag := cmd.Flag(name); flag.Changed {
			at, err := time.Parse(time.DateOnly, flag.Value.String())
			if err != nil {
				at, err = time.Parse(time.RFC3339, flag.Value.String())
			}
			if err != nil {
				return nil, cli.Usagef("--%s takes a UTC date such as 2030-01-31, or a time with its zone such as 2030-01-31T09:00:00Z", name)
			}
			tests = append(tests, func(r *audit.Record) bool { return r.Time.Before(at) == (name == "until") })
		}
	}
	return tests, nil
}
