package message

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/providers/twilio"
	"countersign/pkg/client"
	"countersign/test/simulator"
)

var phones = []string{"+15555550121", "+15555550122", "+15555550123"}

func texter(t *testing.T) (effect.Effect, *simulator.Twilio) {
	t.Helper()
	sim, err := simulator.NewTwilio("")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sim.Close)
	return mustNew(t, &twilio.Settings{
		AccountSID: simulator.TwilioAccountSID, AuthToken: simulator.TwilioAuthToken, From: simulator.TwilioFrom, BaseURL: sim.URL,
	}, nil), sim
}

func resolved(t *testing.T, e effect.Effect, job effect.Job) effect.Job {
	t.Helper()
	var err error
	if job.Plan, err = e.Name(job); err != nil {
		t.Fatal(err)
	}
	return job
}

// performed returns the job as the broker would pass it to Observe, and the result's states.
func performed(t *testing.T, e effect.Effect, job effect.Job) (effect.Job, string) {
	t.Helper()
	job = resolved(t, e, job)
	out, err := e.Perform(t.Context(), job)
	if err != nil {
		t.Fatal(err)
	}
	job.Ref = out.Ref
	return job, strings.Join(out.Result.(Result).Recipients, " ")
}

func observed(t *testing.T, e effect.Effect, job effect.Job) effect.Observation {
	t.Helper()
	seen, err := e.Observe(t.Context(), job)
	if err != nil || strings.Contains(fmt.Sprint(seen.Result, seen.Detail, seen.Message), "+1555") {
		t.Fatalf("%+v, %v", seen, err)
	}
	return seen
}

func textedTo(sim *simulator.Twilio) (to []string) {
	for _, text := range sim.Texts("") {
		to = append(to, text.To)
	}
	return to
}

func TestATextGoesOnceAndOnlyToThePlansDestinations(t *testing.T) {
	e, sim := texter(t)
	job := resolved(t, e, newJob("", "50% off & more\n€", phones[0], "+1 555 555 0121", phones[1]))
	job.Call.Args["to"] = phones[2:]
	if _, err := e.Perform(t.Context(), job); err != nil {
		t.Fatal(err)
	}
	job.Resend = true
	if _, err := e.Perform(t.Context(), job); err == nil || reasonOf(err) != "" {
		t.Errorf("a resend must stay unknown: %v", err)
	}
	if !slices.Equal(textedTo(sim), phones[:2]) || sim.Texts("")[0].Body != "50% off & more\n€" {
		t.Errorf("sent %+v", sim.Texts(""))
	}
}

func TestATextIsRefusedOnlyIfNoneCanHaveGone(t *testing.T) {
	for _, tc := range []struct {
		fault  simulator.Fault
		reason string
		sent   int
	}{
		{simulator.Fault{Kind: simulator.Refuse, Status: 400, Code: "21610", Times: -1}, string(reasons.ProviderRefused), 0},
		{simulator.Fault{Kind: simulator.Refuse}, string(reasons.ProviderUnavailable), 0},
		{simulator.Fault{Kind: simulator.DropReply}, "", 1},
		{simulator.Fault{Kind: simulator.FailAfter}, "", 1},
		{simulator.Fault{Kind: simulator.DropRequest}, "", 0},
	} {
		e, sim := texter(t)
		tc.fault.Message = "cannot reach " + phones[0]
		sim.Arm(tc.fault)
		job := resolved(t, e, newJob("", "hello", phones...))
		_, err := e.Perform(t.Context(), job)
		if err == nil || reasonOf(err) != tc.reason || strings.Contains(err.Error(), phones[0]) || len(textedTo(sim)) != tc.sent {
			t.Errorf("%+v: sent to %v, %v", tc.fault, textedTo(sim), err)
		}
		if _, err := e.Observe(t.Context(), job); !errors.Is(err, effect.ErrNoTrace) {
			t.Errorf("without a ref: %v", err)
		}
	}
}

func TestALostReplyAfterARefusalIsStillUnknown(t *testing.T) {
	e, sim := texter(t)
	sim.Arm(simulator.Fault{Kind: simulator.Refuse, Status: 400})
	sim.Arm(simulator.Fault{Kind: simulator.DropReply})
	_, err := e.Perform(t.Context(), resolved(t, e, newJob("", "hello", phones...)))
	if err == nil || reasonOf(err) != "" || !slices.Equal(textedTo(sim), phones[1:2]) {
		t.Errorf("sent to %v, %v", textedTo(sim), err)
	}
}

func TestAPartialSendSaysWhichWent(t *testing.T) {
	for kind, want := range map[simulator.Kind]struct {
		states string
		to     []string
	}{
		simulator.Refuse:    {"accepted not_sent accepted", []string{phones[0], phones[2]}},
		simulator.DropReply: {"accepted unknown not_sent", phones[:2]},
	} {
		e, sim := texter(t)
		sim.Arm(simulator.Fault{Kind: kind, Skip: 1, Status: 400})
		job, states := performed(t, e, newJob("", "hello", phones...))
		if states != want.states || !slices.Equal(textedTo(sim), want.to) {
			t.Errorf("%s: %s, sent to %v", kind, states, textedTo(sim))
		}
		if seen := observed(t, e, job); seen.Effect != client.Unconfirmed || seen.Again != 0 || !strings.HasPrefix(seen.Detail, "recipient 2:") {
			t.Errorf("%s: %+v", kind, seen)
		}
	}
}

