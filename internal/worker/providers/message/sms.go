package message

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/providers/twilio"
)

// queueLifetime is short because the switch cannot recall a queued text, and Twilio would keep one for hours.
const queueLifetime = 15 * time.Minute

// refSeparator stands in a Ref between a text's SID and the difference that Twilio's create reply showed.
const refSeparator = "~"

// sendTexts sends one text to each recipient. The Ref lists, by position and
// joined by commas, each text's refOf, or its state if it has no SID.
func (s *sender) sendTexts(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	to := job.Plan.Destinations
	states := slices.Repeat([]string{notSent}, len(to))
	refs := slices.Clone(states)
	var failure error
	for i, phone := range to {
		m, err := s.sms.Send(ctx, phone, job.Call.Args.Get("body"), queueLifetime)
		if err == nil {
			states[i], refs[i] = accepted, refOf(m, phone)
			continue
		}
		refused, _ := errors.AsType[*twilio.Refused](err)
		if refused != nil && refused.Status != http.StatusTooManyRequests {
			failure = effect.Refuse(reasons.ProviderRefused, "Twilio refused the text (HTTP %d, error %d); nothing was sent, so %s", refused.Status, refused.Code, adviceFor(refused))
			continue
		}
		switch {
		case refused == nil && !errors.Is(err, twilio.ErrNotSent):
			states[i], refs[i] = unknown, unknown
			failure = err
		case errors.Is(ctx.Err(), context.Canceled):
			failure = errStopped
		default:
			failure = effect.Refuse(reasons.ProviderUnavailable, "Twilio is busy or out of reach; nothing was sent, so try again later")
		}
		// The trouble is not this recipient's, and each further try could be one more unknown.
		break
	}
	if !slices.Contains(states, accepted) {
		return effect.Outcome{}, failure
	}
	return effect.Outcome{Ref: strings.Join(refs, ","), Result: Result{Kind: kindSMS, Recipients: states}}, nil
}

// adviceFor blames the number only where Twilio's error dictionary does.
func adviceFor(refused *twilio.Refused) string {
	const invalidNumber, optedOut, notMobile = 21211, 21610, 21614
	switch refused.Code {
	case invalidNumber, notMobile:
		return "check the number"
	case optedOut:
		return "use another way to reach this person, who has opted out of texts"
	}
	return tellAdmin
}

// refOf returns the SID of a text just created, and how Twilio's spelling of the phone differs from ours, if it does.
func refOf(m twilio.Message, to string) string {
	if m.To == to {
		return m.SID
	}
	return m.SID + refSeparator + difference(to, m.To)
}

// difference describes how Twilio's form of a number differs from ours, as the lengths of the common prefix,
// the differing middle and the common suffix. A Ref is logged, so it may contain neither a phone's digits nor
// their hash, which is quickly reversed.
func difference(ours, theirs string) string {
	shorter := min(len(ours), len(theirs))
	start, end := 0, 0
	for start < shorter && ours[start] == theirs[start] {
		start++
	}
	for start+end < shorter && ours[len(ours)-1-end] == theirs[len(theirs)-1-end] {
		end++
	}
	return fmt.Sprintf("%d.%d.%d", start, len(theirs)-start-end, end)
}
