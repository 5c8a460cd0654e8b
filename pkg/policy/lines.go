package policy

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"countersign/internal/text/tomlfile"
	"countersign/pkg/action"
)

// A table of [[tools]] has a line for each tool. Each line becomes the table of one [[grant]], and is then
// read as any other is. So a line can say nothing that a grant cannot, and nothing after the parser knows of lines.

// The words with which a line describes an argument. Any other names a source tool.
const (
	roleText  = "text"
	roleAny   = "any"
	roleMoney = "money"
)

var (
	// sharedKeys pass from a table to each of its grants.
	sharedKeys = []string{"subject", "purpose", "approvers", "methods", "pending_for", "not_after"}
	// resultKeys and grantKeys pass from a line to its grant. Every other key of a line is an argument.
	resultKeys = []string{"trusted", "sensitive", "total", "named_by"}
	grantKeys  = []string{
		"kind", "task_words", "private", "destinations", "args", "optional", "facts", "timeout", "max_result",
		"currency", "max_amount", "per_day", "per_run", "calls_per_day", "calls_per_run",
		"approval", "approvers", "approve_above", "unattended_per_day", "unattended_calls_per_day", "quorum", "quorum_above",
	}
	// thresholds say when a person is needed.
	thresholds = []string{"approval", "approve_above", "unattended_per_day", "unattended_calls_per_day"}
)

// line is one tool, or one pattern of tools, of a table.
type line struct {
	*tomlfile.Table
	mode         Mode
	plugin, tool string
	grant        map[string]any
}

func (l line) resource() string { return l.plugin + "/" + l.tool }

func (p parser) tools(t *tomlfile.Table) {
	t.Require("subject", "purpose", "plugin")
	plugin := checkName(t, "plugin", t.String("plugin"))
	subject := p.Subjects[refer(t, "subject", "subject", t.String("subject"), p.Subjects)]
	purpose := checkName(t, "purpose", t.String("purpose"))
	for _, name := range t.Strings("approvers") {
		refer(t, "approvers", "approver", name, p.Approvers)
	}
	shared := map[string]any{"action": action.CallTool}
	pass(t, shared, sharedKeys)
	lines := linesOf(t, plugin)
	if subject == nil || !ValidName(purpose) || !ValidName(plugin) {
		return
	}
	owner := subject.Name + "." + purpose + "." + plugin
	if p.ids[owner+"/"] {
		t.Errorf("plugin", "another [[tools]] has this subject, purpose and plugin; put their lines in one")
		return
	}
	p.ids[owner+"/"] = true

	for i, l := range lines {
		maps.Copy(l.grant, shared)
		l.grant["id"], l.grant["resource"] = idOfLine(owner+"."+l.tool), l.resource()
		// guard "lines: a pattern takes no call that a tool's own line refuses"
		if strings.Contains(l.tool, "*") && i > 0 {
			l.except(lines[:i])
		}
		l.compile(subject.Purpose == "")
		from := sources(l.Derive(map[string]any{"from": l.grant["from"]}))
		if subject.Purpose != "" {
			l.dropTracing()
		}
		p.grant(l.Derive(l.grant))
		g := p.Grants[len(p.Grants)-1]
		g.line, g.lineSources = true, from
	}
}

