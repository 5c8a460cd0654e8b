package policy

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"countersign/internal/text/origin"
	"countersign/internal/text/tomlfile"
	"countersign/pkg/action"
)

func (p parser) grant(t *tomlfile.Table) {
	t.Require("id", "subject", "purpose", "action")
	g := &Grant{
		ID:        checkName(t, "id", t.String("id")),
		Subject:   refer(t, "subject", "subject", t.String("subject"), p.Subjects),
		Purpose:   checkName(t, "purpose", t.String("purpose")),
		Action:    t.String("action"),
		Resources: patterns(t, "resource"),
		Except:    patterns(t, "except"),
		NotAfter:  moment(t, "not_after"),
		table:     t,
	}
	if p.ids[g.ID] && g.ID != "" {
		t.Errorf("id", "another grant has the id %q; give each its own", g.ID)
	}
	p.ids[g.ID] = true
	if g.Resources == nil {
		g.Resources = []Pattern{"**"}
	}
	spec := specOf(t)
	if spec.Named {
		t.Require("resource")
	}
	if s := p.Subjects[g.Subject]; spec.Workspace && s != nil && s.Workspace == "" {
		t.Errorf("action", "%s works in a workspace; give subject %s one", g.Action, s.Name)
	}
	if spec.URL {
		spellSlashes(g.Resources)
		spellSlashes(g.Except)
	}
	p.inRuns(t, g)
	g.Ceilings = ceilings(t, spec.Options, true)
	checkResources(t, g, spec)
	if spec.Money {
		t.Require("currency")
	} else if g.Currency != "" && spec.Name != "" && !spec.Priced {
		t.Errorf("currency", "%s moves no money, so its grant takes no currency or amounts", g.Action)
	}
	if spec.Tool {
		p.tool(t, g)
	}
	if slices.ContainsFunc(spec.Options, func(o action.Option) bool { return o.Name == "methods" }) {
		g.Methods = p.sharedMethods(t)
	} else {
		g.Methods = methods(t)
	}
	p.approval(t, g, spec)
	g.calls.counter = counterOf(g)
	p.Grants = append(p.Grants, g)

	b := g.bounds()
	b["approval"], b["approve_above"], b["unattended_per_day"] = g.ApproveAbove, g.ApproveAbove, g.UnattendedPerDay
	b["quorum"], b["quorum_above"], b["pending_for"] = -g.Quorum, g.QuorumAbove, int64(g.PendingFor)
	b["reusable_uses"], b["reusable_for"], b["not_after"] = g.ReusableUses, int64(g.ReusableFor), Unlimited
	if !g.NotAfter.IsZero() {
		b["not_after"] = g.NotAfter.UnixMilli()
	}
	p.section("grant", g.ID, t, b).position = len(p.Grants) - 1
}

// spellSlashes gives an encoded slash the letter case that it has in a normalised URL.
func spellSlashes(urls []Pattern) {
	for i, url := range urls {
		urls[i] = Pattern(strings.ReplaceAll(string(url), "%2f", origin.Slash))
	}
}

// checkResources applies the action's own check to each of a grant's resources.
func checkResources(t *tomlfile.Table, g *Grant, spec action.Spec) {
	if spec.CheckResource == nil {
		return
	}
	for _, pattern := range g.Resources {
		if problem := spec.CheckResource(string(pattern)); problem != "" {
			t.Errorf("resource", "%s", problem)
		}
	}
}

func specOf(t *tomlfile.Table) action.Spec {
	name := t.String("action")
	if spec, ok := action.Lookup(name); ok && !spec.Admin {
		return spec
	}
	var names []string
	for _, spec := range action.All() {
		names = append(names, spec.Name)
	}
	if i := slices.IndexFunc(names, func(full string) bool { return strings.HasSuffix(full, "."+name) }); i >= 0 {
		names = names[i : i+1] // "refund" is fewer edits from "fs.read" than from what was meant
	}
	if name != "" {
		t.Errorf("action", "there is no action %.70q; the nearest is %q", name, tomlfile.Nearest(name, names))
	}
	return action.Spec{}
}

