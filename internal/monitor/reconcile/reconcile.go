// Package reconcile compares the ledger with what the providers list. It starts no effect.
package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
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
	Since      time.Time   `json:"since"`
	Compared   int         `json:"compared"`
	Findings   []Finding   `json:"findings"`             // every fault, and up to maxListed outside payments
	Outside    int         `json:"outside"`              // how many outside payments there are, listed or not
	Lookalikes []Lookalike `json:"lookalikes,omitempty"` // for a person to check
	Thawed     bool        `json:"thawed,omitempty"`     // budgets were frozen by a restore, and no longer are
}

const (
	// clockSlack allows for a provider's clock that differs from ours.
	clockSlack = 10 * time.Minute
	// maxListed bounds the outside payments that a Result holds, so that a busy account cannot fill the memory.
	maxListed = 10_000
)

// comparison is one run. What it keeps grows with the ledger's own payments, not with the account's.
type comparison struct {
	Result
	ledger  *ledger.Ledger
	log     logger
	sales   int
	used    map[string]bool // actions that have a request to look for
	unseen  map[string]bool // requests that are done, and have not been listed yet
	seen    map[string]bool // requests whose payment has been listed
	undone  []string        // requests whose payment has failed or been taken back since it was last read
	orphans orphans
}

// Run compares the ledger with the providers, both ways, and logs what it finds that is not yet in the log.
func Run(ctx context.Context, l *ledger.Ledger, effects map[string]effect.Effect, p *policy.Policy, within time.Duration, peer request.Peer) (Result, error) {
	c := &comparison{
		Result: Result{Since: time.Now().Add(-within).UTC().Truncate(time.Second), Findings: []Finding{}},
		ledger: l, log: logger{ledger: l},
		used: map[string]bool{}, unseen: map[string]bool{}, seen: map[string]bool{}, orphans: orphans{},
	}
	if err := c.compare(ctx, effects, p); err != nil {
		return c.Result, fmt.Errorf("cannot compare, so this run did not finish; run it again: %w", err)
	}
	if err := c.finish(within, peer); err != nil {
		return c.Result, fmt.Errorf("cannot log the findings, so this run did not finish; run it again: %w", err)
	}
	return c.Result, nil
}

func (c *comparison) compare(ctx context.Context, effects map[string]effect.Effect, p *policy.Policy) error {
	// The ledger is read first: only what was done before the provider is listed has to be in its list.
	if err := c.readLedger(effects); err != nil {
		return err
	}
	// Sales come last, so that they cannot crowd refunds and transfers out of the result.
	var sales, others []string
	for _, name := range slices.Sorted(maps.Keys(effects)) {
		if isSale(name) {
			sales = append(sales, name)
		} else {
			others = append(others, name)
		}
	}
	for _, name := range append(others, sales...) {
		lister, lists := effects[name].(effect.Lister)
		granted := slices.ContainsFunc(p.Grants, func(g *policy.Grant) bool { return g.Action == name })
		// A restricted key may have no right to list what the policy has no use for.
		if !lists || !granted && !c.used[name] {
			continue
		}
		err := lister.List(ctx, c.ledger.ID, c.Since.Add(-clockSlack), func(e effect.Entry) error { return c.take(name, e) })
		if err != nil {
			return err
		}
	}
	if err := c.pairOrphans(); err != nil {
		return err
	}
	return c.findMissing()
}

// isSale reports whether an action's outside payments are the account's ordinary income, which is logged only as a count.
func isSale(name string) bool {
	spec, _ := action.Lookup(name)
	return spec.Income
}

func (c *comparison) readLedger(effects map[string]effect.Effect) error {
	var orphaned []string
	err := c.ledger.History(c.Since.Add(-heldFor), func(r *request.Request) {
		if _, lists := effects[r.Action].(effect.Lister); !lists {
			return
		}
		done := r.Status == request.Done && r.Effect != client.Reversed
		if done && !r.Created.Before(c.Since) {
			c.unseen[r.ID] = true
			c.used[r.Action] = true
		}
		if r.Ref == "" && (done || r.Status == request.Unknown) {
			orphaned = append(orphaned, r.ID)
			c.used[r.Action] = true
		}
	})
	if err != nil {
		return err
	}
	return c.eachRequest(orphaned, c.orphans.add)
}

// take compares one of the provider's entries.
func (c *comparison) take(name string, e effect.Entry) error {
	c.Compared++
	if e.Request != "" {
		return c.takeTagged(name, e)
	}
	if e.Void {
		return nil
	}
	kept := c.orphans.keep(name, e)
	if kept {
		return nil
	}
	return c.takeOutside(name, e)
}

func (c *comparison) takeOutside(name string, e effect.Entry) error {
	if e.Created.Before(c.Since) {
		return nil
	}
	f := Finding{Kind: Outside, Action: name, Ref: e.Ref, Amount: e.Amount}
	c.Outside++
	if c.Outside <= maxListed {
		c.Findings = append(c.Findings, f)
	}
	if isSale(name) {
		c.sales++
		return nil
	}
	return c.log.add(f.record)
}

func (c *comparison) takeTagged(name string, e effect.Entry) error {
	var r *request.Request
	err := c.ledger.Read(func(tx *ledger.ReadTx) error {
		r = tx.Request(e.Request)
		return nil
	})
	if err != nil {
		return err
	}
	delete(c.unseen, e.Request)
	if e.Void {
		if r != nil && r.Ref == e.Ref && r.Effect != client.Reversed {
			c.undone = append(c.undone, r.ID)
		}
		return nil
	}

	f := Finding{Kind: c.fault(name, e, r), Action: name, Ref: e.Ref, Amount: e.Amount, at: e.Created}
	if request.ValidID(e.Request) { // Anyone with the provider's key can write a tag.
		f.Request = e.Request
	}
	if r != nil {
		f.Request, f.Subject = r.ID, r.Subject
		if r.Ref == "" || r.Ref == e.Ref {
			c.seen[r.ID] = true
		}
	}
	if f.Kind != "" {
		c.Findings = append(c.Findings, f)
	}
	return nil
}

// fault returns the Kind of what is wrong with a tagged payment, or "". A request whose outcome is unknown may well have been paid.
func (c *comparison) fault(name string, e effect.Entry, r *request.Request) string {
	switch {
	case r == nil || r.Claimed.IsZero() || r.Status == request.Failed:
		return "unrecorded"
	case c.seen[r.ID] || r.Ref != "" && r.Ref != e.Ref:
		return "duplicate"
	case r.Action != name || r.Amount != e.Amount:
		return "mismatch"
	case resource(r) != "" && resource(r) != e.Resource:
		return "mismatch"
	}
	return ""
}

// resource returns what a request acted on, or "" once that is erased.
func resource(r *request.Request) string {
	if r.Body == nil || r.Body.Plan == nil {
		return ""
	}
	return r.Body.Plan.Resource
}

func (c *comparison) findMissing() error {
	return c.eachRequest(slices.Sorted(maps.Keys(c.unseen)), func(r *request.Request) {
		c.Findings = append(c.Findings, Finding{Kind: "missing", Action: r.Action, Request: r.ID, Subject: r.Subject, Ref: r.Ref, Amount: r.Amount})
	})
}

func (c *comparison) eachRequest(ids []string, each func(*request.Request)) error {
	return c.ledger.Read(func(tx *ledger.ReadTx) error {
		for _, id := range ids {
			if r := tx.Request(id); r != nil {
				each(r)
			}
		}
		return nil
	})
}
