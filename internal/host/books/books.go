// Package books lists a ledger's effects for those who keep the accounts.
package books

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/text/display"
	"countersign/internal/text/lazy"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

var header = []string{"time", "action", "amount", "currency", "target", "customer", "reference", "approved_by", "approved_with", "provider_id", "status", "read_back", "subject", "request"}

// Write writes CSV with a row for each effect that was claimed from one time and before another, in that order. A zero until is no bound.
func Write(w io.Writer, l *ledger.Ledger, from, until time.Time) error {
	var effects []effect
	votes := map[string][]request.Vote{} // of reusable approvals
	// A request may be claimed long after it was made, so all are read.
	err := l.History(time.Time{}, func(r *request.Request) {
		if r.Terms.Uses > 1 {
			votes[r.ID] = r.Votes
		}
		if isEffect(r) && !r.Claimed.Before(from) && (until.IsZero() || r.Claimed.Before(until)) {
			r.Votes = append(r.Votes, votes[r.Reuses]...)
			effects = append(effects, effect{r.Claimed, rowOf(r)})
		}
	})
	if err != nil {
		return err
	}
	slices.SortStableFunc(effects, func(a, b effect) int { return a.at.Compare(b.at) })
	out := csv.NewWriter(w)
	_ = out.Write(header) // Error reports it.
	for _, e := range effects {
		_ = out.Write(e.row)
	}
	out.Flush()
	return out.Error()
}

type effect struct {
	at  time.Time
	row []string
}

// isEffect reports whether a request did, or may have done, more than read.
func isEffect(r *request.Request) bool {
	spec, _ := action.Lookup(r.Action)
	return !r.Claimed.IsZero() && !spec.Read && !spec.Admin && !r.Traits.Read && (!r.Status.Refused() || r.PaidAfterAll)
}

func rowOf(r *request.Request) []string {
	var amount, target, customer, reference string
	if r.Amount.Currency != "" {
		amount = r.Amount.Decimal()
	}
	if b := r.Body; b != nil && b.Plan != nil {
		target, customer, reference = cmp.Or(strings.Join(b.Plan.Destinations, " "), b.Plan.Resource), customerOf(b), b.Call.Args.Get("reference")
		if r.Action == action.CallTool {
			target = b.Plan.Resource + ": " + b.Plan.Summary
		}
	}
	var by, with []string
	for _, v := range r.Votes {
		by, with = append(by, v.By), append(with, string(cmp.Or(v.Method, policy.Code)))
	}
	status, seen := string(r.Status), r.Effect
	if spec, _ := action.Lookup(r.Action); r.PaidAfterAll || spec.NoReadBack && !r.Traits.ReadsBack && seen == client.Confirmed {
		status, seen = string(request.Done), client.Unconfirmed
	}
	if answeredWithError(r.Body) {
		status = "error"
	}
	row := []string{
		r.Claimed.UTC().Format(time.RFC3339), r.Action, amount, r.Amount.Currency, target, customer, reference,
		strings.Join(by, " "), strings.Join(with, " "), r.Ref, status, string(seen), r.Subject, r.ID,
	}
	for i, text := range row {
		if header[i] != "amount" && header[i] != "time" {
			row[i] = asText(text)
		}
	}
	return row
}

// answeredWithError reports whether a tool said that it failed, which is no proof that it did nothing.
func answeredWithError(b *request.Body) bool {
	var result struct {
		IsError bool `json:"is_error"`
	}
	return b != nil && b.Call.Action == action.CallTool && json.Unmarshal(b.Result, &result) == nil && result.IsError
}

// customerOf returns whom an effect concerns, as its approver was or would have been shown that.
func customerOf(b *request.Body) string {
	for _, f := range b.Plan.Preview {
		if (f.Label == "Customer" || f.Label == "Its customer") && f.Value != "none" && f.Value != "null" {
			return f.Value
		}
	}
	var args struct{ Customer string }
	_ = json.Unmarshal([]byte(b.Call.Args.Get("args")), &args) // Most calls have none.
	return args.Customer
}

var notText = lazy.Regexp(`(?i)^(\PL|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*\.?[ /-]?\d[\d ,/-]*$|(true|false)$)`)

// asText keeps a spreadsheet from taking a cell for a formula, a number or a date, even one that splits rows at semicolons.
func asText(text string) string {
	text = strings.ReplaceAll(display.Line(text), ";", ",")
	// guard "export: a cell stays text"
	if notText().MatchString(text) {
		return "'" + text
	}
	return text
}