func TestReadBackFollowsDelivery(t *testing.T) {
	e, sim := texter(t)
	job, _ := performed(t, e, newJob("", "hello", phones[:2]...))
	for _, tc := range []struct {
		statuses string
		want     client.Effect
		again    bool
	}{
		{"delivered delivered", client.Confirmed, false},
		{"undelivered failed", client.Reversed, false},
		{"delivered undelivered", client.Unconfirmed, false},
		{"queued failed", client.Unconfirmed, true},
		{"delivered sent", client.Unconfirmed, true},
	} {
		for i, status := range strings.Fields(tc.statuses) {
			if err := sim.SetMessageStatus(sim.Texts("")[i].SID, status); err != nil {
				t.Fatal(err)
			}
		}
		if seen := observed(t, e, job); seen.Effect != tc.want || (seen.Again > 0) != tc.again {
			t.Errorf("%s: %+v", tc.statuses, seen)
		}
	}
	job.Claimed = job.Claimed.Add(-pollPeriod)
	if seen := observed(t, e, job); seen.Effect != client.Unconfirmed || seen.Again != 0 {
		t.Errorf("followed for ever: %+v", seen)
	}
	job.Plan.Destinations[1] = phones[2]
	if seen := observed(t, e, job); seen.Effect != client.Mismatch {
		t.Errorf("another phone: %+v", seen)
	}
	sim.Arm(simulator.Fault{Kind: simulator.Refuse})
	if _, err := e.Observe(t.Context(), job); err == nil || reasonOf(err) != "" {
		t.Errorf("a failed look must prove nothing: %v", err)
	}
}

func TestReadBackComparesWithTheCreateReply(t *testing.T) {
	const ours, theirs, stranger, approver = "+5215555550150", "+525555550150", "+15555550177", "+15555550100"
	for name, tc := range map[string]struct {
		created, fetched string
		bareSID          bool
		want             client.Effect
	}{
		"respelt":                         {created: theirs, fetched: theirs, want: client.Confirmed},
		"respelt only at first":           {created: theirs, fetched: ours, want: client.Confirmed},
		"respelt, with a bare SID stored": {created: theirs, fetched: theirs, bareSID: true, want: client.Confirmed},
		"respelt, then another area":      {created: theirs, fetched: "+523355550150", want: client.Mismatch},
		"respelt, then another phone":     {created: theirs, fetched: "+525555550151", want: client.Mismatch},
		"another phone later":             {created: ours, fetched: stranger, want: client.Mismatch},
		"an unknown spelling":             {created: stranger, fetched: stranger, want: client.Unconfirmed},
		"an approver's phone":             {created: approver, fetched: approver, want: client.Mismatch},
	} {
		e, sim := texter(t)
		sim.Respell(ours, tc.created)
		job, _ := performed(t, e, newJob("", "hello", ours))
		sid := sim.Texts("")[0].SID
		if tc.bareSID {
			job.Ref = sid
		}
		if err := sim.SetMessageTo(sid, tc.fetched); err != nil {
			t.Fatal(err)
		}
		if seen := observed(t, e, job); seen.Effect != tc.want {
			t.Errorf("%s: %+v", name, seen)
		}
	}
}

func TestReadBackSaysWhoDidNotGetTheText(t *testing.T) {
	e, sim := texter(t)
	sim.Arm(simulator.Fault{Kind: simulator.Refuse, Skip: 1, Status: 400})
	job, _ := performed(t, e, newJob("", "hello", phones...))
	if err := sim.SetMessageStatus(sim.Texts(phones[2])[0].SID, "undelivered"); err != nil {
		t.Fatal(err)
	}
	const want = "for recipient 2 no text was sent; for recipient 3 the text was undelivered (Twilio error 30003); " +
		"the other recipients got it, so leave them out of any new request"
	if seen := observed(t, e, job); seen.Message != want {
		t.Error(seen.Message)
	}
}

func TestARefusedTextBlamesTheNumberOnlyIfTwilioDoes(t *testing.T) {
	for code, want := range map[string]string{"21211": "check the number", "21610": "opted out", "21606": tellAdmin, "20003": tellAdmin} {
		e, sim := texter(t)
		sim.Arm(simulator.Fault{Kind: simulator.Refuse, Status: 400, Code: code})
		_, err := e.Perform(t.Context(), resolved(t, e, newJob("", "hello", phones[0])))
		if reasonOf(err) != string(reasons.ProviderRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", code, err)
		}
	}
}

func TestAStoppedSendDoesNotBlameTheProvider(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	texts, twilioSim := texter(t)
	settings, smtpSim := mailServer(t, simulator.StartTLS)
	for to, e := range map[string]effect.Effect{phones[0]: texts, addresses[0]: mustNew(t, nil, settings)} {
		if _, err := e.Perform(ctx, resolved(t, e, newJob("", "hello", to))); !errors.Is(err, errStopped) {
			t.Errorf("%s: %v", to, err)
		}
	}
	if len(twilioSim.Texts("")) > 0 || len(smtpSim.Emails()) > 0 {
		t.Error("something was sent")
	}
}
