package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"countersign/internal/text/address"
	"countersign/internal/worker/providers/twilio"
)

const (
	// maxTextAge is how long a text says anything about the sender.
	maxTextAge = 7 * 24 * time.Hour
	// reportWithin is how long a delivery report may take before its absence counts.
	reportWithin = time.Minute

	registerSender = "register the number in from for A2P 10DLC (or toll-free verification) in the Twilio console, then have a text sent and run this again"
	seeMessageLog  = "look up the text in the Twilio console's message log, and check the number"
)

// texts judges the sender by the last text to each of its recent recipients. It sends nothing.
func (e *exam) texts(ctx context.Context, client *twilio.Client) {
	if !client.CanSend() || e.failed("twilio") {
		return
	}
	recent, err := client.Recent(ctx)
	if err != nil {
		e.add("texts", Warn, "the sender's recent texts could not be read: "+err.Error(),
			"let the key list and read messages, since the broker must learn whether a text has arrived")
		return
	}
	latest := latestTexts(recent, time.Now())
	if len(latest) > 0 && latest[0].SenderBlocked() {
		e.add("texts", Fail, "the sender's last text was "+latest[0].Failure(), registerSender)
		return
	}

	before := len(e.findings)
	delivered := 0
	for _, m := range latest {
		approver := e.approverOf(m.To)
		fix := seeMessageLog
		if m.SenderBlocked() {
			fix = registerSender
		}
		switch {
		case m.Delivered():
			delivered++
		case m.Undelivered() && approver != "":
			e.add("texts", Fail, fmt.Sprintf("the last text to approver %s was %s", approver, m.Failure()), fix)
		case m.Undelivered():
			e.add("texts", Warn, fmt.Sprintf("text %s was %s", m.SID, m.Failure()), fix)
		case approver != "" && !e.config.Twilio.PSD2:
			e.add("texts", Warn, fmt.Sprintf("the last text to approver %s has no delivery report, which a reusable approval or a shared account needs", approver),
				"check that the phone is on; if its carrier sends no reports, use psd2 under [twilio]")
		}
	}
	switch {
	case len(e.findings) > before:
	case delivered == 0:
		e.add("texts", Skip, "no recent text has a delivery report, so delivery is untested",
			"run this again after the first approval; a US sender needs A2P 10DLC registration first")
	default:
		e.pass("texts", "the sender's recent texts were delivered, as far as carriers have reported")
	}
}

// latestTexts returns each recipient's last text, newest first. It passes over those that are too old or too new to judge.
func latestTexts(recent []twilio.Message, now time.Time) []twilio.Message {
	var latest []twilio.Message
	seen := map[string]bool{}
	for _, m := range recent {
		age := now.Sub(m.Created)
		underWay := !m.Delivered() && !m.Undelivered() && age < reportWithin
		if age > maxTextAge || underWay || seen[m.To] {
			continue
		}
		seen[m.To] = true
		latest = append(latest, m)
	}
	return latest
}

// approverOf returns the first by name of the approvers who have this phone, or "".
func (e *exam) approverOf(phone string) string {
	if e.policy == nil {
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(e.policy.Approvers)) {
		if address.PhonesAlike(e.policy.Approvers[name].Phone, phone) {
			return name
		}
	}
	return ""
}
