package message

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"countersign/internal/effect"
	"countersign/internal/twilio"
	"countersign/pkg/client"
)

const (
	queueFor  = 15 * time.Minute // the switch cannot recall a queued text, and Twilio would keep one for hours
	followFor = time.Hour        // some carriers never report delivery
	firstLook = 5 * time.Second
)

// sendTexts sends one text to each recipient. The Ref lists, by position and
// joined by commas, each text's SID, or its state if it has none.
func (s *sender) sendTexts(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	to := job.Plan.Destinations
	states := slices.Repeat([]string{notSent}, len(to))
	refs := slices.Clone(states)
	var failure error
	for i, phone := range to {
		m, err := s.sms.Send(ctx, phone, job.Call.Args.Get("body"), queueFor)
		if err == nil {
			states[i], refs[i] = accepted, m.SID
			continue
		}
		var no *twilio.Refused
		if errors.As(err, &no) && no.Status != http.StatusTooManyRequests {
			failure = effect.Refuse(refused, "%s; nothing was sent, so check the number", no)
			continue
		}
		if no != nil || errors.Is(err, twilio.ErrNotSent) {
			failure = effect.Refuse(unavailable, "Twilio is busy or out of reach; nothing was sent, so try again later")
		} else {
			states[i], refs[i], failure = unknown, unknown, err
		}
		// The trouble is not this recipient's, and each further try could be one more unknown.
		break
	}
	if !slices.Contains(states, accepted) {
		return effect.Outcome{}, failure
	}
	return effect.Outcome{Ref: strings.Join(refs, ","), Result: Result{Kind: kindSMS, Recipients: states}}, nil
}

// observeTexts confirms only if every text arrived, and reverses only if none can have.
func (s *sender) observeTexts(ctx context.Context, job effect.Job) (effect.Observation, error) {
	to, states := job.Plan.Destinations, strings.Split(job.Ref, ",")
	if s.sms == nil || len(states) != len(to) {
		return effect.Observation{}, errors.New("the texts cannot be read back without [twilio] and a SID for each recipient")
	}
	count := map[string]int{}
	var details []string
	for i, ref := range states {
		if ref != notSent && ref != unknown {
			m, err := s.sms.Fetch(ctx, ref)
			var no *twilio.Refused
			switch {
			case errors.As(err, &no) && no.Status == http.StatusNotFound:
				states[i] = unknown
			case err != nil:
				return effect.Observation{}, err
			default:
				states[i] = stateOf(m, to[i])
			}
		}
		count[states[i]]++
		if states[i] != delivered {
			details = append(details, fmt.Sprintf("recipient %d: %s", i+1, states[i]))
		}
	}

	seen := effect.Observation{
		Outcome: effect.Outcome{Ref: job.Ref, Result: Result{Kind: kindSMS, Recipients: states}},
		Effect:  client.Unconfirmed,
		Detail:  strings.Join(details, "; "),
	}
	switch age := time.Since(job.Claimed); {
	case count[misdirected] > 0:
		seen.Effect = client.Mismatch
	case count[delivered] == len(to):
		seen.Effect = client.Confirmed
	case count[undelivered]+count[notSent] == len(to):
		seen.Effect = client.Reversed
	case count[accepted] > 0 && age < followFor:
		seen.Again = max(firstLook, age/2)
	}
	return seen, nil
}

func stateOf(m twilio.Message, to string) string {
	if m.To != to {
		return misdirected
	}
	switch m.Status {
	case "delivered", "read":
		return delivered
	case "undelivered", "failed", "canceled":
		return undelivered
	}
	return accepted
}
