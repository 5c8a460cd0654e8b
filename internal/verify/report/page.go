package report

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"slices"
	"time"

	"countersign/internal/text/display"
	"countersign/pkg/action"
	"countersign/pkg/audit"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
)

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	// The template escapes markup. These also escape characters that could reorder or hide text, and bound its length.
	"text":  func(v any) string { return display.Cut(display.Line(fmt.Sprint(v)), 100) },
	"prose": func(s string) string { return display.Cut(display.Line(s), 600) },
	"when":  func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05") },
}).Parse(markup))

// Verdict is what checking the log found.
type Verdict struct {
	Fault        string // why the log does not verify; empty if it does
	Origin, Root string
	Mismatches   []Item
	Unknown      []Item
	Outside      []Item
	Confirmed    int
	Unconfirmed  int
	Reversed     int
	Sales        int       // made outside Countersign, which a reconcile counts and does not list
	Unclosed     int       // findings of a reconcile that did not finish
	Reconciled   time.Time // zero if it never was
}

// Item is a request or a finding that needs a person's attention.
type Item struct {
	Seq                          int64
	Reason, Request, Ref, Action string
	Amount                       action.Money
}

type items struct {
	Title string
	Count int
	Rows  []Item
}

func newest(title string, all []Item) items {
	rows := slices.Clone(all[max(0, len(all)-maxRows):])
	slices.Reverse(rows)
	return items{title, len(all), rows}
}

// Render writes the page. Without a policy, which may be nil, it shows no budgets.
func (l *Log) Render(w io.Writer, v Verdict, p *Policy) error {
	sum := sha256.Sum256([]byte(style))
	data := struct {
		Verdict
		Style                           template.CSS
		StyleHash                       string
		Records, Simulated              int64
		First, Last                     time.Time
		Attention                       []items
		HasPolicy                       bool
		Version, Newest                 int64
		Charts                          []chart
		Accounts, Unusable, SwitchCount int
		Outcomes, Denials, Methods      []bar
		Approvals                       approvals
		Switches                        []audit.Record
	}{
		Verdict: v, Style: template.CSS(style), StyleHash: base64.StdEncoding.EncodeToString(sum[:]), //nolint:gosec // The style is ours.
		Records: l.records, Simulated: l.simulated, First: l.first, Last: l.last, HasPolicy: p != nil,
		Attention: []items{newest("Mismatches", v.Mismatches), newest("Unknown outcomes still open", v.Unknown), newest("Money moved outside Countersign", v.Outside)},
		Accounts:  len(l.spending.series), Unusable: l.spending.unusable, SwitchCount: l.switchCount,
		Outcomes: l.outcomes(), Denials: ranked(l.denials), Methods: ranked(l.methods), Approvals: l.approvals(), Switches: slices.Clone(l.switches),
	}
	slices.Reverse(data.Switches)
	whole := period{l.first.UnixMilli(), l.last.UnixMilli()}
	if p != nil {
		data.Version = l.Version(p)
	}
	if data.Version == 0 {
		data.Charts = l.spending.charts(whole, nil, [columns]bool{})
	} else {
		data.Charts, data.Newest = l.spending.charts(whole, p.parsed, l.inForce(p, whole)), l.versions[len(l.versions)-1].Policy
	}
	return page.Execute(w, data)
}
