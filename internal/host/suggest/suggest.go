// Package suggest drafts grants for an administrator to edit. It changes nothing.
package suggest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"countersign/internal/host/effects/plugin"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/internal/text/origin"
	"countersign/internal/text/tomlfile"
	"countersign/pkg/policy"
)

// ForPlugin drafts a grant for each tool and secret of an installed plugin, each of which needs approval.
// An empty subject or purpose defaults to that of the grant that may install the plugin.
func ForPlugin(l *ledger.Ledger, name, subject, purpose string) (string, error) {
	var pin *plugin.Pin
	var active *ledger.Version
	err := l.Read(func(tx *ledger.ReadTx) error {
		pin = plugin.Pins.Get(tx, name)
		active = tx.Active()
		return nil
	})
	if err != nil {
		return "", err
	}
	if pin == nil {
		return "", plugin.NotInstalled(name)
	}
	p, err := monitor.ParseActive(active)
	if err != nil {
		return "", err
	}

	installer := installingGrant(p, pin.Name)
	s := p.Subjects[cmp.Or(subject, installer.Subject)]
	if s != nil {
		purpose = cmp.Or(purpose, s.Purpose, installer.Purpose)
	}
	if s == nil || !policy.ValidName(purpose) {
		return "", wire.Errorf(reasons.Invalid, "give --subject, one of the active policy's, and --purpose")
	}
	approvers := installer.Approvers
	if approvers == nil {
		approvers = slices.Sorted(maps.Keys(p.Approvers))
	}
	return secretTables(p, pin) + draft(pin, s, purpose, approvers, installer.ID == ""), nil
}

// secretTables drafts the secrets of an imported plugin, unless the policy has them.
func secretTables(p *policy.Policy, pin *plugin.Pin) (text string) {
	for _, b := range pin.Secrets {
		if p.Secrets[b.Name] != nil {
			continue
		}
		text += fmt.Sprintf("[secret.%q]\nplugins = [%q]\n", b.Name, pin.Name)
		if u, err := plugin.ParseURL(pin.URL); err == nil {
			text += fmt.Sprintf("origins = [%q]\nheader = %q\n\n", u.Origin(), b.Header)
		} else {
			text += fmt.Sprintf("env = %q\n\n", b.Env)
		}
	}
	return text
}

// installingGrant returns the first grant of a plugin.* action on a plugin, or an empty grant.
func installingGrant(p *policy.Policy, name string) *policy.Grant {
	for _, g := range p.Grants {
		if strings.HasPrefix(g.Action, "plugin.") && policy.MatchAny(g.Resources, name) {
			return g
		}
	}
	return &policy.Grant{}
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

func draft(pin *plugin.Pin, s *policy.Subject, purpose string, approvers []string, withEnable bool) string {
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
			like := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return !hint.names.MatchString(arg) })
			if len(like) > 0 {
				fmt.Fprintf(&b, hint.line, quoteAll(like))
			}
		}
	}
	for _, secret := range pin.Secrets {
		b.WriteString("\n# Each call of this plugin also uses this secret.\n")
		grant("secret.use", secret.Name)
	}
	for _, origin := range originsIn(pin) {
		b.WriteString("\n# Its settings name this origin. Each of its requests there is held too, until you change that.\n")
		grant("net.connect", origin+"/**")
		b.WriteString("methods = [\"GET\", \"HEAD\", \"POST\"]\n")
	}
	if withEnable {
		b.WriteString("\n# If the plugin changes it is disabled, and this lets the agent ask for it again. It names what the plugin can reach.\n")
		grant("plugin.enable", pin.Name)
		b.WriteString(reach(pin))
	}
	return strings.TrimSpace(b.String())
}

// reach returns the keys with which a grant would pin a plugin as it is.
func reach(pin *plugin.Pin) string {
	var keys strings.Builder
	list := func(key string, values ...string) {
		if cmp.Or(values...) != "" {
			fmt.Fprintf(&keys, "%s = [%s]\n", key, quoteAll(values))
		}
	}
	list("dirs", pin.Dir)
	list("urls", pin.URL)
	list("addresses", pin.Addresses...)
	list("connect", pin.Connect...)
	if pin.Network {
		keys.WriteString("network = true\n")
	}
	return keys.String()
}

// originsIn returns the origins of the URLs in the settings of a plugin that has the proxy.
func originsIn(pin *plugin.Pin) (origins []string) {
	for _, word := range slices.Concat(pin.Argv, pin.Env) {
		at := strings.Index(word, "=http") + 1
		if u, err := origin.Parse(word[at:]); err == nil && pin.Network && !slices.Contains(origins, u.Origin()) {
			origins = append(origins, u.Origin())
		}
	}
	return origins
}

func quoteAll(names []string) string {
	var quoted []string
	for _, name := range names {
		quoted = append(quoted, tomlfile.Format(name))
	}
	return strings.Join(quoted, ", ")
}