// linesOf returns a table's lines in the order in which they are tried: whole names, then patterns that act, then the longest that read.
func linesOf(t *tomlfile.Table, plugin string) (lines []line) {
	modes := map[string]Mode{}
	for _, mode := range []Mode{Acts, Reads} {
		group := t.Table(string(mode))
		if group == nil {
			continue
		}
		for _, tool := range group.Keys() {
			_, isTable := group.Values()[tool].(map[string]any)
			group.Get(tool)
			switch {
			case !isTable:
				group.Errorf(tool, "a tool's line is a table, even an empty one: %s.%.70s = {}", mode, tool)
			case tool == "" || strings.ContainsAny(tool, "/, "):
				group.Errorf(tool, `%.70q is not one tool's name, or a pattern such as "get_*"; the plugin's name goes in plugin`, tool)
			case modes[tool] != "":
				group.Errorf(tool, "%.70s is under both read and act; keep one", tool)
			default:
				lines = append(lines, line{group.Table(tool), mode, plugin, tool, map[string]any{}})
			}
			modes[tool] = mode
		}
	}
	if len(modes) == 0 {
		t.Errorf("read", "this table has no tool; add a line such as read.search = {} or act.post = {}")
	}
	rank := func(l line) int {
		if !strings.Contains(l.tool, "*") {
			return 0
		}
		return 1<<30 - len(l.tool)
	}
	slices.SortStableFunc(lines, func(a, b line) int {
		return cmp.Or(cmp.Compare(min(rank(a), 1), min(rank(b), 1)), cmp.Compare(a.mode, b.mode), cmp.Compare(rank(a), rank(b)))
	})
	patterns := slices.IndexFunc(lines, func(l line) bool { return rank(l) > 0 })
	if patterns >= 0 && len(lines)-patterns > maxPatternLines {
		t.Errorf("", "this table has more than %d patterns; name more of its tools in full", maxPatternLines)
		return lines[:patterns]
	}
	return lines
}

// maxPatternLines keeps the work linear, since each pattern is compared with every line before it.
const maxPatternLines = 32

// except keeps a pattern from the tools of earlier lines.
func (l line) except(earlier []line) {
	var tools []any
	for _, other := range earlier {
		if strings.Contains(other.tool, "*") || Pattern(l.tool).Match(other.tool) {
			tools = append(tools, other.resource())
		}
	}
	if tools != nil {
		l.grant["except"] = tools
	}
}