// approval reads when a grant needs a person, and turns each way of saying so into
// the two thresholds: they are -1 if a person is always needed, and Unlimited if never.
func (p parser) approval(t *tomlfile.Table, g *Grant, spec action.Spec) {
	g.Approval = Approval(t.Choice("approval", string(Always), string(Never)))
	g.ApproveAbove = amount(t, "approve_above", g.Currency, Unlimited)
	g.UnattendedPerDay = amount(t, "unattended_per_day", g.Currency, Unlimited)
	scratch := false
	if s := p.Subjects[g.Subject]; s != nil && p.Workspaces[s.Workspace] != nil {
		scratch = spec.Scratch && p.Workspaces[s.Workspace].Disposable
	}
	switch {
	case spec.Attended && g.Approval == Never:
		t.Errorf("approval", "%s always needs a person; remove this line, and list approvers", g.Action)
	case g.Approval != "" && t.Has("approve_above"):
		t.Errorf("approve_above", "approve_above contradicts approval = %q; keep one", g.Approval)
	case g.Approval == Always && t.Has("unattended_per_day"):
		t.Errorf("unattended_per_day", `unattended_per_day contradicts approval = "always"; keep one`)
	case (spec.Attended || g.Approval == Always) && t.Has("unattended_calls_per_day"):
		t.Errorf("unattended_calls_per_day", "this grant always needs a person, so it has no unattended calls; remove this line")
	case t.Has("approve_above") || t.Has("unattended_per_day") || t.Has("unattended_calls_per_day"):
		g.Approval = Sometimes
	case g.Approval == Never || g.Approval == "" && (spec.Read || scratch):
		g.Approval = Never
	default:
		g.Approval, g.ApproveAbove, g.UnattendedPerDay = Always, -1, -1
	}
	g.QuorumAbove = amount(t, "quorum_above", g.Currency, -1)
	p.approvers(t, g)
	g.ReusableUses = t.Int("reusable_uses", 2, 0)
	switch {
	case g.ReusableUses > 0 && spec.Attended:
		t.Errorf("reusable_uses", "%s needs an approval each time; remove this line", g.Action)
	case g.ReusableUses > 0:
		g.ReusableFor = t.Duration("reusable_for", time.Hour)
	case t.Get("reusable_for") != nil:
		t.Errorf("reusable_for", "reusable_for needs reusable_uses, the most uses of one approval")
	}
}

func (p parser) approvers(t *tomlfile.Table, g *Grant) {
	g.PendingFor = t.Duration("pending_for", time.Hour)
	g.Quorum = t.Int("quorum", 1, 1)
	if g.QuorumAbove >= 0 && !t.Has("quorum") {
		g.Quorum = 2
	}
	if t.Get("ask_next_after") != "0s" {
		g.AskNextAfter = t.Duration("ask_next_after", min(5*time.Minute, g.PendingFor/4))
	}
	for _, name := range t.Strings("approvers") {
		refer(t, "approvers", "approver", name, p.Approvers)
		if a := p.Approvers[name]; a != nil && !slices.Contains(g.Approvers, name) {
			g.Approvers = append(g.Approvers, name)
		} else if name == "" {
			t.Errorf("approvers", "approvers holds an empty name")
		}
	}
	people := int64(p.People(g.Approvers, g.Methods))
	switch {
	case len(t.Strings("approvers")) == 0 && g == p.Admin:
		t.Errorf("approvers", "[admin] needs approvers, the people who must approve a wider policy")
	case len(t.Strings("approvers")) == 0 && g.Approval != Never:
		t.Errorf("approvers", `this grant can need a person, so list its approvers, or set approval = "never"`)
	case len(t.Strings("approvers")) == 0 && g.ApproveUntrusted:
		t.Errorf("approvers", `on_untrusted = "approve" needs approvers`)
	case len(g.Approvers) > 0 && people == 0:
		t.Errorf("methods", "none of these approvers has one of these methods; add one to an approver's methods")
	case g.Quorum > 1 && g.Quorum > people:
		t.Errorf("approvers", "a quorum of %d needs that many approvers with distinct phones, Slack users and terminals, and there are %d", g.Quorum, people)
	case g.Quorum == 1 && g.QuorumAbove >= 0:
		t.Errorf("quorum_above", "quorum_above has no effect with quorum = 1; raise the quorum")
	}
}

