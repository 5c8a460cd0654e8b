package monitor

import (
	"cmp"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

const (
	unknownAccount   = "unknown_account"
	settledByHand    = "settled"
	deniedByApprover = "denied_by_approver"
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
	deniedByApprover:         "a person denied this; do not submit it again",
	"canceled":               "you canceled it, and nothing ran",
	"interrupted":            "it was stopped before it began, and nothing ran",
	settledByHand:            "an operator recorded that it did not happen",
	policy.NoApprover:        "this needs a person, and your grant names nobody to ask; hand it to a person",
	tooMuchStored:            "the broker holds as much for you as it may, so nothing was done; large arguments and results are let go 15 minutes after their request ends or is canceled, and the count of all else starts afresh at midnight UTC; tell an administrator if that is too late",
	tooManyUnknown:           "too many of your outcomes are unknown, so nothing was done; ask an operator to settle them",
	tooMuchWork:              "your calls have kept the broker too busy, so this one was not looked at; wait a minute, then try again",
	ledger.BadRecord:         "what was stored of it is damaged, and nothing ran; tell an administrator",
	"internal_error":         "the broker met a bug as it looked at this, and nothing ran; tell an administrator",
}

// answer returns what a request's subject may know of it.
func answer(r *request.Request) client.Answer {
	a := client.Answer{ID: r.ID, Action: r.Action, Status: client.Status(r.Status), Reason: r.Reason, Effect: r.Effect, Created: r.Created}
	if spec, _ := action.Lookup(r.Action); spec.NoReadBack && a.Effect == client.Confirmed {
		a.Effect = client.Unconfirmed
	}
	if r.PaidAfterAll {
		a.Status, a.Reason, a.Effect = client.Done, "unrecorded", client.Unconfirmed
		a.Message = "it was recorded as failed, but reconciling found that the provider made the payment; do not repeat it, and tell a person"
		return a
	}
	var own string // the effect's or the door's own words
	if r.Body != nil {
		own, a.Result, a.Origin = r.Body.Message, r.Body.Result, r.Body.Origin
	}
	switch r.Status {
	case request.Pending:
		a.Expires, a.Message = r.Expires, advice[r.Reason]
	case request.Approved, request.Running:
		a.Status, a.Message = client.Running, cmp.Or(advice[r.Reason], advice[policy.Allowed])
	case request.Unknown:
		a.Message = unknownWords(r, own)
	case request.Done:
		a.Message = doneWords(r, a.Effect, own)
	default:
		a.Message = cmp.Or(own, advice[r.Reason], endedWords(r))
		if r.Key != "" && r.Reason != deniedByApprover {
			a.Message += "; its --key will always return this answer, so another try needs a new one"
		}
	}
	return a
}

// endedWords stands in for an effect's own words, which a list does not have.
func endedWords(r *request.Request) string {
	if r.Claimed.IsZero() {
		return "nothing ran"
	}
	return "it was tried, and failed"
}

func unknownWords(r *request.Request, own string) string {
	warning := "do not repeat it with a new key"
	if r.Key == "" && r.Digest == "" { // Nothing would know a repeat for one.
		warning = "do not repeat it, since that would be carried out anew"
	}
	switch {
	case r.Deferred:
		return cmp.Or(own, "the provider has kept it, and may yet carry it out; "+warning+", and ask for its status later")
	case r.Due.IsZero():
		return "it may or may not have happened, and the broker cannot find out; " + warning + ", and ask an operator to settle it"
	}
	return "it may or may not have happened; " + warning + ", and ask for its status later"
}

func doneWords(r *request.Request, effect client.Effect, own string) string {
	spec, _ := action.Lookup(r.Action)
	switch {
	case effect == client.Mismatch:
		return "what happened differs from what was authorized, so your switch was engaged; tell a person"
	case own != "":
		return own
	case effect == client.Reversed:
		return "it was accepted, but then failed or was undone at the provider; tell a person"
	case effect == client.Confirmed && spec.Read:
		return "it was read"
	case effect == client.Confirmed:
		return "it is done, and was read back"
	case r.Reason == settledByHand:
		return "an operator recorded that it happened; the broker did not read it back"
	case spec.Portable:
		return "it was accepted, but is not confirmed; do not repeat it"
	}
	return "nothing was read back; ask for its status to learn what happened"
}

// repeated returns the answer to a call that turned out to repeat r.
func repeated(r *request.Request) client.Answer {
	a := answer(r)
	a.Repeat = true
	nothing := "nothing new was done"
	if r.Amount.Minor > 0 {
		nothing = "no new money moved"
	}
	a.Message = "this repeats an earlier request, so " + nothing + "; of that one: " + a.Message
	if r.Status == request.Done && r.Effect != client.Mismatch {
		a.Message += "; if you do mean a second one, give it a --key of its own"
	}
	return a
}
