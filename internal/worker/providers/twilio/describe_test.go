package twilio

import (
	"errors"
	"strings"
	"testing"
	"time"

	"countersign/internal/worker/verifier"
	"countersign/test/simulator"
)

const readBack = "/Messages/*"

func TestAnEssentialTextCountsOnlyOnceDelivered(t *testing.T) {
	for _, tc := range []struct {
		delivery simulator.Delivery
		says     string
		looks    int
	}{
		{simulator.Delivery{}, "", 1},
		{simulator.Delivery{Status: "undelivered", ErrorCode: 30034}, "10DLC", 1},
		{simulator.Delivery{Status: "undelivered", ErrorCode: 30032}, "toll-free", 1},
		{simulator.Delivery{Status: "failed", ErrorCode: 30008}, "30008", 1},
		{simulator.Delivery{Status: "queued"}, "no delivery report", deliveryPolls},
		{simulator.Delivery{Status: "sent"}, "no delivery report", deliveryPolls},
		{simulator.Delivery{Status: "something_new"}, "no delivery report", deliveryPolls},
	} {
		c, sim := simulated(t, simulator.VerifyOptions{})
		sim.SetDelivery(tc.delivery)
		err := c.Describe(t.Context(), oncall, "refund", true)
		if looks := sim.Calls("GET", readBack); looks != tc.looks {
			t.Errorf("%+v: %d looks", tc.delivery, looks)
		}
		if tc.says == "" {
			wantErr(t, err, nil)
			wantTrouble(t, c, "")
			continue
		}
		wantErr(t, err, verifier.ErrUndeliverable)
		for _, err := range []error{err, errors.New(c.Trouble().Text)} {
			if err == nil || !strings.Contains(err.Error(), tc.says) || strings.Contains(err.Error(), oncall) {
				t.Errorf("%+v: %v", tc.delivery, err)
			}
		}
	}
}

func TestAnEssentialTextThatCannotBeReadBackDoesNotCount(t *testing.T) {
	c, sim := simulated(t, simulator.VerifyOptions{})
	sim.Arm(simulator.Fault{Kind: simulator.FailBefore, Path: readBack, Times: 2})
	wantErr(t, c.Describe(t.Context(), oncall, "refund", true), nil)

	sim.Arm(simulator.Fault{Kind: simulator.FailBefore, Path: readBack, Times: deliveryPolls})
	if err := c.Describe(t.Context(), oncall, "refund", true); !lost(err) {
		t.Errorf("an outage must be tried again later: %v", err)
	}

	sim.Arm(simulator.Fault{Kind: simulator.Refuse, Path: readBack, Status: 403})
	wantErr(t, c.Describe(t.Context(), oncall, "refund", true), verifier.ErrUndeliverable)
}

func TestNoCodeWaitsForATextThatIsNotEssential(t *testing.T) {
	for _, psd2 := range []bool{false, true} {
		c, sim := simulated(t, simulator.VerifyOptions{PSD2: psd2})
		sim.SetDelivery(simulator.Delivery{Status: "undelivered", ErrorCode: 30034})
		held := sim.Arm(simulator.Fault{Kind: simulator.HoldBefore, Path: readBack})
		// Under PSD2 no text is essential.
		wantErr(t, c.Describe(t.Context(), oncall, "refund", psd2), nil)
		wantTrouble(t, c, "")
		held.Release()
		deadline := time.Now().Add(time.Minute)
		for c.Trouble().String() == "" && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
		wantTrouble(t, c, verifier.ErrUndeliverable.Error())
	}
}

func TestTroubleLastsUntilTheSameKindOfSendSucceeds(t *testing.T) {
	c, sim := simulated(t, simulator.VerifyOptions{})
	sim.Arm(simulator.Fault{Kind: simulator.Refuse, Status: 401})
	sim.Arm(simulator.Fault{Kind: simulator.Refuse})
	for _, want := range []error{verifier.ErrUndeliverable, verifier.ErrThrottled} {
		_, err := c.Start(t.Context(), challenge)
		wantErr(t, err, want)
	}
	wantErr(t, c.Describe(t.Context(), oncall, "refund", true), nil)
	if err := c.Trouble(); !strings.Contains(err.Code, "refused the credentials") {
		t.Errorf("got %v", err)
	}

	sim.SetDelivery(simulator.Delivery{Status: "undelivered"})
	wantErr(t, c.Describe(t.Context(), oncall, "refund", true), verifier.ErrUndeliverable)
	start(t, c, challenge)
	wantTrouble(t, c, verifier.ErrUndeliverable.Error())

	sim.SetDelivery(simulator.Delivery{})
	wantErr(t, c.Describe(t.Context(), oncall, "refund", true), nil)
	wantTrouble(t, c, "")
}

func TestNothingCountsThatTwilioSentToAnotherPhone(t *testing.T) {
	c, sim := simulated(t, simulator.VerifyOptions{})
	sim.Respell(oncall, "+15555550101")
	_, err := c.Start(t.Context(), challenge)
	wantErr(t, err, errOtherPhone)
	wantErr(t, c.Describe(t.Context(), oncall, "refund", true), errOtherPhone)
}

func TestAYesIsForThePhoneThatTheStartReplyNamed(t *testing.T) {
	ch := verifier.Challenge{Phone: "+5215555550100", Spelt: "+525555550100"}
	for to, want := range map[string]error{ch.Phone: nil, ch.Spelt: nil, "+523355550100": errStrangeReply, "": errStrangeReply} {
		c := scripted(t, replying(200, strings.Replace(approved, oncall, to, 1)))
		wantErr(t, c.Check(t.Context(), "VE"+hex32, ch, "493817"), want)
	}
}

// wantTrouble checks that a client's trouble holds some words or, for "", that it has none.
func wantTrouble(t *testing.T, c *Client, message string) {
	t.Helper()
	if got := c.Trouble().String(); !strings.Contains(got, message) || message == "" && got != "" {
		t.Errorf("the trouble is %q, want %q", got, message)
	}
}
