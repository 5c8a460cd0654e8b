// Package message carries out message.send: an SMS through Twilio or an email
// through SMTP, at most once.
//
// A recipient or a body may hold values that the agent must not see, and
// servers repeat both in their errors. So results, refusals and details name a
// recipient only by position, and a server's answer only by number.
package message

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/providers/twilio"
	"countersign/pkg/action"
	"countersign/pkg/client"
)

// The kinds of message, which are also the resources that a grant names.
const (
	kindSMS   = "sms"
	kindEmail = "email"
)

// errStopped is for a send that the switch or a shutdown ended before anything had left.
var errStopped = effect.Refuse(reasons.ProviderUnavailable, "the broker stopped the request before anything was sent")

// Result is what the agent learns.
type Result struct {
	Kind string `json:"kind"`
	// Recipients has a state for each distinct recipient, in the order given.
	Recipients []string `json:"recipients"`
}

// The states of a recipient.
const (
	accepted    = "accepted" // by the provider; it may still not arrive
	delivered   = "delivered"
	undelivered = "undelivered"
	notSent     = "not_sent"
	unknown     = "unknown" // the reply was lost, or Twilio's record does not show that it went to this phone
	misdirected = "misdirected"
)

type sender struct {
	effect.NoFacts
	sms  *twilio.Client
	mail *mailer
}

// New returns the effect. Without sms or smtp, it refuses messages of that kind.
func New(sms *twilio.Client, smtp *SMTP) (effect.Effect, error) {
	s := &sender{sms: sms}
	if smtp != nil {
		var err error
		s.mail, err = newMailer(*smtp)
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *sender) Name(job effect.Job) (request.Plan, error) { return name(job, s.configured) }

// Unsent names a message as if every provider were set up, and can do nothing else.
type Unsent struct{ effect.Effect }

// Name implements effect.Effect.
func (Unsent) Name(job effect.Job) (request.Plan, error) {
	return name(job, func(string) error { return nil })
}

func name(job effect.Job, configured func(kind string) error) (request.Plan, error) {
	kind, to, err := parseDestinations(job.Call.Args["to"])
	plan := request.Plan{Resolved: action.Resolved{Resource: kind}}
	if err != nil {
		return plan, err
	}
	if err := configured(kind); err != nil {
		return plan, err
	}
	for i, destination := range to {
		// guard "message: no email passes for a notice"
		if slices.ContainsFunc(job.Emails, func(email string) bool { return mailbox(email) == mailbox(destination) }) {
			return plan, effect.Refuse(reasons.ApproverPhone,
				"recipient %d is where an approver gets notices, where only the broker may write; leave it out", i+1)
		}
		if reachesAny(destination, job.Phones) {
			return plan, effect.Refuse(reasons.ApproverPhone,
				"recipient %d could reach an approver's phone, where only the broker may write; leave it out", i+1)
		}
	}
	subject, body := job.Call.Args.Get("subject"), job.Call.Args.Get("body")
	if err := checkContent(kind, subject, body); err != nil {
		return plan, err
	}

	plan.Destinations = to
	plan.Measures = map[string]int64{"max_recipients": int64(len(to))}
	plan.Summary = fmt.Sprintf("send an %s to %s", map[string]string{kindSMS: "SMS", kindEmail: "email"}[kind], to[0])
	if len(to) > 1 {
		plan.Summary += fmt.Sprintf(" and %d more", len(to)-1)
	}
	plan.Preview = []request.Field{{Label: "To", Value: strings.Join(to, ", ")}}
	if kind == kindEmail {
		plan.Preview = append(plan.Preview, request.Field{Label: "Subject", Value: subject})
	}
	plan.Preview = append(plan.Preview, request.Field{Label: "Body", Value: body})
	return plan, nil
}

func (s *sender) configured(kind string) error {
	switch {
	case kind == kindSMS && (s.sms == nil || !s.sms.CanSend()):
		return effect.Refuse(reasons.NotConfigured, "this broker cannot send an SMS; ask its administrator to set from in [twilio]")
	case kind == kindEmail && s.mail == nil:
		return effect.Refuse(reasons.NotConfigured, "this broker cannot send email; ask its administrator to add [smtp]")
	}
	return nil
}

func checkContent(kind, subject, body string) error {
	breaksLine := func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp) }
	switch {
	case strings.TrimSpace(body) == "":
		return effect.Refuse(reasons.InvalidMessage, "--body is empty; give the text")
	case kind == kindSMS && subject != "":
		return effect.Refuse(reasons.InvalidMessage, "an SMS has no subject; leave out --subject")
	case kind == kindSMS && twilio.Length(body) > twilio.MaxText:
		return effect.Refuse(reasons.InvalidMessage, "an SMS holds at most %d characters, and an emoji counts as two; shorten --body", twilio.MaxText)
	case strings.ContainsFunc(subject, breaksLine):
		return effect.Refuse(reasons.InvalidMessage, "--subject holds a line break or another control character; write it on one line")
	}
	return nil
}

func (s *sender) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	if job.Resend {
		// Not a refusal: the earlier attempt may have arrived.
		return effect.Outcome{}, errors.New("a message is never sent twice")
	}
	if err := s.configured(job.Plan.Resource); err != nil {
		return effect.Outcome{}, err
	}
	if len(job.Plan.Destinations) > 0 {
		switch job.Plan.Resource {
		case kindSMS:
			return s.sendTexts(ctx, job)
		case kindEmail:
			return s.mail.send(ctx, job)
		}
	}
	return effect.Outcome{}, effect.Refuse(reasons.InvalidDestination, "the request has no resolved recipient; submit it again")
}

func (s *sender) Observe(ctx context.Context, job effect.Job) (effect.Observation, error) {
	switch {
	case job.Ref == "":
		// Neither provider keeps anything of ours to search by.
		return effect.Observation{}, effect.ErrNoTrace
	case job.Plan.Resource == kindSMS:
		return s.observeTexts(ctx, job)
	}
	return effect.Observation{
		Outcome: effect.Outcome{Ref: job.Ref},
		Effect:  client.Unconfirmed,
		Message: "the mail server accepted the email for every recipient; email cannot be read back, so whether it arrives will stay unknown; do not send it again",
		Detail:  "the mail server accepted it; email cannot be read back",
	}, nil
}
