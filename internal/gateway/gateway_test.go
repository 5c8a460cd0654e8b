package gateway_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/go-webauthn/webauthn/protocol"

	"countersign/internal/request/operator"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/phone"
	"countersign/test/testbed"
)

func TestMain(m *testing.M) { brokertest.Main(m) }

func start(t *testing.T) (b *brokertest.Broker, lead *phone.Phone, id string) {
	b = brokertest.StartWithPage(t, testbed.People+testbed.Leads+testbed.LeadsRefunds+"per_day = 500\n"+testbed.OthersRefunds)
	return b, b.SignedIn("lead"), b.Refund("ch_1", "30").Want(client.Pending).ID
}

func TestALinkAloneShowsNothing(t *testing.T) {
	t.Parallel()
	b, lead, id := start(t)
	stranger, forger := b.NewPhone(), b.NewPhone()
	forger.Cookies = []*http.Cookie{{Name: lead.Cookies[0].Name, Value: "guess"}}
	signIn := stranger.Get("/r/nothing1").WantOK("Sign in").Body
	for _, path := range []string{"/", "/live", "/r/" + id} {
		if stranger.Get(path).Body != signIn || forger.Get(path).Body != signIn {
			t.Errorf("%s shows a stranger more than the sign-in", path)
		}
		lead.Get(path).WantOK("30.00 USD")
	}
	stranger.Deny(id, "").WantRefused("not_signed_in")
	stranger.Post("kill", relay.Message{}).WantRefused("not_signed_in")

	others := b.As(brokertest.Other).Refund("ch_2", "40").Want(client.Pending).ID
	if r := lead.Get("/r/" + others); r.Status != http.StatusNotFound || strings.Contains(r.Body+lead.Get("/").Body, "40.00") {
		t.Errorf("lead sees a request that is not theirs: %d %s", r.Status, r.Body)
	}
}

func TestAnotherSiteCanMakeNoRequestAndFrameNoPage(t *testing.T) {
	t.Parallel()
	b, lead, id := start(t)
	for _, origin := range []string{"", "null", "https://evil.example", "http://countersign.example", testbed.Origin + ":444"} {
		elsewhere := *lead
		elsewhere.Origin = origin
		if r := elsewhere.Deny(id, ""); r.Status != http.StatusForbidden {
			t.Errorf("from %q: %d %s", origin, r.Status, r.Body)
		}
	}
	b.As(brokertest.Support).Status(id).Want(client.Pending)
	policy := lead.Get("/").Header.Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "default-src 'none';") || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the content policy is %q", policy)
	}
	if c := lead.Cookies[0]; !c.HttpOnly || !c.Secure || !strings.HasPrefix(c.Name, "__Host-") {
		t.Errorf("the cookie is %v", c)
	}
	lead.Deny(id, "").WantOK()
}

func TestTheAgentGetsADenialsNoteAndTheLogDoesNot(t *testing.T) {
	t.Parallel()
	b, lead, id := start(t)
	lead.Deny(id, strings.Repeat("x", 501)).WantRefused("invalid")
	lead.Deny(id, "refund only\n the mug").WantOK()
	b.As(brokertest.Support).Status(id).WantRefused("denied_by_approver").Says("they wrote: refund only the mug")
	if denial := b.Records(audit.Deny)[0]; denial.By != "lead" || denial.Text == nil || strings.Contains(fmt.Sprint(denial), "mug") {
		t.Errorf("the log has %+v", denial)
	}
	lead.Get("/").WantOK("Nothing waits", "Denied</b> by lead", "of 500.00 USD")
}

func TestStopEngagesTheSwitchAndNothingOnThePageClearsIt(t *testing.T) {
	t.Parallel()
	b, lead, id := start(t)
	lead.Post("kill", operator.Message{By: "admin"}).WantOK(`"by":"lead"`)
	b.As(brokertest.Support).Status(id).WantRefused("killed")
	if r := lead.Post("resume", relay.Message{}); r.Status != http.StatusNotFound {
		t.Errorf("resume: %d", r.Status)
	}
	resume := relay.Message{Message: operator.Message{Op: "resume"}, Session: lead.Cookies[0].Value}
	b.As(brokertest.Gateway).Send(wire.GatewaySocket, resume).WantRefused("invalid")
	lead.Get("/").WantOK("Every agent is stopped")
	b.Refund("ch_2", "1").WantRefused("killed")
	b.WantRefunded(0)
}

func TestStrangersAreLimitedWriteNothingAndStarveNoApprover(t *testing.T) {
	t.Parallel()
	b, lead, id := start(t)
	records, stranger := len(b.Records()), b.NewPhone()
	stranger.Post("signin.finish", relay.Message{Link: strings.Repeat("x", 100<<10)}).WantRefused("too_large")
	statuses := map[int]int{}
	for range 150 {
		statuses[stranger.Post("signin.finish", relay.Message{Nonce: "1.2.3", Proof: stranger.Answer(testbed.Origin, nil)}).Status]++
	}
	if refused := statuses[http.StatusTooManyRequests]; refused == 0 || refused == 150 {
		t.Errorf("the statuses of a stranger's calls are %v", statuses)
	}
	if now := len(b.Records()); now != records {
		t.Errorf("a stranger added %d records", now-records)
	}
	for range 10 {
		lead.Get("/r/" + id).WantOK("30.00 USD")
	}
	lead.Approve(id).WantOK()
	b.WantRefunded(3000)
}

func TestThePageSaysSoWhenTheBrokerIsDown(t *testing.T) {
	t.Parallel()
	b, lead, _ := start(t)
	b.Stop()
	if r := lead.Get("/"); r.Status != http.StatusBadGateway || strings.Contains(r.Body, b.Dir) {
		t.Errorf("%d %s", r.Status, r.Body)
	}
	b.Start()
	lead.Get("/").WantOK("1 waiting")
}

// The broker and the offline verifier share a check that uses only the standard library.
func TestOurCheckOfAnAssertionAgreesWithGoWebAuthn(t *testing.T) {
	challenge := audit.Challenge("lead", audit.Approves, "nonce", nil)
	forURL := base64.RawURLEncoding.EncodeToString
	accepted := 0
	for flags := range 8 {
		for _, origin := range []string{testbed.Origin, "https://other.example", "http://countersign.example"} {
			for _, asked := range [][]byte{challenge, challenge[1:]} {
				for _, spoil := range []byte{0, 1} {
					key := phone.NewPasskey()
					key.Flags = byte(flags)
					proof := key.Answer(origin, asked)
					proof.Signature[20] ^= spoil
					_, ours := proof.Verify(key.Public(), testbed.Origin, challenge)

					parsed, theirs := protocol.ParseCredentialRequestResponseBytes(fmt.Appendf(nil,
						`{"id":%q,"rawId":%[1]q,"type":"public-key","response":{"authenticatorData":%q,"clientDataJSON":%q,"signature":%q}}`,
						forURL(key.Credential), forURL(proof.AuthenticatorData), forURL(proof.ClientData), forURL(proof.Signature)))
					if theirs == nil {
						theirs = parsed.Verify(forURL(challenge), "countersign.example", "", []string{testbed.Origin}, nil, nil,
							protocol.TopOriginExplicitVerificationMode, false, true, true, key.COSE(), protocol.SignaturePolicy{})
					}
					if (ours == nil) != (theirs == nil) {
						t.Errorf("flags %d at %s: ours says %v, and theirs %v", flags, origin, ours, theirs)
					}
					if ours == nil {
						accepted++
					}
				}
			}
		}
	}
	if accepted == 0 {
		t.Error("nothing was accepted")
	}
}
