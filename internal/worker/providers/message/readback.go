package message

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"countersign/internal/text/address"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/providers/twilio"
	"countersign/pkg/client"
)

const (
	pollPeriod = time.Hour // some carriers never report delivery
	firstPoll  = 5 * time.Second
)

// stateMessages puts a recipient's state into words.
var stateMessages = map[string]string{
	accepted:    "Twilio accepted the text, but no delivery has been reported",
	delivered:   "the text was delivered",
	undelivered: "the text was undelivered",
	notSent:     "no text was sent",
	unknown:     "the text may or may not have arrived",
	misdirected: "Twilio shows the text as sent to another phone",
}

// observeTexts confirms only if every text arrived, and reverses only if none can have.
func (s *sender) observeTexts(ctx context.Context, job effect.Job) (effect.Observation, error) {
	to, refs := job.Plan.Destinations, strings.Split(job.Ref, ",")
	if s.sms == nil || len(refs) != len(to) {
		return effect.Observation{}, errors.New("the texts cannot be read back without [twilio] and a SID for each recipient")
	}
	count := map[string]int{}
	var states, details, lines []string
	for i, ref := range refs {
		state, words, err := s.observeText(ctx, job, ref, to[i])
		if err != nil {
			return effect.Observation{}, err
		}
		count[state]++
		states = append(states, state)
		if state != delivered {
			details = append(details, fmt.Sprintf("recipient %d: %s", i+1, state))
			lines = append(lines, fmt.Sprintf("for recipient %d %s", i+1, words))
		}
	}

	seen := effect.Observation{
		Outcome: effect.Outcome{Ref: job.Ref, Result: Result{Kind: kindSMS, Recipients: states}},
		Effect:  client.Unconfirmed,
		Detail:  strings.Join(details, "; "),
	}
	age := time.Since(job.Claimed)
	switch {
	case count[misdirected] > 0:
		seen.Effect = client.Mismatch
	case count[delivered] == len(to):
		seen.Effect = client.Confirmed
		seen.Message = "Twilio reports the text as delivered to every recipient"
		return seen, nil
	case count[undelivered]+count[notSent] == len(to):
		seen.Effect = client.Reversed
		lines = append(lines, "nobody got it")
	case count[accepted] > 0 && age < pollPeriod:
		seen.Again = max(firstPoll, age/2)
		lines = append(lines, "the broker will look again, so check the status later")
	}
	if count[delivered] > 0 {
		lines = append(lines, "the other recipients got it, so leave them out of any new request")
	}
	seen.Message = strings.Join(lines, "; ")
	return seen, nil
}

// observeText returns the state of one recipient's text, and words for it.
func (s *sender) observeText(ctx context.Context, job effect.Job, ref, to string) (state, words string, err error) {
	if ref == notSent || ref == unknown {
		return ref, stateMessages[ref], nil
	}
	sid, created, _ := strings.Cut(ref, refSeparator)
	m, err := s.sms.Fetch(ctx, sid)
	refused, _ := errors.AsType[*twilio.Refused](err)
	if refused != nil && refused.Status == http.StatusNotFound {
		return unknown, stateMessages[unknown], nil
	}
	if err != nil {
		return "", "", err
	}
	state = stateOf(m, to, created, job.Phones)
	if state == undelivered {
		return state, "the text was " + m.Failure(), nil
	}
	return state, stateMessages[state], nil
}

// stateOf judges a text that was meant for to. Created is the difference that Twilio's create reply showed, if one was recorded.
func stateOf(m twilio.Message, to, created string, approvers []string) string {
	alike := address.PhonesAlike(m.To, to)
	switch {
	case m.To == to:
	case created == "" && alike:
		// Twilio reformatted the number after its create reply, or the Ref was stored before differences were.
	// guard "message: a read-back agrees with the create reply"
	case created != difference(to, m.To):
		return misdirected
	case !alike && reachesAny(m.To, approvers):
		return misdirected
	case !alike:
		// Twilio has said so from the start, so it may be a spelling that PhonesAlike does not know. It is no proof of delivery.
		return unknown
	}
	switch {
	case m.Delivered():
		return delivered
	case m.Undelivered():
		return undelivered
	}
	return accepted
}
