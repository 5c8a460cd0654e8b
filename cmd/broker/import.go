package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/effects/plugin"
	"countersign/internal/host/mcpimport"
	"countersign/internal/host/secretadmin"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/text/display"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

type importOptions struct{ subject, purpose, registry, by string }

func pluginImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "import FILE", Short: "Pin the MCP servers that an agent host's file lists, and draft their grants", Args: cobra.ExactArgs(1),
		Long: `Pin the MCP servers that an agent host's file lists, and draft their grants.

It fetches each npx package in the sandbox, moves what looks like a secret to the
vault, and starts each server once to list its tools. The draft goes to stdout,
and holds every call for a person. On stderr it says what became of each entry,
and gives the one entry that replaces them. It exits 1 if any was left out.`,
		Example: "  countersign-broker plugin import mcp.json --subject support --by admin >> policy.toml",
	}
	var o importOptions
	flags := cmd.Flags()
	flags.StringVar(&o.subject, "subject", "", "whose grants they are, if the policy has several subjects")
	flags.StringVar(&o.purpose, "purpose", "", "what they are for, if the subject has no standing purpose")
	flags.StringVar(&o.registry, "registry", "https://registry.npmjs.org", "the `URL` from which packages come")
	flags.StringVar(&o.by, "by", "admin", "your `NAME`, for the log")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		text, err := config.ReadFile(args[0]) // While this is still the account that can.
		if err != nil {
			return err
		}
		servers, err := mcpimport.Parse(args[0], text)
		if err != nil {
			return err
		}
		return withLedger(func(cmd *cobra.Command, _ []string, c *config.Config, l *ledger.Ledger) error {
			importer, err := o.importer(c, l)
			if err != nil {
				return err
			}
			return runImport(cmd, importer, servers)
		})(cmd, args)
	}
	return cmd
}

func (o importOptions) importer(c *config.Config, l *ledger.Ledger) (*mcpimport.Importer, error) {
	p, err := monitor.ActivePolicy(l)
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(p.Subjects))
	if len(names) == 1 {
		o.subject = cmp.Or(o.subject, names[0])
	}
	s := p.Subjects[o.subject]
	registry, badRegistry := plugin.ParseURL(o.registry)
	switch {
	case s == nil:
		return nil, cli.Usagef("give --subject, one of: %s", strings.Join(names, ", "))
	case !policy.ValidName(cmp.Or(o.purpose, s.Purpose)) || !policy.ValidName(o.by):
		return nil, cli.Usagef("--purpose, unless the subject has a standing one, and --by each need a name of up to 64 letters, digits and _ - . @")
	case len(p.Approvers) == 0:
		return nil, cli.Usagef("the draft holds each call for a person, and the policy has no approver; add one first")
	case badRegistry != nil:
		return nil, cli.Usagef("--registry must be an https URL")
	}
	return &mcpimport.Importer{
		Config: c, Ledger: l, Secrets: secretadmin.With(c, l, caller), Policy: p, Subject: s, Purpose: cmp.Or(o.purpose, s.Purpose),
		Registry: registry, Record: caller.Stamp(audit.Record{By: o.by}),
	}, nil
}

func runImport(cmd *cobra.Command, i *mcpimport.Importer, servers mcpimport.Servers) error {
	var outcomes []mcpimport.Outcome
	var drafts []string
	err := i.Run(cmd.Context(), servers, func(o mcpimport.Outcome) {
		outcomes = append(outcomes, o)
		if o.Problem != "" {
			cmd.PrintErrln(display.Line(fmt.Sprintf("%.70s: left out: %s", o.Entry, o.Problem)))
			return
		}
		drafts = append(drafts, "\n"+o.Draft)
		pinned := fmt.Sprintf("%s: pinned, with %s and %s", o.Plugin, display.Count(o.Tools, "tool"), display.Count(len(o.Secrets), "secret"))
		cmd.PrintErrln(display.Line(strings.Join(append([]string{pinned}, o.Notes...), "; ")))
	})
	if err != nil {
		return err
	}

	env := map[string]string{"COUNTERSIGN_DIR": i.Config.PublicDir}
	if g := i.Config.Gateway; g != nil && i.Subject.Remote != nil {
		env = map[string]string{"COUNTERSIGN_URL": g.Origin, "COUNTERSIGN_TOKEN_FILE": "PATH"}
	}
	entry := map[string]any{"mcpServers": map[string]any{"countersign": map[string]any{"command": "countersign-mcp", "env": env}}}
	if drafts != nil {
		line, _ := json.Marshal(entry) // It is only strings.
		cmd.PrintErrf("\nAdd the draft to %s, read it, and run 'countersign-broker policy apply'.\nThen put this in place of what was pinned, which also takes the secrets out of that file:\n%s\n", i.Config.Policy, line)
	}
	if err := cli.Print(cmd, map[string]any{"servers": outcomes, "replacement": entry}, strings.Join(drafts, "\n")); err != nil || len(drafts) == len(servers) {
		return err
	}
	return cli.Error
}
