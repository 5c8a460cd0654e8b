package ledger

import (
	"math"
	"slices"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/budget"
	"countersign/internal/request/operator"
	"countersign/pkg/audit"
)

// Rewound makes a ledger safe to use after it has lost its latest writes, as in a restore. It engages the switch, ends
// every run and token, counts budgets as spent and stops all resends. It returns the last record that the ledger still has.
func (tx *Tx) Rewound(by string, peer request.Peer) (through int64) {
	through = tx.Seq
	tx.frozen = tx.Now.Add(budget.Day).UnixMilli()
	tx.Append(peer.Stamp(audit.Record{Type: audit.Restore, By: by, Through: through}))
	for _, run := range Runs.All(tx) { // It may have been revoked since.
		tx.EndRun(run, audit.Record{Reason: "restored"})
	}
	for _, t := range Tokens.All(tx) { // Likewise.
		tx.RevokeToken(t, audit.Record{Reason: "restored", By: by})
	}
	tx.Kill(Restored(by), &peer)
	// After the backup these may have been reported as failed, and then made anew.
	for _, r := range slices.Concat(tx.AllOpen(Filter{Status: request.Running}), tx.AllOpen(Filter{Status: request.Unknown})) {
		r.Resends = math.MaxInt32
		tx.Postpone(r, r.Due)
	}
	return through
}

// Restored is the switch that a restore engages.
func Restored(by string) operator.Switch {
	return operator.Switch{Subject: Everyone, By: by, Reason: "restored from a backup", Since: time.Now().UTC(), Latched: true}
}
