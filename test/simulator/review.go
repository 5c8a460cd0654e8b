package simulator

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Rule is what an account's own approval rule does to a payment.
type Rule string

// The rules.
const (
	NoRule          Rule = ""
	RequireApproval Rule = "require_approval" // answer 403, and keep the call for a reviewer
	Block           Rule = "block"            // answer 403, and drop it
)

// Review is a reviewer's answer to a held call.
type Review string

// The answers. Whether Stripe keeps a held call's metadata is not documented, so both ways are here.
const (
	Approve         Review = "approve"
	ApproveUntagged Review = "approve_untagged"
	Reject          Review = "reject"
)

const holdLifetime = 14 * 24 * time.Hour

type heldCall struct {
	request *http.Request
	create  func(*http.Request, string) reply
	at      time.Time
}

// withRule wraps a handler that makes a payment, so that the account's approval rule is applied first.
func (s *Stripe) withRule(create func(*http.Request, string) reply) func(*http.Request, string) reply {
	return func(r *http.Request, id string) reply {
		s.expireHeld()
		charge := r.Form.Get("charge")
		sameCharge := func(h *heldCall) bool { return h.request.Form.Get("charge") == charge }
		switch {
		case charge != "" && slices.ContainsFunc(s.held, sameCharge):
			return s.failure(400, "", "A refund of this payment is waiting for a reviewer")
		case s.options.Rule == Block:
			return s.failure(403, "action_blocked", "A rule of this account blocks the action")
		case s.options.Rule == RequireApproval:
			s.held = append(s.held, &heldCall{r.Clone(context.Background()), create, s.now()})
			return s.failure(403, "approval_required", "The action will be carried out if a reviewer approves it")
		}
		return create(r, id)
	}
}

func (s *Stripe) setRule(rule Rule) error {
	defer s.lock()()
	if !slices.Contains([]Rule{NoRule, RequireApproval, Block}, rule) {
		return errors.New("the rule must be require_approval, block or empty")
	}
	s.options.Rule = rule
	return nil
}

func (s *Stripe) expireHeld() {
	s.held = slices.DeleteFunc(s.held, func(h *heldCall) bool { return s.now().Sub(h.at) >= holdLifetime })
}

// Held returns how many calls wait for a reviewer.
func (s *Stripe) Held() int {
	defer s.lock()()
	s.expireHeld()
	return len(s.held)
}

// Review answers the oldest held call. An approved one is carried out at once, and its idempotency key still replays the 403.
func (s *Stripe) Review(answer Review) error {
	defer s.lock()()
	s.expireHeld()
	if !slices.Contains([]Review{Approve, ApproveUntagged, Reject}, answer) {
		return errors.New("the answer must be approve, approve_untagged or reject")
	}
	if len(s.held) == 0 {
		return errors.New("no call is waiting for a reviewer")
	}
	h := s.held[0]
	s.held = s.held[1:]
	if answer == Reject {
		return nil
	}
	if answer == ApproveUntagged {
		dropMetadata(h.request.Form)
	}
	h.create(h.request, "") // Nobody gets this reply, even if it is an error.
	return nil
}

func dropMetadata(form url.Values) {
	maps.DeleteFunc(form, func(param string, _ []string) bool { return strings.HasPrefix(param, "metadata[") })
}
