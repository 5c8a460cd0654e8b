package message

import (
	"context"
	"io"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/mail"
	"net/smtp"
	"slices"
	"strings"
	"testing"

	"countersign/internal/request/reasons"
	"countersign/pkg/client"
	"countersign/test/simulator"
)

var addresses = []string{"a@customers.example", "b@customers.example"}

func mailServer(t *testing.T, mode simulator.TLSMode) (*SMTP, *simulator.SMTP) {
	t.Helper()
	sim, err := simulator.NewSMTP("", mode)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sim.Close)
	return &SMTP{
		Address: sim.Addr, Username: simulator.SMTPUser, Password: simulator.SMTPPassword,
		From: "Support <support@shop.example>", ImplicitTLS: mode == simulator.ImplicitTLS, RootCAs: sim.CertPEM,
	}, sim
}

func TestAnEmailArrivesOverEitherKindOfTLS(t *testing.T) {
	for _, mode := range []simulator.TLSMode{simulator.StartTLS, simulator.ImplicitTLS} {
		settings, sim := mailServer(t, mode)
		e := mustNew(t, nil, settings)
		job, states := performed(t, e, newJob("Your refund", "hello", "Buyer <A@customers.example>", addresses[1]))
		emails := sim.Emails()
		if len(emails) != 1 || emails[0].From != "support@shop.example" || !slices.Equal(emails[0].To, addresses) || states != "accepted accepted" {
			t.Fatalf("%s: %s, %+v", mode, states, emails)
		}
		if data := emails[0].Data; !strings.Contains(data, "\nMessage-ID: <k7m2.ledger1@shop.example>\n") || strings.Contains(data, "Buyer") {
			t.Errorf("%s: %s", mode, data)
		}
		if seen := observed(t, e, job); seen.Effect != client.Unconfirmed || seen.Again != 0 {
			t.Errorf("%s: %+v", mode, seen)
		}
	}
}

func TestTheReaderSeesExactlyTheSubjectAndBody(t *testing.T) {
	const headers = 8
	body := "Bcc: c@evil.example\n\n.\nRCPT TO:<c@evil.example>\n..\n=41 € \x00 \n" + strings.Repeat("x", 2000) + "\n"
	for _, subject := range []string{
		"Your refund", "", "=?utf-8?q?Something_else?=", strings.Repeat("é返🙂", 55), "Hi\r\nBcc: c@evil.example",
	} {
		settings, sim := mailServer(t, simulator.StartTLS)
		e := mustNew(t, nil, settings)
		job := resolved(t, e, newJob("", body, addresses[0]))
		job.Call.Args["subject"][0] = subject // after Name, so that the encoding alone must hold
		if _, err := e.Perform(t.Context(), job); err != nil {
			t.Fatal(err)
		}
		emails := sim.Emails()
		if len(emails) != 1 || !slices.Equal(emails[0].To, addresses[:1]) {
			t.Fatalf("got %+v", emails)
		}
		m, err := mail.ReadMessage(strings.NewReader(emails[0].Data))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := new(mime.WordDecoder).DecodeHeader(m.Header.Get("Subject")); got != subject || err != nil || len(m.Header) != headers {
			t.Errorf("%q became %q, %v", subject, m.Header, err)
		}
		if got, err := io.ReadAll(quotedprintable.NewReader(m.Body)); string(got) != body || err != nil {
			t.Errorf("the body became %q, %v", got, err)
		}
		for line := range strings.Lines(emails[0].Data) {
			if len(line) > 78 {
				t.Errorf("a long line: %s", line)
			}
		}
	}
}

func TestNothingIsSentWithoutVerifiedTLS(t *testing.T) {
	stranger, _ := mailServer(t, simulator.StartTLS)
	for _, mode := range []simulator.TLSMode{simulator.NoTLS, simulator.StartTLS, simulator.ImplicitTLS} {
		settings, sim := mailServer(t, mode)
		settings.RootCAs = stranger.RootCAs
		e := mustNew(t, nil, settings)
		_, err := e.Perform(t.Context(), resolved(t, e, newJob("", "hello", addresses...)))
		cause := "certificate"
		if mode == simulator.NoTLS {
			cause = "STARTTLS"
		}
		if reasonOf(err) == "" || !strings.Contains(err.Error(), cause) || sim.Logins() != 0 || len(sim.Emails()) != 0 {
			t.Errorf("%s: %d logins, %d emails, %v", mode, sim.Logins(), len(sim.Emails()), err)
		}
	}
}

