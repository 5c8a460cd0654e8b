package simulator

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twilio/twilio-go/client"
	api "github.com/twilio/twilio-go/rest/api/v2010"
	verify "github.com/twilio/twilio-go/rest/verify/v2"
)

const phone = "+15555550100"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

type twilioRig struct {
	*Twilio
	verify   *verify.ApiService
	messages *api.ApiService
	login    *client.Credentials
}

func (r twilioRig) RoundTrip(req *http.Request) (*http.Response, error) {
	req.URL.Scheme, req.URL.Host = "http", strings.TrimPrefix(r.URL, "http://")
	return http.DefaultTransport.RoundTrip(req)
}

func newTwilioRig(t *testing.T, o VerifyOptions) twilioRig {
	r := twilioRig{Twilio: must(NewTwilio("")), login: client.NewCredentials(TwilioAccountSID, TwilioAuthToken)}
	t.Cleanup(r.Close)
	r.Configure(o)
	c := &client.Client{Credentials: r.login, HTTPClient: &http.Client{Transport: r}}
	c.SetAccountSid(TwilioAccountSID)
	r.verify, r.messages = verify.NewApiService(&client.RequestHandler{Client: c}), api.NewApiService(&client.RequestHandler{Client: c})
	return r
}

// outcome is Twilio's error code, or "lost".
func outcome(err error) any {
	if e, ok := errors.AsType[*client.TwilioRestError](err); ok {
		return e.Code
	}
	return "lost"
}

func (r twilioRig) send() any {
	v, err := r.verify.CreateVerification(TwilioVerifyService,
		new(verify.CreateVerificationParams).SetTo(phone).SetChannel("call").SetAmount("5").SetPayee("shop"))
	if err != nil {
		return outcome(err)
	}
	return *v.Sid
}

func (r twilioRig) try(sid any, code, amount string) any {
	v, err := r.verify.CreateVerificationCheck(TwilioVerifyService,
		new(verify.CreateVerificationCheckParams).SetVerificationSid(sid.(string)).SetCode(code).SetAmount(amount).SetPayee("shop"))
	if err != nil {
		return outcome(err)
	}
	return *v.Status
}

func (r twilioRig) cancel(sid any) {
	must(r.verify.UpdateVerification(TwilioVerifyService, sid.(string), new(verify.UpdateVerificationParams).SetStatus("canceled")))
}

func TestPendingCodeIsResentAndWorksOnce(t *testing.T) {
	r := newTwilioRig(t, VerifyOptions{})
	sid := r.send()
	for range 4 {
		equal(t, r.send(), sid)
	}
	equal(t, r.send(), 60203)
	equal(t, len(*must(r.verify.FetchVerification(TwilioVerifyService, sid.(string))).SendCodeAttempts), 5)
	equal(t, r.Codes(phone)[0], r.Code(phone))
	equal(t, r.try(sid, "0000", ""), "pending")
	equal(t, r.try(sid, r.Code(phone), ""), "approved")
	equal(t, r.try(sid, r.Code(phone), ""), 20404)
	equal(t, r.Checks(), 3)
}

func TestFiveWrongCodesLockThePhoneUntilExpiry(t *testing.T) {
	for want, o := range map[any]VerifyOptions{60202: {}, 20404: {ExhaustedCheckIs404: true}} {
		r := newTwilioRig(t, o)
		sid := r.send()
		for range 5 {
			equal(t, r.try(sid, "0000", ""), "pending")
		}
		equal(t, r.try(sid, r.Code(phone), ""), want)
		equal(t, r.send(), 60203)
		r.Advance(codeLifetime)
		equal(t, r.try(sid, r.Code(phone), ""), 20404)
		equal(t, r.try(r.send(), r.Code(phone), ""), "approved")
	}
}

func TestStartAfterCancelFollowsTheOptions(t *testing.T) {
	for _, o := range []VerifyOptions{{}, {ReuseSIDAfterCancel: true}, {ReuseCodeAfterCancel: true}} {
		o.CodeLength = 10
		r := newTwilioRig(t, o)
		sid, code := r.send(), r.Code(phone)
		r.cancel(sid)
		equal(t, len(r.Pending(phone)), 0)
		equal(t, r.try(sid, code, ""), 20404)
		equal(t, r.send() == sid, o.ReuseSIDAfterCancel)
		equal(t, r.Code(phone) == code, o.ReuseSIDAfterCancel || o.ReuseCodeAfterCancel)
	}
}

func TestPSD2CodeIsBoundToItsAmount(t *testing.T) {
	for want, is404 := range map[any]bool{"pending": false, 20404: true} {
		r := newTwilioRig(t, VerifyOptions{PSD2: true, PSD2MismatchIs404: is404})
		equal(t, *must(r.verify.FetchService(TwilioVerifyService)).Psd2Enabled, true)
		sid := r.send()
		equal(t, r.try(sid, r.Code(phone), ""), 60206)
		equal(t, r.try(sid, r.Code(phone), "6"), want)
		equal(t, r.try(sid, r.Code(phone), "5"), "approved")
	}
}

func TestLostCheckReplySpendsTheCode(t *testing.T) {
	r := newTwilioRig(t, VerifyOptions{})
	sid := r.send()
	r.Arm(Fault{Kind: Refuse, Path: "/VerificationCheck"})
	r.Arm(Fault{Kind: DropReply, Path: "/VerificationCheck"})
	for _, want := range []any{20429, "lost", 20404} {
		equal(t, r.try(sid, r.Code(phone), ""), want)
	}
}

func TestEveryAcceptedMessageIsSent(t *testing.T) {
	r := newTwilioRig(t, VerifyOptions{})
	params := new(api.CreateMessageParams).SetTo(phone).SetFrom(TwilioFrom).SetBody("hello")
	r.Arm(Fault{Kind: DropReply})
	_, err := r.messages.CreateMessage(params)
	equal(t, outcome(err), "lost")
	sid := *must(r.messages.CreateMessage(params)).Sid
	equal(t, r.SetMessageStatus(sid, "undelivered"), nil)
	equal(t, *must(r.messages.FetchMessage(sid, nil)).Status, "undelivered")
	r.login.Password = "wrong"
	_, err = r.messages.CreateMessage(params)
	equal(t, outcome(err), 20003)
	equal(t, len(r.Messages(phone)), 2)
}

func reached(t *testing.T, a *Armed) {
	t.Helper()
	select {
	case <-a.Reached():
	case <-time.After(time.Minute):
		t.Fatal("no call reached the fault")
	}
}
