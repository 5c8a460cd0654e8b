package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"countersign/internal/request/operator"
	"countersign/internal/text/display"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// marker starts each row of a value that does not fit beside its label.
const marker = "    | "

// page lays out text for an approver. All of it is escaped, and only clipped drops any.
type page struct {
	rows  []string
	width int // columns; 0 if unknown
}

func (p *page) String() string { return strings.Join(p.rows, "\n") }

func (p *page) line(format string, args ...any) {
	p.rows = append(p.rows, display.Line(fmt.Sprintf(format, args...)))
}

// field shows a value beside its label if it fits there, and otherwise behind the marker.
func (p *page) field(label, value string) {
	row := display.Line("  " + label + ": " + value)
	if !strings.Contains(value, "\n") && fit(row, p.width) == len(row) {
		p.rows = append(p.rows, row)
		return
	}
	p.quote(label, value)
}

// quote shows a value behind the marker. It wraps long lines itself. If the terminal did,
// an agent could pad its text so that it starts a row and looks like this program's own.
func (p *page) quote(label, value string) {
	p.line("  %s:", label)
	for text := range strings.SplitSeq(value, "\n") {
		text = display.Line(text)
		for first := true; first || text != ""; first = false {
			n := fit(text, p.width-len(marker))
			p.rows = append(p.rows, marker+text[:n])
			text = text[n:]
		}
	}
}

// fit returns how many bytes of s surely fit in columns, taking any character
// beyond ASCII as wide. With no room for even one, all of s is said to fit.
func fit(s string, columns int) int {
	if columns < 2 {
		return len(s)
	}
	for i, r := range s {
		columns -= min(utf8.RuneLen(r), 2)
		if columns < 0 {
			return i
		}
	}
	return len(s)
}

func clock(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// asker names who made a request. A change of policy has no subject.
func asker(item operator.Item) string { return cmp.Or(item.Subject, "an administrator") }

// preview shows a request whole. The summary and the terms come last, so that
// a long value cannot scroll them away from the prompt.
func preview(item operator.Item, width int) string {
	p := page{width: width}
	p.line("Request %s: %s, %s (%s)", item.ID, item.Action, item.Status, item.Reason)
	from := asker(item)
	if item.Purpose != "" {
		from += ", for " + item.Purpose
	}
	p.field("From", from)
	p.field("Made", clock(item.Created))
	if !item.Expires.IsZero() {
		p.field("Expires", clock(item.Expires))
	}
	if item.AgentReason != "" {
		p.quote("The agent's own words, unchecked", item.AgentReason)
	}
	for _, f := range item.Preview {
		p.field(f.Label, f.Value)
	}
	if item.Simulated {
		p.field("Simulated", "a simulator stands in for a real provider")
	}
	if item.Quorum > 1 {
		p.field("Needs", fmt.Sprintf("%d approvers", item.Quorum))
	}
	p.field("Effect", item.Summary)
	if item.Outcome != "" {
		p.field("Outcome", item.Outcome)
	}
	p.approvers(item)
	return p.String()
}

func (p *page) approvers(item operator.Item) {
	for _, a := range item.Approvers {
		state := a.State
		switch {
		case a.State == "sent":
			state = fmt.Sprintf("code sent, good until %s, tries left: %d", clock(a.Until), a.TriesLeft)
		case !a.Until.IsZero() && a.State == "blocked":
			state = "blocked until " + clock(a.Until)
		case a.State == "unasked":
			state = "not asked yet"
		}
		if len(a.Methods) > 0 && !slices.Equal(a.Methods, []policy.Method{policy.Code}) {
			state += ", by " + policy.Labels(a.Methods, " or ")
		}
		p.field("Approver "+a.Name, state)
		if a.Terms != "" {
			p.field("REUSABLE: this code also approves", a.Terms)
		}
	}
}

func queueText(q operator.Queue, width int) string {
	p := page{width: width}
	for _, s := range q.Switches {
		p.line("Kill switch engaged for %s by %s since %s", s.Subject, s.By, clock(s.Since))
		if s.Reason != "" {
			p.field("Reason", s.Reason)
		}
	}
	if len(q.Pending) == 0 {
		p.line("Nothing waits for approval.")
	}
	for _, item := range q.Pending {
		p.line("Pending %s from %s, until %s", item.ID, asker(item), clock(item.Expires))
		p.field("Effect", item.Summary)
		p.approvers(item)
	}
	for _, item := range q.Unknown {
		p.line("Unknown outcome %s from %s: check with the provider, then use settle", item.ID, asker(item))
		p.field("Effect", item.Summary)
	}
	for _, s := range q.Reusables {
		p.line("Reusable approval %s for %s by %s, until %s, uses left: %d", s.ID, s.Subject, s.By, clock(s.Expires), s.UsesLeft)
		p.field("Covers", s.Summary)
	}
	return p.String()
}

// briefQueue returns the counts, and then a row for each request that fits in height rows. A > marks the current one.
func briefQueue(q operator.Queue, current string, width, height int) string {
	p := page{width: width}
	p.clipped("%d waiting, %s, %s", len(q.Pending), display.Count(len(q.Unknown), "unknown outcome"), display.Count(len(q.Reusables), "reusable approval"))
	for _, s := range q.Switches {
		p.clipped("Kill switch engaged for %s by %s", s.Subject, s.By)
	}
	items := slices.Concat(q.Pending, q.Unknown)
	if room := height - len(p.rows); height > 0 && len(items) > room {
		items = items[:max(room-1, 0)]
	}
	for _, item := range items {
		mark := " "
		if item.ID == current {
			mark = ">"
		} else if item.Status == string(client.Unknown) {
			mark = "?"
		}
		p.clipped("%s %s %s: %s", mark, item.ID, asker(item), item.Summary)
	}
	if left := len(q.Pending) + len(q.Unknown) - len(items); left > 0 {
		p.clipped("  and %d more, which 'countersign-approve list' shows", left)
	}
	return p.String()
}

// clipped adds exactly one row. It ends in "..." if something is left out.
func (p *page) clipped(format string, args ...any) {
	row := display.Line(fmt.Sprintf(format, args...))
	if fit(row, p.width) < len(row) {
		row = row[:fit(row, p.width-len("..."))] + "..."
	}
	p.rows = append(p.rows, row)
}
