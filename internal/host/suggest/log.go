package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/internal/text/tomlfile"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

const (
	// maxDrafts and maxListed bound a draft, since an agent chooses what is in the log, and a person must read it.
	maxDrafts = 200
	maxListed = 50
	maxWord   = 300

	// noArgument stands in a list that would be empty, and so allow any.
	noArgument = "(none)"
)

// group is what the calls of one drafted grant have in common.
type group struct {
	purpose, action string
	scope           string // such as an origin, a command's name or a tool
	currency        string
	stopped         bool // they were refused or held, and did not run
}

// seen is a group's calls.
type seen struct {
	calls, observed  int
	lists            map[string]map[string]bool // by key of the grant
	arguments, texts map[string]bool            // of a tool: all, and those that held prose
	secrets          map[string]bool
	most             int64
	more             bool // a list was too long
}

type history struct {
	policy  *policy.Policy
	subject *policy.Subject
	groups  map[group]*seen
	omitted int
}

// FromLog drafts grants for what a subject has asked for since a time. Only what ran, and moved no money, is drafted without approval.
func FromLog(l *ledger.Ledger, subject, purpose string, since time.Time) (string, error) {
	p, err := monitor.ActivePolicy(l)
	if err != nil {
		return "", err
	}
	h := history{policy: p, subject: p.Subjects[subject], groups: map[group]*seen{}}
	if h.subject == nil {
		return "", wire.Errorf(reasons.Invalid, "give --subject, one of the active policy's")
	}
	err = l.History(since, func(r *request.Request) {
		if r.Subject == subject && r.Purpose != "" && cmp.Or(purpose, r.Purpose) == r.Purpose {
			h.add(r)
		}
	})
	return h.draft(), err
}

func (h *history) add(r *request.Request) {
	spec, known := action.Lookup(r.Action)
	// A request that ended for another reason, such as the switch, a fault or a person's no, says nothing of what is needed.
	if !known || spec.Admin || spec.Attended || r.Verdict == "" || r.Reason == reasons.DeniedByApprover || r.Reason == reasons.AddressDenied {
		return
	}
	parts := partsOf(r)
	if parts == nil {
		h.omitted++
	}
	for _, part := range parts {
		scope, lists, ok := describe(r.Action, part)
		key := group{r.Purpose, r.Action, scope, r.Amount.Currency, r.Verdict != policy.Allow.String() || r.Claimed.IsZero()}
		if !ok || h.groups[key] == nil && len(h.groups) == maxDrafts {
			h.omitted++
			continue
		}
		if h.groups[key] == nil {
			h.groups[key] = &seen{lists: map[string]map[string]bool{}, arguments: map[string]bool{}, texts: map[string]bool{}, secrets: map[string]bool{}}
		}
		h.groups[key].add(r, part, lists)
	}
}

func (s *seen) add(r *request.Request, part action.Resolved, lists map[string][]string) {
	s.calls, s.most = s.calls+1, max(s.most, r.Amount.Minor)
	if r.Observed != "" {
		s.observed++
	}
	note := func(set map[string]bool, values []string) {
		for _, value := range values {
			if len(set) == maxListed && !set[value] {
				s.more = true
				return
			}
			set[value] = true
		}
	}
	for key, values := range lists {
		if s.lists[key] == nil {
			s.lists[key] = map[string]bool{}
		}
		note(s.lists[key], values)
	}
	note(s.secrets, slices.Concat(part.Secrets, r.Body.Call.Args["secret"]))
	if r.Action == action.CallTool {
		all, texts := argumentsOf(part, r.Body.Call)
		note(s.arguments, all)
		note(s.texts, texts)
	}
}

func (h *history) draft() string {
	var b strings.Builder
	fmt.Fprintf(&b, "# A draft from the log of subject %s. If the agent was misled, that is here too: delete what the work does not need.\n", h.subject.Name)
	groups := slices.SortedFunc(maps.Keys(h.groups), func(a, b group) int {
		return cmp.Or(cmp.Compare(a.purpose, b.purpose), cmp.Compare(a.action, b.action), cmp.Compare(a.scope, b.scope), cmp.Compare(a.currency, b.currency),
			cmp.Compare(fmt.Sprint(a.stopped), fmt.Sprint(b.stopped)))
	})
	ids := map[string]bool{}
	for _, g := range h.policy.Grants {
		ids[g.ID] = true
	}
	number := 0
	for _, key := range groups {
		id := ""
		for id == "" || ids[id] {
			number++
			id = fmt.Sprintf("%.50s-log-%d", h.subject.Name, number)
		}
		b.WriteString("\n" + h.grant(id, key, h.groups[key]))
	}
	if groups == nil {
		b.WriteString("# It has asked for nothing in this time that a grant could allow.\n")
	}
	if h.omitted > 0 {
		fmt.Fprintf(&b, "\n# Left out: %s, which are no longer known in full, too many, or such that only a wide pattern would match them.\n", display.Count(h.omitted, "call"))
	}
	return strings.TrimSpace(b.String())
}

