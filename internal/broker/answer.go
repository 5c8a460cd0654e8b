package broker

import (
	"cmp"
	"context"
	"time"

	"countersign/internal/ledger"
	"countersign/internal/wire"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

const (
	unknownAccount = "unknown_account"
	rateLimited    = "rate_limited"
)

// advice says what to do next, for each reason that the door gives. It names no rule and no threshold.
var advice = map[string]string{
	unknownAccount:           "this account is not a subject of the policy; ask an administrator to add it",
	rateLimited:              "too many requests, so this one was not looked at, and an earlier try may have run; wait a minute, then repeat it unchanged",
	wire.Killed:              "the kill switch stopped this, and nothing ran; only an administrator can clear it",
	ledger.Stale:             "the policy or the facts changed while it waited, so nothing ran; submit it again if it is still wanted",
	policy.NoGrant:           "you have no grant for this; 'countersign-request grants' lists what you may ask for",
	policy.GrantExpired:      "your grant for this has expired; ask an administrator to renew it",
	policy.OverMaxAmount:     "the amount is above what you may ask for at once, and no approval lifts that; hand it to a person",
	policy.OverLimit:         "the request is larger than your grant allows; ask for less",
	policy.OverBudget:        "the budget does not cover this, and no approval lifts that; try later, or hand it to a person",
	policy.DestinationDenied: "you may not send to that destination",
	policy.NeedsApproval:     "a person must approve this; follow it with 'countersign-request wait ID', and do not submit it again",
	policy.Allowed:           "it is being carried out; follow it with 'countersign-request wait ID'",
	"approved":               "it is approved and being carried out; follow it with 'countersign-request wait ID'",
	"no_trace":               "it is being sent again under the same key; follow it with 'countersign-request wait ID'",
	"no_run":                 "this subject works only inside a run; set COUNTERSIGN_RUN to the run's token",
	"invalid_run":            "COUNTERSIGN_RUN is not the token of a run of this account's, or that run is over",
	"run_exhausted":          "this run has made all the requests that it may; stop, and report what is left to do",
	ledger.RunEnded:          "its run was ended, and nothing ran",
	policy.NotReleased:       "a handle in it stands for a field that may not be sent to that destination",
	"key_reused":             "that key was used with other arguments; use a new key for a new request",
	"too_many_pending":       "too many of your requests wait for a person; wait for one, or cancel one",
	"provider_unavailable":   "the provider could not be asked for the facts, so nothing was done; try again later",
	"expired":                "nobody approved it in time, and nothing ran; submit it again if it is still wanted",
	"undeliverable":          "no code could reach an approver, and nothing ran; tell an administrator",
	"denied_by_approver":     "a person denied this; do not submit it again",
	"canceled":               "you canceled it, and nothing ran",
	"interrupted":            "it was stopped before it began, and nothing ran",
	"settled":                "an operator checked with the provider and recorded the outcome",
}

// answer returns what a request's subject may know of it.
func answer(r *ledger.Request) client.Answer {
	a := client.Answer{ID: r.ID, Action: r.Action, Status: client.Status(r.Status), Reason: r.Reason, Effect: r.Effect, Created: r.Created}
	if r.Body != nil {
		a.Message, a.Result, a.Origin = r.Body.Message, r.Body.Result, r.Body.Origin
	}
	switch {
	case r.Status == ledger.Approved:
		a.Status = client.Running
	case r.Status == ledger.Pending:
		a.Expires = r.Expires
	case r.Status == ledger.Unknown:
		a.Message = "it may or may not have happened; do not repeat it with a new key, and ask for its status later"
	case r.Status == ledger.Done && r.Effect == client.Unconfirmed && a.Result != nil && r.Plugin != "":
		a.Message = "the tool answered; what it did is only its own word"
	case r.Status == ledger.Done:
		a.Message = cmp.Or(map[client.Effect]string{
			client.Confirmed:   "it is done, and was read back",
			client.Unconfirmed: "it was accepted, but is not confirmed; do not repeat it",
			client.Reversed:    "it was accepted, but then failed at the provider; tell a person",
			client.Mismatch:    "what happened differs from what was authorized, so your switch is engaged; tell a person",
		}[r.Effect], "it is done")
	}
	a.Message = cmp.Or(a.Message, advice[r.Reason], "nothing ran")
	return a
}

// answerIn is answer for a caller in a run, which may learn how another run's request ended, but not what it returned.
func answerIn(run string, r *ledger.Request) client.Answer {
	if r.Run != run {
		brief := *r
		brief.Body = nil
		r = &brief
	}
	return answer(r)
}

// maxHold is the longest that the broker keeps a client waiting for a change.
const maxHold = time.Minute

// watch calls read now and after each change, until it returns true, ctx ends, or the time is up.
func (b *Broker) watch(ctx context.Context, within time.Duration, read func(*ledger.Tx) bool) error {
	timeout := time.NewTimer(min(within, maxHold))
	defer timeout.Stop()
	for {
		changed, done := b.ledger.Changed(), false
		if err := b.ledger.Read(func(tx *ledger.Tx) error { done = read(tx); return nil }); done || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-timeout.C:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

// await returns a request once until is true of it, or as it stands when the time is up.
func (b *Broker) await(ctx context.Context, id string, within time.Duration, until func(*ledger.Request) bool) (r *ledger.Request, err error) {
	// A body may be large, so it is read once, at the end.
	err = b.watch(ctx, within, func(tx *ledger.Tx) bool {
		brief := tx.Brief(id)
		return brief == nil || until(brief)
	})
	if err == nil {
		err = b.ledger.Read(func(tx *ledger.Tx) error {
			if r = tx.Request(id); r == nil {
				return notFound(id)
			}
			return nil
		})
	}
	return r, err
}

func notFound(id string) error {
	return wire.Errorf("not_found", "you have no request %.20q; 'list' shows those that you have", id)
}