func TestOneRejectedRecipientStopsTheWholeEmail(t *testing.T) {
	settings, sim := mailServer(t, simulator.StartTLS)
	sim.RejectRecipient(addresses[1])
	e := mustNew(t, nil, settings)
	_, err := e.Perform(t.Context(), resolved(t, e, newJob("", "hello", addresses...)))
	if reasonOf(err) != string(reasons.ProviderRefused) || len(sim.Emails()) != 0 {
		t.Fatalf("%d emails, %v", len(sim.Emails()), err)
	}
	if text := err.Error(); !strings.Contains(text, "recipient 2 (SMTP 550)") || strings.Contains(text, "@") || strings.Contains(text, "No such user") {
		t.Error(text)
	}
}

func TestALostReplyToTheFinalDotIsUnknown(t *testing.T) {
	settings, sim := mailServer(t, simulator.StartTLS)
	sim.DropReplies(1)
	e := mustNew(t, nil, settings)
	_, err := e.Perform(t.Context(), resolved(t, e, newJob("", "hello", addresses...)))
	if err == nil || reasonOf(err) != "" || len(sim.Emails()) != 1 {
		t.Errorf("%d emails, %v", len(sim.Emails()), err)
	}
}

func TestASilentMailServerHoldsNothingPastItsContext(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		if conn, err := listener.Accept(); err == nil {
			t.Cleanup(func() { _ = conn.Close() })
			_, _ = io.WriteString(conn, "220 ready\r\n")
			_, _ = conn.Read(make([]byte, 1))
		}
	}()
	e := mustNew(t, nil, &SMTP{Address: listener.Addr().String(), From: "support@shop.example"})
	if _, err := e.Perform(ctx, resolved(t, e, newJob("", "hello", addresses...))); reasonOf(err) != string(reasons.ProviderUnavailable) {
		t.Error(err)
	}
}

func TestAuthLoginWorksOnlyOverTLS(t *testing.T) {
	for mode, want := range map[simulator.TLSMode]int{simulator.StartTLS: 1, simulator.ImplicitTLS: 1, simulator.NoTLS: 0} {
		settings, sim := mailServer(t, mode)
		sim.OfferAuth("XOAUTH2", "LOGIN")
		e := mustNew(t, nil, settings)
		_, err := e.Perform(t.Context(), resolved(t, e, newJob("", "hello", addresses...)))
		if sim.Logins() != want || len(sim.Emails()) != want {
			t.Errorf("%s: %d logins, %d emails, %v", mode, sim.Logins(), len(sim.Emails()), err)
		}
	}
	if _, _, err := new(loginAuth).Start(&smtp.ServerInfo{Name: "localhost"}); err == nil {
		t.Error("LOGIN starts in the clear")
	}
}

func TestAFaultInTheMailSettingsIsForTheAdministrator(t *testing.T) {
	for name, spoil := range map[string]func(*SMTP, *simulator.SMTP){
		"a wrong password":      func(s *SMTP, sim *simulator.SMTP) { s.Password = "rolled"; sim.OfferAuth("LOGIN") },
		"no mechanism of ours":  func(_ *SMTP, sim *simulator.SMTP) { sim.OfferAuth("XOAUTH2") },
		"the wrong kind of TLS": func(s *SMTP, _ *simulator.SMTP) { s.ImplicitTLS = true },
	} {
		settings, sim := mailServer(t, simulator.StartTLS)
		spoil(settings, sim)
		e := mustNew(t, nil, settings)
		_, err := e.Perform(t.Context(), resolved(t, e, newJob("", "hello", addresses...)))
		if reasonOf(err) == "" || !strings.HasSuffix(err.Error(), tellAdmin) || len(sim.Emails()) > 0 {
			t.Errorf("%s: %d emails, %v", name, len(sim.Emails()), err)
		}
	}
}