func (h *history) grant(id string, key group, s *seen) string {
	var notes, lines []string
	set := func(name string, value any) { lines = append(lines, name+" = "+tomlfile.Format(value)) }
	sorted := func(set map[string]bool) []string { return slices.Sorted(maps.Keys(set)) }
	set("id", id)
	set("subject", h.subject.Name)
	set("purpose", key.purpose)
	set("action", key.action)
	set("resource", sorted(s.lists["resource"]))
	for _, name := range slices.Sorted(maps.Keys(s.lists)) {
		if name != "resource" {
			set(name, sorted(s.lists[name]))
		}
	}
	switch {
	case len(s.arguments) > 0:
		set("only_args", sorted(s.arguments))
	case key.action == action.CallTool && !key.stopped: // Those of a refused call may not be known.
		set("only_args", []string{noArgument})
	}
	if key.action == action.CallTool && h.subject.Purpose == "" {
		set("mode", string(policy.Acts))
	}
	if len(s.texts) > 0 && h.subject.Purpose == "" {
		set("free_text", sorted(s.texts))
	}
	if key.currency != "" {
		set("currency", key.currency)
		set("max_amount", action.Money{Minor: s.most, Currency: key.currency}.Decimal())
	}

	spec, _ := action.Lookup(key.action)
	approvers := slices.Sorted(maps.Keys(h.policy.Approvers))
	// guard "suggest: what was stopped, or moves money, needs a person"
	needsPerson := key.stopped || key.currency != ""
	if needsPerson {
		set("approval", string(policy.Always))
		set("approvers", approvers)
	} else {
		set("approval", string(policy.Never))
	}

	if needsPerson && h.subject.Purpose == "" {
		set("on_untrusted", "approve")
	}

	if key.stopped {
		notes = append(notes, fmt.Sprintf("Refused or held: %s.", display.Count(s.calls, "call")))
	} else {
		notes = append(notes, fmt.Sprintf("Ran: %s (only because the subject is observed: %d).", display.Count(s.calls, "call"), s.observed))
	}
	if s.more {
		notes = append(notes, fmt.Sprintf("Only the first %d values of a list are here.", maxListed))
	}
	if len(s.secrets) > 0 {
		notes = append(notes, "It also needs a grant of secret.use for "+display.Line(strings.Join(sorted(s.secrets), ", "))+".")
	}
	lack := h.lacks(key, spec, needsPerson)
	if lack != "" {
		notes = append(notes, "This is only a comment, because "+lack+".")
	}
	text := "[[grant]]\n" + strings.Join(lines, "\n")
	if lack != "" {
		text = "# " + strings.ReplaceAll(text, "\n", "\n# ")
	}
	return "# " + strings.Join(notes, " ") + "\n" + text + "\n"
}

// lacks returns why a draft would not be valid, or safe, as it stands, or "".
func (h *history) lacks(key group, spec action.Spec, needsPerson bool) string {
	switch {
	// guard "suggest: a draft replaces no tool's grant"
	case spec.Tool && h.policy.Covers(policy.Caller{Subject: h.subject.Name, Purpose: key.purpose}, key.action, key.scope):
		return "a grant or a line is for this tool already, and this one lacks its keys, such as sensitive and kind; change that one"
	case needsPerson && len(h.policy.Approvers) == 0:
		return "it needs a person, and the policy has no approver"
	case spec.Workspace && h.subject.Workspace == "":
		return "the subject has no workspace"
	case spec.Tool && key.currency != "":
		return "you must name its amount and its ceilings"
	case spec.URL && key.stopped && namesAddress(key.scope):
		return "a grant that names an address opens it, even a private one"
	}
	return ""
}