// idOfLine returns a grant's id, which does not change when other lines do.
func idOfLine(name string) string {
	if ValidName(name) {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	kept := strings.Map(func(r rune) rune {
		if ValidName(string(r)) {
			return r
		}
		return -1
	}, name)
	return fmt.Sprintf("%s-%x", kept[max(len(kept)-55, 0):], sum[:4])
}

func pass(from *tomlfile.Table, to map[string]any, keys []string) {
	for _, key := range keys {
		if value := from.Get(key); value != nil {
			to[key] = value
		}
	}
}

func (l line) compile(inRuns bool) {
	pass(l.Table, l.grant, slices.Concat(resultKeys, grantKeys))
	for _, key := range l.Keys() {
		value := l.Get(key)
		switch {
		case key == "from" && isTable(value):
			l.argument("", value)
		case slices.Contains(grantKeys, key) && (value == roleAny || value == roleText):
			l.Errorf(key, "%s is a key of the line itself; describe an argument of that name with from.%[1]s", key)
			delete(l.grant, key)
		case !slices.Contains(resultKeys, key) && !slices.Contains(grantKeys, key):
			l.argument(key, value)
		}
	}
	l.fixCurrency()

	says := slices.ContainsFunc(thresholds, l.Has)
	if !says {
		l.grant["approval"] = string(Never)
	}
	l.grant["mode"] = string(l.mode)
	switch {
	case l.mode == Reads:
		l.grant["read_only"] = true
	case inRuns && l.grant["approvers"] != nil:
		l.grant["on_untrusted"] = "approve"
	case !inRuns && (l.grant["approvers"] == nil || says && l.grant["approval"] != string(Always)):
		l.Errorf("", "subject %s has a standing purpose, so nothing traces and each call of a tool that acts needs a person; "+
			"list approvers and no threshold, or give the subject runs in place of its purpose", l.grant["subject"])
		l.grant["approval"] = string(Never)
	case !inRuns:
		// guard "lines: outside a run, a tool that acts needs a person"
		l.grant["approval"] = string(Always)
	}
}

// dropTracing removes what means nothing outside a run. That a tool pays still means that it is never observed.
func (l line) dropTracing() {
	for _, key := range []string{"mode", "from", "task_words", "private", "settings", "bounded", "free_text"} {
		delete(l.grant, key)
	}
	// guard "observe: a line that pays is not relaxed"
	if l.grant["kind"] != string(KindPay) {
		delete(l.grant, "kind")
	}
}

func isTable(value any) bool {
	_, ok := value.(map[string]any)
	return ok
}

// argument compiles what a line says of the argument at a path, or of those below it.
func (l line) argument(path string, value any) {
	if below, ok := value.(map[string]any); ok {
		for _, key := range slices.Sorted(maps.Keys(below)) {
			l.argument(strings.TrimPrefix(path+"."+key, "."), below[key])
		}
		return
	}
	var roles []string
	var tools []any
	words := list(value)
	for _, item := range words {
		switch word, _ := item.(string); {
		case word == "":
			words = nil
		case slices.Contains([]string{roleText, roleAny, roleMoney}, strings.ToLower(word)):
			roles = append(roles, strings.ToLower(word))
		case strings.Contains(word, "/"):
			tools = append(tools, word)
		default:
			tools = append(tools, l.plugin+"/"+word)
		}
	}
	text, free, money := slices.Contains(roles, roleText), slices.Contains(roles, roleAny), slices.Contains(roles, roleMoney)
	switch {
	case len(words) == 0:
		l.Errorf(path, `%.70s is taken for an argument, so it needs a source tool, "text", "any" or "money"; the nearest key of a line is %q`,
			path, tomlfile.Nearest(path, slices.Concat(resultKeys, grantKeys)))
	case strings.Contains(path, "*"):
		l.Errorf(path, "%.70q is a pattern; a line names each argument exactly", path)
	case l.mode == Reads && (text || money):
		l.Errorf(path, `a tool that reads takes no text or money; write "any", or if what it is given leaves your systems, put it under act`)
	case free && (text || tools != nil) || text && money:
		l.Errorf(path, `what is said of %.70s contradicts itself; only "text" and "money" can have source tools too, and only "money" can be "any"`, path)
	case money && (l.grant["amount"] != nil || !l.Has("currency")):
		l.Errorf(path, `a line has one argument that is "money", and a currency beside it, such as currency = "USD"`)
	default:
		l.describe(path, text, free, money, tools)
	}
}

func (l line) describe(path string, text, free, money bool, tools []any) {
	add := func(key string) { l.grant[key] = append(list(l.grant[key]), path, path+".*") }
	if money {
		l.grant["amount"] = path
	}
	isDestination := slices.Contains(list(l.grant["destinations"]), any(path))
	switch {
	case text:
		add("free_text")
		add("settings") // So that the id of what it makes is trusted, whatever the text.
	case free && (money || isDestination || l.mode == Acts && NamesDestination(path)):
		add("bounded")
	case free:
		add("settings")
	}
	if tools != nil {
		l.inner("from")[path] = tools
	}
}

// inner returns a table of the grant, which may be changed without changing the line.
func (l line) inner(key string) map[string]any {
	table := map[string]any{}
	given, _ := l.grant[key].(map[string]any)
	maps.Copy(table, given)
	l.grant[key] = table
	return table
}

// fixCurrency holds an argument named currency, if the tool has one, to that of the ceilings.
func (l line) fixCurrency() {
	currency, _ := l.grant["currency"].(string)
	args, _ := l.grant["args"].(map[string]any)
	switch {
	case currency == "":
	case l.grant["amount"] == nil:
		l.Errorf("currency", `say which argument is in this currency, such as amount = "money"`)
		l.grant["amount"] = "amount"
	case args["currency"] == nil:
		// guard "lines: a tool's currency is that of its ceilings"
		l.inner("args")["currency"] = []any{strings.ToUpper(currency), strings.ToLower(currency)}
		l.grant["optional"] = append(slices.Clone(list(l.grant["optional"])), "currency")
	}
}
