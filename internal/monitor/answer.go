package monitor

import (
	"cmp"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/pkg/action"
	"countersign/pkg/client"
)

// answer returns what a request's subject may know of it.
func answer(r *request.Request) client.Answer {
	a := client.Answer{ID: r.ID, Action: r.Action, Status: client.Status(r.Status), Reason: string(r.Reason), Effect: r.Effect, Created: r.Created}
	if spec, _ := action.Lookup(r.Action); spec.NoReadBack && !r.Traits.ReadsBack && a.Effect == client.Confirmed {
		a.Effect = client.Unconfirmed
	}
	if r.PaidAfterAll {
		a.Status, a.Reason, a.Effect = client.Done, string(reasons.Unrecorded), client.Unconfirmed
		a.Message = "it was recorded as failed, but reconciling found that the provider made the payment; do not repeat it, and tell a person"
		return a
	}
	var own string // the effect's or the door's own words
	if r.Body != nil {
		own, a.Result, a.Origin = r.Body.Message, r.Body.Result, r.Body.Origin
	}
	switch r.Status {
	case request.Pending:
		a.Expires, a.Message = r.Expires, r.Reason.Advice()
		if r.Carried {
			a.Message = "a person must approve this, and nothing was sent; repeat exactly the same request, which waits again and goes through once it is approved"
		}
	case request.Approved, request.Running:
		a.Status, a.Message = client.Running, cmp.Or(r.Reason.Advice(), reasons.Allowed.Advice())
		if r.Carried && r.Status == request.Approved {
			a.Message = "it is approved, and is sent once: now if the agent's program still waits, or else when that repeats it"
		}
	case request.Unknown:
		a.Message = unknownWords(r, own)
	case request.Done:
		a.Message = doneWords(r, a.Effect, own)
	default:
		a.Message = cmp.Or(own, r.Reason.Advice(), endedWords(r))
		if r.Key != "" && r.Reason != reasons.DeniedByApprover {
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
	case r.Reason == reasons.Settled:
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
