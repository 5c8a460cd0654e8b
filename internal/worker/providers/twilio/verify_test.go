package twilio

import (
	"errors"
	"strings"
	"testing"

	"countersign/internal/worker/verifier"
	"countersign/test/simulator"
)

func simulated(t *testing.T, options simulator.VerifyOptions) (*Client, *simulator.Twilio) {
	t.Helper()
	sim, err := simulator.NewTwilio("")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sim.Close)
	sim.Configure(options)
	return mustNew(t, Settings{
		AccountSID: simulator.TwilioAccountSID, AuthToken: simulator.TwilioAuthToken,
		VerifyService: simulator.TwilioVerifyService, From: simulator.TwilioFrom, BaseURL: sim.URL, PSD2: options.PSD2,
	}), sim
}

func start(t *testing.T, c *Client, ch verifier.Challenge) string {
	t.Helper()
	started, err := c.Start(t.Context(), ch)
	if err != nil || !started.Fresh {
		t.Fatalf("%+v, %v", started, err)
	}
	return started.SID
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestACodeApprovesOnce(t *testing.T) {
	for _, channel := range []string{"sms", "call"} {
		c, sim := simulated(t, simulator.VerifyOptions{})
		ch := challenge
		ch.Channel = channel
		sid := start(t, c, ch)
		if texts := sim.Texts(oncall); len(texts) != 1 || texts[0].Channel != channel {
			t.Fatalf("the phone got %+v", texts)
		}
		wantErr(t, c.Check(t.Context(), sid, ch, "0000"), verifier.ErrWrongCode)
		wantErr(t, c.Check(t.Context(), sid, ch, sim.Code(oncall)), nil)
		wantErr(t, c.Check(t.Context(), sid, ch, sim.Code(oncall)), verifier.ErrGone)
		wantErr(t, c.Cancel(t.Context(), sid), nil)
	}
}

func TestAResentCodeIsNotFresh(t *testing.T) {
	c, _ := simulated(t, simulator.VerifyOptions{})
	first := start(t, c, challenge)
	for range 4 {
		if again, err := c.Start(t.Context(), challenge); again.SID != first || again.Fresh || err != nil {
			t.Fatalf("%+v, %v", again, err)
		}
	}
	_, err := c.Start(t.Context(), challenge)
	wantErr(t, err, verifier.ErrLockedOut)
}

func TestACanceledOrExpiredCodeApprovesNothing(t *testing.T) {
	for _, options := range []simulator.VerifyOptions{{}, {CanceledCheckIs200: true}, {ReuseCodeAfterCancel: true}} {
		c, sim := simulated(t, options)
		first := start(t, c, challenge)
		for range 2 {
			wantErr(t, c.Cancel(t.Context(), first), nil)
		}
		if live := sim.Pending(oncall); len(live) != 0 {
			t.Errorf("still live: %v", live)
		}
		second := start(t, c, challenge)
		for _, code := range sim.Codes(oncall) {
			wantErr(t, c.Check(t.Context(), first, challenge, code), verifier.ErrGone)
		}
		sim.Advance(verifier.Lifetime)
		wantErr(t, c.Check(t.Context(), second, challenge, sim.Code(oncall)), verifier.ErrGone)
	}
}

func TestARefusedCancelCountsOnlyIfTheVerificationHasEnded(t *testing.T) {
	c, sim := simulated(t, simulator.VerifyOptions{})
	sid := start(t, c, challenge)
	refuse := simulator.Fault{Kind: simulator.Refuse, Method: "POST", Status: 400, Code: "60200"}
	sim.Arm(refuse)
	if c.Cancel(t.Context(), sid) == nil {
		t.Error("a live verification counts as canceled")
	}
	wantErr(t, c.Cancel(t.Context(), sid), nil)
	sim.Arm(refuse)
	wantErr(t, c.Cancel(t.Context(), sid), nil)
}

func TestFiveWrongCodesLockOutTheRightOne(t *testing.T) {
	for want, options := range map[error]simulator.VerifyOptions{verifier.ErrLockedOut: {}, verifier.ErrGone: {ExhaustedCheckIs404: true}} {
		c, sim := simulated(t, options)
		sid := start(t, c, challenge)
		for range verifier.Tries {
			wantErr(t, c.Check(t.Context(), sid, challenge, "0000"), verifier.ErrWrongCode)
		}
		wantErr(t, c.Check(t.Context(), sid, challenge, sim.Code(oncall)), want)
	}
}

func TestWhatCannotBeACodeIsNotSent(t *testing.T) {
	c, sim := simulated(t, simulator.VerifyOptions{})
	sid := start(t, c, challenge)
	for _, code := range []string{"", "123", "hunter22", "12345678901"} {
		wantErr(t, c.Check(t.Context(), sid, challenge, code), verifier.ErrWrongCode)
	}
	if sim.Checks() != 0 {
		t.Errorf("%d checks arrived", sim.Checks())
	}
}

func TestPSD2BindsTheCodeToAmountAndPayee(t *testing.T) {
	for want, is404 := range map[error]bool{verifier.ErrWrongCode: false, verifier.ErrGone: true} {
		c, sim := simulated(t, simulator.VerifyOptions{PSD2: true, PSD2MismatchIs404: is404})
		sid := start(t, c, challenge)
		if body := sim.Texts(oncall)[0].Body; !strings.Contains(body, "50.00 USD to ch_1") {
			t.Errorf("the phone shows %q", body)
		}
		larger, elsewhere := challenge, challenge
		larger.Amount, elsewhere.Payee = "500.00 USD", "ch_2"
		wantErr(t, c.Check(t.Context(), sid, larger, sim.Code(oncall)), want)
		wantErr(t, c.Check(t.Context(), sid, elsewhere, sim.Code(oncall)), want)
		wantErr(t, c.Check(t.Context(), sid, challenge, sim.Code(oncall)), nil)
	}
}

func TestALostReplyIsNeitherAnAnswerNorSentAgain(t *testing.T) {
	for _, kind := range []simulator.Kind{simulator.DropReply, simulator.FailAfter} {
		c, sim := simulated(t, simulator.VerifyOptions{})
		sim.Arm(simulator.Fault{Kind: kind, Times: 2})
		if _, err := c.Start(t.Context(), challenge); !lost(err) || len(sim.Codes(oncall)) != 1 {
			t.Fatalf("%s: %d codes, %v", kind, len(sim.Codes(oncall)), err)
		}
		if err := c.Check(t.Context(), sim.Pending(oncall)[0], challenge, sim.Code(oncall)); !lost(err) || sim.Checks() != 1 {
			t.Errorf("%s: %d checks, %v", kind, sim.Checks(), err)
		}
	}
}

func TestRefusalsToSendAreToldApart(t *testing.T) {
	for _, tc := range []struct {
		status int
		code   string
		want   error
	}{
		{429, "60212", verifier.ErrThrottled}, {429, "20429", verifier.ErrThrottled}, {429, "60203", verifier.ErrLockedOut},
		{403, "60205", verifier.ErrUndeliverable}, {400, "21610", verifier.ErrUndeliverable}, {401, "20003", verifier.ErrUndeliverable},
	} {
		c, sim := simulated(t, simulator.VerifyOptions{})
		sim.Arm(simulator.Fault{Kind: simulator.Refuse, Status: tc.status, Code: tc.code, Times: 2})
		_, err := c.Start(t.Context(), challenge)
		wantErr(t, err, tc.want)
		wantErr(t, c.Describe(t.Context(), oncall, "refund", true), tc.want)
	}
}

func TestDescribeTextsOnlyWithASender(t *testing.T) {
	c, sim := simulated(t, simulator.VerifyOptions{})
	wantErr(t, c.Describe(t.Context(), oncall, "refund 50.00 USD", false), nil)
	c.settings.From = ""
	wantErr(t, c.Describe(t.Context(), oncall, "another", false), nil)
	if texts := sim.Texts(oncall); len(texts) != 1 || texts[0].Body != "refund 50.00 USD" || texts[0].From != simulator.TwilioFrom {
		t.Errorf("the phone got %+v", texts)
	}
}

func TestServiceReportsHowItIsSetUp(t *testing.T) {
	for _, o := range []simulator.VerifyOptions{{PSD2: true, CodeLength: 8}, {CustomCode: true, CodeLength: 4}} {
		c, _ := simulated(t, o)
		got, err := c.Service(t.Context())
		if want := (Service{Name: "Countersign", CodeLength: o.CodeLength, PSD2: o.PSD2, CustomCode: o.CustomCode}); got != want || err != nil {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}
