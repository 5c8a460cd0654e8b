package approval

import (
	"slices"
	"strings"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
)

// Preview returns all that an approver must be shown of a request's effect, by any method. The request must have its plan.
func Preview(tx *ledger.ReadTx, r *request.Request) []request.Field {
	around := []request.Field{
		{Label: "Sends the real value of", Value: strings.Join(r.Body.Plan.Releases, ", ")},
		{Label: "Reference, in the agent's words", Value: r.Body.Call.Args.Get("reference")},
		{Label: "Run", Value: r.Run},
		{Label: "For", Value: strings.TrimSpace(r.For.Provider + " " + r.For.ID + " " + r.For.Channel)},
		{Label: "Task", Value: tx.Task(r.Run)},
	}
	return slices.Concat(r.Body.Plan.Preview, slices.DeleteFunc(around, func(f request.Field) bool { return f.Value == "" }))
}
