package simulator

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/smtp"
	"testing"
)

func dialSMTP(t *testing.T, s *SMTP) *smtp.Client {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AppendCertsFromPEM(s.CertPEM)
	if s.mode == ImplicitTLS {
		return must(smtp.NewClient(must(tls.Dial("tcp", s.Addr, config)), "127.0.0.1"))
	}
	c := must(smtp.Dial(s.Addr))
	equal(t, c.StartTLS(config), nil)
	return c
}

func TestMailNeedsALoginAndSurvivesALostReply(t *testing.T) {
	for _, mode := range []TLSMode{StartTLS, ImplicitTLS} {
		s := must(NewSMTP("", mode))
		t.Cleanup(s.Close)
		s.RejectRecipient("gone@example.com")
		equal(t, dialSMTP(t, s).Mail("a@example.com") != nil, true)
		equal(t, dialSMTP(t, s).Auth(smtp.PlainAuth("", SMTPUser, "wrong", "127.0.0.1")) != nil, true)
		s.DropReplies(1)
		for _, lost := range []bool{true, false} {
			c := dialSMTP(t, s)
			equal(t, c.Auth(smtp.PlainAuth("", SMTPUser, SMTPPassword, "127.0.0.1")), nil)
			equal(t, c.Mail("a@example.com"), nil)
			equal(t, c.Rcpt("gone@example.com") != nil, true)
			equal(t, c.Rcpt("b@example.com"), nil)
			w := must(c.Data())
			must(fmt.Fprint(w, ".dot\r\n"))
			equal(t, w.Close() != nil, lost)
		}
		equal(t, len(s.Emails()), 2)
		equal(t, fmt.Sprint(s.Emails()[0]), "{a@example.com [b@example.com] .dot\n}")
	}
}

func TestOnlyALiteralLoopbackAddressIsAccepted(t *testing.T) {
	for addr, want := range map[string]bool{"127.0.0.1:0": true, "[::1]:0": true, "0.0.0.0:0": false, ":0": false, "localhost:0": false} {
		equal(t, Loopback(addr), want)
	}
}
