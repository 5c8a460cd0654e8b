// Package reconcile compares the ledger with what the providers list. It starts no effect.
package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"countersign/internal/broker"
	"countersign/internal/effect"
	"countersign/internal/ledger"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Finding is a difference between the ledger and a provider.
type Finding struct {
	// Kind is outside (not ours), unrecorded (tagged as ours, but the ledger has no
	// such effect), duplicate, mismatch, or missing (done, but not at the provider).
	Kind    string       `json:"kind"`
	Action  string       `json:"action"`
	Request string       `json:"request,omitempty"`
	Subject string       `json:"subject,omitempty"`
	Ref     string       `json:"ref,omitempty"`
	Amount  action.Money `json:"amount"`

	at time.Time
}

// Outside is the one Kind that is no fault of the broker's.
const Outside = "outside"

// Result is what Run found.
type Result struct {
	Since    time.Time `json:"since"`
	Compared int       `json:"compared"`
	Findings []Finding `json:"findings"`
	Thawed   bool      `json:"thawed,omitempty"` // budgets were frozen by a restore, and no longer are
}

// clockSlack allows for a provider's clock that differs from ours.
const clockSlack = 10 * time.Minute

// Run compares the ledger with the providers, both ways, and logs what it finds.
func Run(ctx context.Context, l *ledger.Ledger, effects map[string]effect.Effect, p *policy.Policy, within time.Duration, uid uint32) (Result, error) {
	out := Result{Since: time.Now().Add(-within).UTC().Truncate(time.Second), Findings: []Finding{}}
	// Only what was done before the provider is listed has to be in its list.
	unseen := map[string]*ledger.Request{}
	err := l.History(out.Since, func(r *ledger.Request) {
		if _, lists := effects[r.Action].(effect.Lister); lists && r.Status == ledger.Done && r.Effect != client.Reversed {
			r.Body, unseen[r.ID] = nil, r
		}
	})
	seen := map[string]bool{}
	var undone []string // requests whose payment has failed or been taken back since it was last read
	for _, name := range slices.Sorted(maps.Keys(effects)) {
		lister, lists := effects[name].(effect.Lister)
		if !lists || err != nil || !everGranted(p, name, unseen) {
			continue
		}
		err = lister.List(ctx, l.ID, out.Since.Add(-clockSlack), func(e effect.Entry) error {
			return l.Read(func(tx *ledger.Tx) error {
				r := tx.Request(e.Request)
				if f := compare(name, e, r, seen); f.Kind != "" && (f.Kind != Outside || !e.Created.Before(out.Since)) {
					out.Findings = append(out.Findings, f)
				}
				if e.Void && r != nil && r.Ref == e.Ref {
					undone = append(undone, r.ID)
				}
				out.Compared++
				delete(unseen, e.Request)
				return nil
			})
		})
	}
	if err != nil {
		return out, fmt.Errorf("cannot compare, so nothing was logged: %w", err)
	}
	for _, id := range slices.Sorted(maps.Keys(unseen)) {
		r := unseen[id]
		out.Findings = append(out.Findings, Finding{Kind: "missing", Action: r.Action, Request: id, Subject: r.Subject, Ref: r.Ref, Amount: r.Amount})
	}
	err = l.Write(func(tx *ledger.Tx) error {
		for _, f := range out.Findings {
			f.record(tx)
		}
		for _, id := range undone {
			if r := tx.Brief(id); r != nil && r.Effect != client.Mismatch {
				broker.Revise(tx, id, effect.Observation{Effect: client.Reversed, Detail: "reconciling found it undone"})
			}
		}
		tx.Append(audit.Record{Type: audit.Reconcile, UID: &uid, Detail: map[string]string{"since": out.Since.Format(time.RFC3339), "compared": strconv.Itoa(out.Compared)}})
		if out.Thawed = tx.Frozen() && within >= ledger.Day; out.Thawed {
			tx.Thaw()
		}
		return nil
	})
	return out, err
}

// everGranted spares a restricted key the lists that it has no right or reason to read.
func everGranted(p *policy.Policy, name string, done map[string]*ledger.Request) bool {
	for _, g := range p.Grants {
		if g.Action == name {
			return true
		}
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(done)), func(r *ledger.Request) bool { return r.Action == name })
}

func compare(name string, e effect.Entry, r *ledger.Request, seen map[string]bool) Finding {
	f := Finding{Action: name, Request: e.Request, Ref: e.Ref, Amount: e.Amount, at: e.Created}
	if r != nil {
		f.Subject = r.Subject
	} else if !ledger.ValidID(e.Request) {
		f.Request = "" // Anyone with the provider's key can write a tag.
	}
	switch {
	case e.Void:
	case e.Request == "":
		f.Kind = Outside
	case r == nil || r.Claimed.IsZero() || r.Status == ledger.Failed:
		f.Kind = "unrecorded"
	case seen[r.ID] || r.Ref != "" && r.Ref != e.Ref:
		f.Kind = "duplicate"
	case r.Action != name || r.Amount != e.Amount || r.Body != nil && r.Body.Plan.Resource != e.Resource:
		f.Kind = "mismatch"
	}
	if r != nil && !e.Void && cmp.Or(r.Ref, e.Ref) == e.Ref {
		seen[r.ID] = true
	}
	return f
}

func (f Finding) record(tx *ledger.Tx) {
	tx.Append(audit.Record{
		Type: audit.Finding, Reason: f.Kind, Action: f.Action, Request: f.Request, Subject: f.Subject, Ref: f.Ref,
		Amount: f.Amount.Minor, Currency: f.Amount.Currency,
	})
	switch f.Kind {
	case "unrecorded":
		tx.ReserveUnowned(f.Ref, f.Action, f.Amount, f.at)
	case "mismatch", "duplicate":
		// Once for each request: an administrator who has looked and resumed is not stopped again by the same one.
		if r := tx.Request(f.Request); r != nil && r.Status == ledger.Done && r.Effect != client.Mismatch {
			broker.Revise(tx, r.ID, effect.Observation{Effect: client.Mismatch, Detail: "reconciling found a " + f.Kind})
		}
	}
}
