package twilio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"countersign/internal/worker/verifier"
)

const (
	hex32  = "0123456789abcdef0123456789abcdef"
	oncall = "+15555550100"
)

var challenge = verifier.Challenge{Phone: oncall, Channel: "sms", Amount: "50.00 USD", Payee: "ch_1"}

func settings(baseURL string) Settings {
	return Settings{AccountSID: "AC" + hex32, AuthToken: "secret1", VerifyService: "VA" + hex32, From: "+15555550199", BaseURL: baseURL}
}

func mustNew(t *testing.T, s Settings) *Client {
	t.Helper()
	c, err := New(s)
	if err != nil {
		t.Fatal(err)
	}
	c.firstPause = time.Millisecond
	return c
}

// scripted is for replies that Twilio, and so the simulator, would never give.
func scripted(t *testing.T, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return mustNew(t, settings(server.URL))
}

func replying(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

var approved = fmt.Sprintf(`{"sid":"VE%s","service_sid":"VA%[1]s","to":%q,"status":"approved","valid":true}`, hex32, oncall)

func check(ctx context.Context, c *Client) error {
	return c.Check(ctx, "VE"+hex32, challenge, "493817")
}

// lost reports whether err tells the broker that Twilio may have acted.
func lost(err error) bool {
	for _, definite := range []error{nil, verifier.ErrWrongCode, verifier.ErrGone, verifier.ErrLockedOut, verifier.ErrThrottled, verifier.ErrUndeliverable} {
		if errors.Is(err, definite) {
			return false
		}
	}
	return true
}

func TestNewNamesABadSettingWithoutQuotingIt(t *testing.T) {
	mustNew(t, settings(""))
	for _, tc := range []struct {
		name   string
		change func(*Settings)
	}{
		{"account_sid", func(s *Settings) { s.AccountSID = "secret1" }},
		{"account_sid", func(s *Settings) { s.AccountSID = "SK" + hex32 }},
		{"api_key", func(s *Settings) { s.APIKey = "secret1" }},
		{"auth_token", func(s *Settings) { s.AuthToken = "" }},
		{"auth_token", func(s *Settings) { s.AuthToken = `"secret1"` }},
		{"verify_service", func(s *Settings) { s.VerifyService += "/.." }},
		{"from", func(s *Settings) { s.From = "whatsapp:+15555550199" }},
		{"base_url", func(s *Settings) { s.BaseURL = "https://twilio.example" }},
		{"base_url", func(s *Settings) { s.BaseURL = "http://192.0.2.1" }},
		{"base_url", func(s *Settings) { s.BaseURL = "http://127.0.0.1:secret1@twilio.example" }},
	} {
		s := settings("")
		tc.change(&s)
		if _, err := New(s); err == nil || !strings.Contains(err.Error(), tc.name) || strings.Contains(err.Error(), "secret1") {
			t.Errorf("%+v: %v", s, err)
		}
	}
}

func TestOnlyAnApprovalOfThisVeryVerificationCounts(t *testing.T) {
	if err := check(t.Context(), scripted(t, replying(200, approved))); err != nil {
		t.Fatal(err)
	}
	for name, reply := range map[string]http.HandlerFunc{
		"another verification": replying(200, strings.Replace(approved, "VE0", "VE1", 1)),
		"another service":      replying(200, strings.Replace(approved, "VA0", "VA1", 1)),
		"another phone":        replying(200, strings.Replace(approved, "0100", "0101", 1)),
		"valid but pending":    replying(200, strings.Replace(approved, "approved", "pending", 1)),
		"a new status":         replying(200, strings.Replace(approved, "approved", "verified", 1)),
		"an empty object":      replying(200, "{}"),
		"a 3xx":                replying(300, approved),
		"a 5xx":                replying(500, approved),
		"an endless reply":     replying(200, approved+strings.Repeat(" ", maxReply)),
	} {
		if check(t.Context(), scripted(t, reply)) == nil {
			t.Errorf("%s approved", name)
		}
	}
}

func TestARedirectIsNotFollowed(t *testing.T) {
	var requests atomic.Int32
	err := check(t.Context(), scripted(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	}))
	if !lost(err) || requests.Load() != 1 {
		t.Errorf("%d requests, %v", requests.Load(), err)
	}
}

