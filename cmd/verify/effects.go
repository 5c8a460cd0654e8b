package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/text/display"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
)

func effectsCommand() *cobra.Command {
	return withKey(&cobra.Command{
		Use:   "effects FILE --key broker.pub",
		Short: "Report from a log whether the effects were the authorized ones",
		Long: `Verify a log, then report what the broker's read-backs and reconciling found.
It asks no provider: run 'countersign-broker reconcile' before exporting.

It exits 1 for a mismatch or a log that does not verify. Money moved outside
Countersign, such as a refund from the dashboard, is listed apart and is no failure.`,
		Example: "  countersign-broker export | countersign-verify effects - --key broker.pub",
		RunE: func(cmd *cobra.Command, args []string) error {
			t := newTally()
			v, err := verifyFile(cmd, args[0], io.Discard, t.add, effectTypes...)
			if err != nil {
				return err
			}
			r := t.report(v)
			if err := cli.Print(cmd, r, r.text()); err != nil {
				return err
			}
			if r.OK {
				return nil
			}
			return cli.Error
		},
	})
}

// item is a request or a finding, with the latest record about it.
type item struct {
	Seq      int64  `json:"seq"`
	Reason   string `json:"reason"`
	Request  string `json:"request,omitempty"`
	Ref      string `json:"ref,omitempty"`
	Action   string `json:"action,omitempty"`
	Amount   int64  `json:"amount,omitempty"` // minor units
	Currency string `json:"currency,omitempty"`

	status   client.Status
	readBack client.Effect
}

type findingKey struct{ reason, request, ref string }

// tally follows a log's effects.
type tally struct {
	requests   map[string]item
	found      map[findingKey]item
	unclosed   []item
	reconciled time.Time
	sales      int
}

// effectTypes are the records that a tally takes.
var effectTypes = []audit.Type{audit.Claim, audit.Outcome, audit.ReadBack, audit.Finding, audit.Reconcile}

func newTally() *tally { return &tally{requests: map[string]item{}, found: map[findingKey]item{}} }

func (t *tally) add(r audit.Record) {
	r = corrected(r)
	switch r.Type {
	case audit.Finding:
		t.unclosed = append(t.unclosed, item{}.with(r))
	case audit.Reconcile:
		for _, it := range t.unclosed {
			t.found[findingKey{it.Reason, it.Request, it.Ref}] = it
		}
		t.unclosed, t.reconciled = nil, r.Time
		t.sales, _ = strconv.Atoi(r.Detail["sales"]) // It is absent if there were none.
	default:
		t.requests[r.Request] = t.requests[r.Request].with(r)
	}
}

// with returns the item updated from a record. A later read-back never clears a mismatch.
func (it item) with(r audit.Record) item {
	it.status = cmp.Or(client.Status(r.Status), it.status)
	if it.readBack == client.Mismatch {
		return it
	}
	it.Seq, it.Reason, it.Request = r.Seq, r.Reason, r.Request
	it.Ref, it.Action = cmp.Or(r.Ref, it.Ref), cmp.Or(r.Action, it.Action)
	it.Amount, it.Currency = cmp.Or(r.Amount, it.Amount), cmp.Or(r.Currency, it.Currency)
	it.readBack = cmp.Or(client.Effect(r.Effect), it.readBack)
	return it
}

type report struct {
	OK          bool      `json:"ok"`
	Log         verified  `json:"log"`
	Confirmed   int       `json:"confirmed"`
	Unconfirmed int       `json:"unconfirmed"`
	Reversed    int       `json:"reversed"`
	Running     int       `json:"running"`
	Unknown     []item    `json:"unknown"`
	Outside     []item    `json:"outside"`
	Mismatches  []item    `json:"mismatches"`
	Reconciled  time.Time `json:"reconciled,omitzero"` // when it last finished; absent if it never did
	Unclosed    int       `json:"unclosed_findings,omitempty"`
	Sales       int       `json:"outside_sales,omitempty"` // in the span that the last reconcile compared
}

func (t *tally) report(v verified) report {
	r := report{Log: v, Unknown: []item{}, Outside: []item{}, Mismatches: []item{}, Reconciled: t.reconciled, Unclosed: len(t.unclosed), Sales: t.sales}
	listed := map[string]bool{} // requests and refs that reconciling also found to mismatch
	for _, it := range t.found {
		if it.Reason == "outside" {
			r.Outside = append(r.Outside, it)
			continue
		}
		r.Mismatches = append(r.Mismatches, it)
		if it.Reason == string(client.Mismatch) {
			listed[it.Request], listed[it.Ref] = true, true
		}
	}
	delete(listed, "")
	for _, it := range t.requests {
		switch {
		case it.readBack == client.Mismatch:
			it.Reason = string(client.Mismatch)
			if !listed[it.Request] && !listed[it.Ref] {
				r.Mismatches = append(r.Mismatches, it)
			}
		case it.status == client.Unknown:
			r.Unknown = append(r.Unknown, it)
		case it.status == client.Running:
			r.Running++
		case it.readBack == client.Reversed:
			r.Reversed++
		case it.readBack == client.Confirmed:
			r.Confirmed++
		case it.status == client.Done:
			r.Unconfirmed++
		}
	}
	for _, items := range [][]item{r.Unknown, r.Outside, r.Mismatches} {
		slices.SortFunc(items, func(a, b item) int { return cmp.Compare(a.Seq, b.Seq) })
	}
	r.OK = len(r.Mismatches) == 0
	return r
}

func (r report) text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "log %s\neffects: %d confirmed, %d unconfirmed, %d reversed, %d still running\n",
		r.Log, r.Confirmed, r.Unconfirmed, r.Reversed, r.Running)
	section(&b, "unknown outcomes still open", r.Unknown)
	section(&b, "refunds and other money moved outside Countersign", r.Outside)
	if r.Sales > 0 {
		fmt.Fprintf(&b, "sales made outside Countersign, as the last reconcile counted them: %d\n", r.Sales)
	}
	section(&b, "mismatches", r.Mismatches)
	if r.Unclosed > 0 {
		fmt.Fprintf(&b, "left out: %d findings of a reconcile that did not finish; run it again\n", r.Unclosed)
	}
	if r.Reconciled.IsZero() {
		return b.String() + "no reconcile was ever logged, so money moved outside Countersign would not show; run 'countersign-broker reconcile' and export again"
	}
	return b.String() + "last reconciled at " + r.Reconciled.UTC().Format(time.RFC3339)
}

func section(b *strings.Builder, title string, items []item) {
	fmt.Fprintf(b, "%s: %d\n", title, len(items))
	for _, it := range items {
		parts := []string{it.Reason, it.Action, it.Ref}
		if it.Currency != "" {
			parts = append(parts, action.Money{Minor: it.Amount, Currency: it.Currency}.String())
		}
		if it.Request != "" {
			parts = append(parts, "request "+it.Request)
		}
		parts = slices.DeleteFunc(parts, func(s string) bool { return s == "" })
		fmt.Fprintf(b, "  record %d: %s\n", it.Seq, display.Line(strings.Join(parts, ", ")))
	}
}
