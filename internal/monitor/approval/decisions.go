package approval

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Decision is a person's approval or denial.
type Decision struct {
	Request string        `json:"request"`
	By      string        `json:"by"`
	Method  policy.Method `json:"method,omitempty"` // none for a denial
	At      time.Time     `json:"at"`
}

// maxDecisions is how many are remembered apart from the log, in which they may lie millions of records back.
const maxDecisions = 50

var decisions = ledger.Collection[[]Decision]("decisions")

// RecentDecisions returns the latest, newest first.
func RecentDecisions(tx *ledger.ReadTx) []Decision {
	if recent := decisions.Get(tx, "recent"); recent != nil {
		return *recent
	}
	return nil
}

func remember(tx *ledger.Tx, d Decision) {
	recent := append([]Decision{d}, RecentDecisions(tx.ReadTx)...)
	decisions.Put(tx, "recent", new(recent[:min(len(recent), maxDecisions)]))
}

// Outcome says, for an approver, who approved a request and what has become of it. It is "" while that is pending.
func Outcome(r *request.Request) string {
	var votes []string
	for _, v := range r.Votes {
		votes = append(votes, v.By+" by "+cmp.Or(v.Method, policy.Code).Label())
	}
	var end string
	switch {
	case r.Status == request.Pending:
		return ""
	case r.Reason == reasons.DeniedByApprover:
		return "Denied. Nothing ran."
	case r.Status == request.Denied:
		return fmt.Sprintf("Ended (%s). Nothing ran.", r.Reason)
	case r.Status == request.Done:
		end = fmt.Sprintf("Done (%s).", cmp.Or(r.Effect, client.Unconfirmed))
	case r.Status == request.Failed:
		end = fmt.Sprintf("It failed (%s).", r.Reason)
	case r.Status == request.Unknown:
		end = "Its outcome is unknown."
	default:
		end = "It is being carried out."
	}
	if votes == nil {
		return end
	}
	return "Approved: " + strings.Join(votes, ", ") + ". " + end
}
