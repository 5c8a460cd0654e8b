package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/effects/plugin"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/text/display"
	"countersign/pkg/policy"
)

func suggestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "suggest PLUGIN", Short: "Draft cautious grants for a plugin's tools", Args: cobra.ExactArgs(1),
		Long: `Draft cautious grants for a plugin's tools, and change nothing.

Every call needs a person, and no result is trusted, until you edit the draft.
What the plugin says of itself appears only in comments.`,
		Example: "  countersign-broker policy suggest files --subject support",
	}
	subject := cmd.Flags().String("subject", "", "whose grants they are; by default, whoever may install the plugin")
	purpose := cmd.Flags().String("purpose", "", "what they are for")
	cmd.RunE = withLedger(func(cmd *cobra.Command, args []string, _ *config.Config, l *ledger.Ledger) error {
		var pin *plugin.Pin
		var active *ledger.Version
		if err := l.Read(func(tx *ledger.ReadTx) error { pin, active = plugin.Pins.Get(tx, args[0]), tx.Active(); return nil }); err != nil {
			return err
		}
		if pin == nil {
			return noPlugin(args[0])
		}
		p, err := monitor.ParseActive(active)
		if err != nil {
			return err
		}
		var installer policy.Grant
		if i := slices.IndexFunc(p.Grants, func(g *policy.Grant) bool {
			return strings.HasPrefix(g.Action, "plugin.") && policy.MatchAny(g.Resources, pin.Name)
		}); i >= 0 {
			installer = *p.Grants[i]
		}
		s := p.Subjects[cmp.Or(*subject, installer.Subject)]
		if s == nil || !policy.ValidName(cmp.Or(*purpose, s.Purpose, installer.Purpose)) {
			return cli.Usagef("give --subject, one of the active policy's, and --purpose")
		}
		if installer.Approvers == nil {
			installer.Approvers = slices.Sorted(maps.Keys(p.Approvers))
		}
		text := draft(pin, s, cmp.Or(*purpose, s.Purpose, installer.Purpose), installer.Approvers)
		return cli.Print(cmd, map[string]string{"policy": text}, text)
	})
	return cmd
}

// hints guess at an argument's role from its name. They only ever fill comments.
var hints = []struct {
	names *regexp.Regexp
	line  string
}{
	{regexp.MustCompile(`(?i)amount|price|cost`), "# amount = %s, with currency, max_amount and per_day\n"},
	{regexp.MustCompile(`(?i)^(to|b?cc)$|recipient|url|email|phone|channel`), "# destinations = [%s]\n"},
	{regexp.MustCompile(`(?i)body|text|content|subject|message|description`), "# free_text = [%s]\n"},
}

func draft(pin *plugin.Pin, s *policy.Subject, purpose string, approvers []string) string {
	var b strings.Builder
	count := 0
	grant := func(action, resource string) {
		count++
		fmt.Fprintf(&b, "[[grant]]\nid = \"%.28s-%.28s-%d\"\nsubject = %q\npurpose = %q\naction = %q\nresource = %q\napproval = \"always\"\napprovers = [%s]\n",
			s.Name, pin.Name, count, s.Name, purpose, action, resource, quoteAll(approvers))
	}
	fmt.Fprintf(&b, "# Draft grants for plugin %s. Delete those that the work does not need.\n", pin.Name)
	for _, name := range slices.Sorted(maps.Keys(pin.Tools)) {
		var tool struct {
			Description string
			Annotations json.RawMessage
			InputSchema struct{ Properties map[string]any }
		}
		_ = json.Unmarshal(pin.Tools[name], &tool) // A part of another shape is left out.
		args := slices.Sorted(maps.Keys(tool.InputSchema.Properties))
		fmt.Fprintf(&b, "\n# The plugin says, unchecked: %s\n", display.Line(display.Cut(tool.Description, 400)+" "+display.Cut(string(tool.Annotations), 200)))
		fmt.Fprintf(&b, "# Arguments: %s\n", quoteAll(args))
		grant("tool.call", pin.Name+"/"+name)
		if s.Purpose == "" {
			b.WriteString("on_untrusted = \"approve\"\n")
		}
		for _, hint := range hints {
			if like := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return !hint.names.MatchString(arg) }); len(like) > 0 {
				fmt.Fprintf(&b, hint.line, quoteAll(like))
			}
		}
	}
	for _, secret := range pin.Secrets {
		b.WriteString("\n# Each call of this plugin also uses this secret.\n")
		grant("secret.use", secret.Name)
	}
	return strings.TrimSpace(b.String())
}

func quoteAll(names []string) string {
	var quoted []string
	for _, name := range names {
		quoted = append(quoted, fmt.Sprintf("%+q", name))
	}
	return strings.Join(quoted, ", ")
}