func TestNoErrorQuotesACode(t *testing.T) {
	for _, reply := range []http.HandlerFunc{
		replying(400, `{"code":60200,"status":400,"message":"Invalid parameter Code: 493817"}`),
		replying(500, `{"code":20500,"status":500,"message":"493817"}`),
		replying(200, `{"date_created":"493817"}`),
		replying(502, `493817`),
	} {
		if err := check(t.Context(), scripted(t, reply)); err == nil || strings.Contains(err.Error(), "493817") {
			t.Errorf("got %v", err)
		}
	}
}

func TestOnlyTwiliosOwnNotFoundEndsAVerification(t *testing.T) {
	if err := scripted(t, replying(404, `{"code":20404}`)).Cancel(t.Context(), "VE"+hex32); err != nil {
		t.Error(err)
	}
	for _, reply := range []http.HandlerFunc{replying(404, "not here"), replying(401, `{"code":20003}`), replying(200, "{}")} {
		if scripted(t, reply).Cancel(t.Context(), "VE"+hex32) == nil {
			t.Error("a verification that may be live counts as canceled")
		}
	}
}

func TestAMalformedSIDNeverReachesAPath(t *testing.T) {
	c := scripted(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was requested", r.URL) })
	_, fetchErr := c.Fetch(t.Context(), "SM"+hex32+"/Media")
	if fetchErr == nil || c.Cancel(t.Context(), oncall) == nil || c.Check(t.Context(), "", challenge, "493817") == nil {
		t.Error("a malformed SID passed")
	}
}

func TestASilentServerHoldsNoCallPastItsContextOrTimeout(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c := scripted(t, func(_ http.ResponseWriter, r *http.Request) {
		_ = r.ParseForm()
		cancel()
		<-r.Context().Done()
	})
	if err := check(ctx, c); !errors.Is(err, context.Canceled) || !lost(err) {
		t.Errorf("canceled: %v", err)
	}
	c.timeout = 50 * time.Millisecond
	if err := check(t.Context(), c); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("timed out: %v", err)
	}
}

func TestARequestThatNeverLeftIsSafeToRepeat(t *testing.T) {
	c := scripted(t, func(http.ResponseWriter, *http.Request) { t.Error("a request arrived") })
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := c.Start(ctx, challenge); !errors.Is(err, verifier.ErrThrottled) || !errors.Is(err, ErrNotSent) {
		t.Error(err)
	}
}

func TestTheWireCarriesOnlyWhatEachOperationNeeds(t *testing.T) {
	t.Setenv("TWILIO_AUTH_TOKEN", "other")
	seen := make(chan string, 1)
	c := scripted(t, func(_ http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		body, _ := io.ReadAll(r.Body)
		seen <- strings.ReplaceAll(fmt.Sprintf("%s:%s %s %s", user, password, r.URL.Path, body), hex32, "")
	})
	c.settings.APIKey = "SK" + hex32
	expect := func(want string) {
		t.Helper()
		if got := <-seen; got != "SK:secret1 "+want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	_, _ = c.Start(t.Context(), challenge)
	expect("/v2/Services/VA/Verifications Channel=sms&To=%2B15555550100")
	_ = check(t.Context(), c)
	expect("/v2/Services/VA/VerificationCheck Code=493817&VerificationSid=VE")
	_ = c.Cancel(t.Context(), "VE"+hex32)
	expect("/v2/Services/VA/Verifications/VE Status=canceled")
	_ = c.Describe(t.Context(), oncall, "a&To=b", false)
	expect("/2010-04-01/Accounts/AC/Messages.json Body=a%26To%3Db&From=%2B15555550199&To=%2B15555550100&ValidityPeriod=120")
}