func (p parser) limit(t *tomlfile.Table) {
	l := &Limit{Scope: Scope{
		Subject:   refer(t, "subject", "subject", t.String("subject"), p.Subjects),
		Purpose:   checkName(t, "purpose", t.String("purpose")),
		Workspace: refer(t, "workspace", "workspace", t.String("workspace"), p.Workspaces),
		Plugin:    checkName(t, "plugin", t.String("plugin")),
		Action:    specOf(t).Name,
	}, Actions: patterns(t, "only_actions"), Resources: patterns(t, "only_resources")}
	onlyInRuns(t, p.Subjects[l.Subject], "per_run", "calls_per_run")
	var options []action.Option
	for _, spec := range action.All() {
		for _, o := range spec.Options {
			seen := slices.ContainsFunc(options, func(other action.Option) bool { return other.Name == o.Name && other.Streamed >= o.Streamed })
			if o.Kind.Ceiling() && (l.Action == "" || l.Action == spec.Name) && !seen {
				options = append(options, o)
			}
		}
	}
	l.Ceilings = ceilings(t, options, false)
	b := l.bounds()
	if l.Actions == nil && l.Resources == nil && !slices.ContainsFunc(t.Keys(), func(key string) bool { _, ok := b[key]; return ok }) {
		t.Errorf("", "this limit has no ceiling; give it one, such as per_day or max_amount")
	}
	p.Limits = append(p.Limits, l)
	selects := strings.Fields(l.Subject + " " + l.Purpose + " " + l.Workspace + " " + l.Plugin + " " + l.Action + " " + l.Currency)
	p.section("limit", "on "+cmp.Or(strings.Join(selects, " "), "everything"), t, b)
}

// ceilings reads the keys that grants and limits share. Only a grant has defaults.
func ceilings(t *tomlfile.Table, options []action.Option, defaults bool) Ceilings {
	var c Ceilings
	if text := t.String("currency"); text != "" {
		currency, err := action.ParseCurrency(text)
		if err != nil {
			t.Errorf("currency", "%v", err)
		}
		c.Currency = currency
	}
	c.MaxAmount = amount(t, "max_amount", c.Currency, Unlimited)
	c.PerDay = amount(t, "per_day", c.Currency, Unlimited)
	c.PerRun = amount(t, "per_run", c.Currency, Unlimited)
	c.calls = readCalls(t)
	if len(options) > 0 {
		c.Options = Options{map[string]int64{}, map[string][]Pattern{}, map[string][]string{}, map[string]bool{}}
	}
	for _, o := range options {
		if o.Required && (o.Unless == "" || !t.Has(o.Unless)) {
			t.Require(o.Name)
		}
		fallback := Unlimited
		if defaults {
			fallback = o.Default
		}
		switch o.Kind {
		case action.Count:
			c.Options.Ceilings[o.Name] = t.Int(o.Name, 0, fallback)
		case action.Bytes:
			c.Options.Ceilings[o.Name] = t.Bytes(o.Name, fallback)
		case action.Duration:
			c.Options.Ceilings[o.Name] = fallback
			if d := t.Duration(o.Name, 0); d > 0 {
				c.Options.Ceilings[o.Name] = max(d.Milliseconds(), 1)
			}
		case action.Patterns:
			c.Options.Patterns[o.Name] = optionPatterns(t, o)
		case action.Words:
			c.Options.Words[o.Name] = optionWords(t, o)
		case action.Flag:
			c.Options.Flags[o.Name] = t.Bool(o.Name)
		}
		if o.Streamed > 0 && defaults && !t.Has(o.Name) {
			c.Options.Ceilings[action.Streaming(o.Name)] = o.Streamed
		} else if o.Streamed > 0 {
			c.Options.Ceilings[action.Streaming(o.Name)] = c.Options.Ceilings[o.Name]
		}
	}
	return c
}

