package main

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"countersign/internal/text/display"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

var (
	listColumns = []string{"seq", "time", "type", "request", "subject", "action", "amount", "currency", "status", "reason", "by", "effect", "ref", "simulated"}
	// tableWidths are for the first columns. They are fixed, since rows are printed as they are read.
	tableWidths = []int{6, 20, 9, 8, 10, 15, 9, 8, 8, 18, 0}
	// formulaStart also looks after separators, where a spreadsheet set to another one starts a cell.
	formulaStart = regexp.MustCompile(`(^|[;,])([\s\p{Z}"]*[-=+@＝＋－＠])`)
)

// rowWriter writes a format's header, and returns what writes a row, or nil for an unknown format. Errors stay in out.
func rowWriter(out *bufio.Writer, format string) func(*audit.Record) {
	switch format {
	case "table":
		line := func(cells []string) {
			var b strings.Builder
			for i, width := range tableWidths {
				fmt.Fprintf(&b, "%-*s ", width, display.Cut(cells[i], 100))
			}
			_, _ = out.WriteString(strings.TrimRight(b.String(), " ") + "\n")
		}
		line(listColumns)
		return func(r *audit.Record) {
			cells := rowCells(r)
			if r.Method != "" && methodOf(*r) != policy.Code {
				cells[slices.Index(listColumns, "by")] += display.Line(", by " + methodOf(*r).Label())
			}
			line(cells)
		}
	case "csv":
		_, _ = out.WriteString(strings.Join(listColumns, ",") + "\n")
		w := csv.NewWriter(out)
		return func(r *audit.Record) {
			cells := rowCells(r)
			for i, cell := range cells {
				cells[i] = formulaStart.ReplaceAllString(cell, "$1'$2")
			}
			_ = w.WriteAll([][]string{cells})
		}
	case "json":
		return func(r *audit.Record) {
			line, _ := json.Marshal(r) // It was decoded from JSON.
			_, _ = out.Write(append(display.JSON(line), '\n'))
		}
	}
	return nil
}

// rowCells returns a record's listColumns, each safe for a terminal.
func rowCells(r *audit.Record) []string {
	amount := ""
	if r.Currency != "" {
		amount = action.Money{Minor: r.Amount, Currency: r.Currency}.Decimal()
	}
	cells := []string{
		strconv.FormatInt(r.Seq, 10), r.Time.UTC().Format(time.RFC3339), string(r.Type), r.Request, r.Subject, r.Action,
		amount, r.Currency, r.Status, r.Reason, r.By, r.Effect, r.Ref, strconv.FormatBool(r.Simulated),
	}
	for i, cell := range cells {
		cells[i] = display.Line(cell)
	}
	return cells
}