func optionPatterns(t *tomlfile.Table, o action.Option) []Pattern {
	all := patterns(t, o.Name)
	if o.Name == "methods" { // The key may list methods of approval too.
		all = slices.DeleteFunc(all, func(p Pattern) bool { return isMethod(string(p)) })
	}
	if len(all) == 0 {
		for _, text := range o.Defaults {
			all = append(all, Pattern(text))
		}
	}
	if o.Upper {
		for i, pattern := range all {
			all[i] = Pattern(strings.ToUpper(string(pattern)))
		}
	}
	return all
}

func optionWords(t *tomlfile.Table, o action.Option) []string {
	words := t.Strings(o.Name)
	for _, word := range words {
		if o.Valid != nil && !o.Valid(word) {
			t.Errorf(o.Name, "%s takes %s", o.Name, o.Help)
			break
		}
		if o.Check != nil && o.Check(word) != "" {
			t.Errorf(o.Name, "%s", o.Check(word))
		}
	}
	return words
}

func patterns(t *tomlfile.Table, key string) (all []Pattern) {
	for _, text := range t.Strings(key) {
		all = append(all, Pattern(text))
	}
	if t.Has(key) && len(all) == 0 {
		t.Errorf(key, "%s is empty; give it a pattern", key)
	}
	return all
}

// digits returns a value as text, exactly: a TOML number goes through its shortest decimal form.
func digits(value any) (text string, ok bool) {
	switch value := value.(type) {
	case int64:
		return strconv.FormatInt(value, 10), true
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), true
	}
	text, ok = value.(string)
	return text, ok
}

func amount(t *tomlfile.Table, key, currency string, fallback int64) int64 {
	if t.Get(key) == nil {
		return fallback
	}
	text, ok := digits(t.Get(key))
	if !ok {
		t.Errorf(key, `%s must be an amount, such as "25.00"`, key)
		return fallback
	}
	if currency == "" {
		if !t.Has("currency") {
			t.Errorf("currency", `%s needs a currency beside it, such as currency = "USD"`, key)
		}
		return fallback
	}
	m, err := action.ParseMoney(text, currency)
	if err != nil {
		t.Errorf(key, "%s: %v", key, err)
	}
	return m.Minor
}

// moment reads a time. A bare date lasts to its end, and without an offset a time is in UTC.
func moment(t *tomlfile.Table, key string) time.Time {
	value := t.Get(key)
	at, ok := value.(time.Time)
	zone := at.Location().String()
	if text, quoted := value.(string); quoted {
		var err error
		at, err = time.Parse(time.RFC3339, text)
		if err != nil {
			at, err = time.Parse(time.DateOnly, text)
			zone = "date-local"
		}
		ok = err == nil
	}
	switch {
	case value == nil:
		return time.Time{}
	case !ok || at.Year() < 1970:
		t.Errorf(key, "%s must be a date such as 2030-01-31, or a time such as 2030-01-31T17:00:00Z", key)
	case zone == "date-local":
		return time.Date(at.Year(), at.Month(), at.Day(), 23, 59, 59, 999e6, time.UTC)
	case zone == "datetime-local":
		return time.Date(at.Year(), at.Month(), at.Day(), at.Hour(), at.Minute(), at.Second(), 0, time.UTC)
	}
	return at
}
