package simulator

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"io"
	"net"
	"net/textproto"
	"slices"
	"strings"
	"sync"
	"time"
)

const maxEmail = 16 << 20

// TLSMode says how an SMTP simulator encrypts.
type TLSMode string

// The TLS modes.
const (
	StartTLS    TLSMode = "starttls"
	ImplicitTLS TLSMode = "implicit"
	NoTLS       TLSMode = "none" // offers AUTH in the clear, which a careful client declines
)

// SMTP simulates a submission server that needs TLS and a sign-in, by default AUTH PLAIN.
type SMTP struct {
	Addr    string // host:port
	CertPEM []byte // self-signed, for loopback and localhost; trust it as a CA

	mode     TLSMode
	tls      *tls.Config
	listener net.Listener
	cancel   context.CancelFunc

	mu         sync.Mutex
	emails     []Email
	rejected   []string
	drops      int
	logins     int
	mechanisms []string
}

// An Email is an accepted message with its envelope.
type Email struct {
	From string   `json:"from"`
	To   []string `json:"to"`
	Data string   `json:"data"` // headers and body, with lines ending in \n
}

// NewSMTP starts an SMTP simulator on a loopback address; "" picks a free port.
func NewSMTP(addr string, mode TLSMode) (*SMTP, error) {
	cert, err := selfSigned()
	if err != nil {
		return nil, err
	}
	l, err := listen(addr)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &SMTP{Addr: l.Addr().String(), mode: mode, listener: l, cancel: cancel, mechanisms: []string{"PLAIN"},
		CertPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}),
		tls:     &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}}
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go s.serve(ctx, conn)
		}
	}()
	return s, nil
}

func selfSigned() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Countersign simulator"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(0, 1, 0),
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

// Close stops the server and its connections.
func (s *SMTP) Close() {
	_ = s.listener.Close()
	s.cancel()
}

// Emails returns the accepted messages, oldest first.
func (s *SMTP) Emails() []Email {
	defer s.lock()()
	all := []Email{}
	for _, e := range s.emails {
		e.To = slices.Clone(e.To)
		all = append(all, e)
	}
	return all
}

// Logins counts the times that a client sent credentials, right or wrong.
func (s *SMTP) Logins() int {
	defer s.lock()()
	return s.logins
}

// OfferAuth sets the mechanisms that the server offers and accepts. It can carry out PLAIN and LOGIN.
func (s *SMTP) OfferAuth(mechanisms ...string) {
	defer s.lock()()
	s.mechanisms = slices.Clone(mechanisms)
}

func (s *SMTP) offered() []string {
	defer s.lock()()
	return s.mechanisms
}

// RejectRecipient makes RCPT answer 550 for address from now on.
func (s *SMTP) RejectRecipient(address string) {
	defer s.lock()()
	s.rejected = append(s.rejected, strings.ToLower(address))
}

// DropReplies accepts the next n messages but hangs up instead of saying so.
func (s *SMTP) DropReplies(n int) {
	defer s.lock()()
	s.drops = n
}

func (s *SMTP) lock() (unlock func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

type smtpSession struct {
	*SMTP
	text                  *textproto.Conn
	secure, authenticated bool
	email                 *Email // set between MAIL and the end of DATA
}

func (s *SMTP) serve(ctx context.Context, conn net.Conn) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	secured := func() *smtpSession {
		return &smtpSession{SMTP: s, text: textproto.NewConn(tls.Server(conn, s.tls)), secure: true}
	}
	c := &smtpSession{SMTP: s, text: textproto.NewConn(conn)}
	if s.mode == ImplicitTLS {
		c = secured()
	}
	for response := "220 localhost ESMTP"; response != ""; {
		err := c.text.PrintfLine("%s", response)
		if err != nil || strings.HasPrefix(response, "221") {
			return
		}
		if response == goAhead {
			c = secured()
		}
		line, err := c.text.ReadLine()
		if err != nil {
			return
		}
		verb, arg, _ := strings.Cut(line, " ")
		response = c.command(strings.ToUpper(verb), arg)
	}
}

const goAhead = "220 Ready to start TLS"

// command returns the response to one command, or "" to hang up.
func (c *smtpSession) command(verb, arg string) string {
	needsTLS := !c.secure && c.mode != NoTLS
	switch {
	case verb == "QUIT":
		return "221 Bye"
	case verb == "NOOP":
		return "250 OK"
	case verb == "RSET", verb == "HELO":
		c.email = nil
		return "250 OK"
	case verb == "EHLO" && needsTLS:
		return "250-localhost\r\n250 STARTTLS"
	case verb == "EHLO":
		return "250-localhost\r\n250-8BITMIME\r\n250 AUTH " + strings.Join(c.offered(), " ")
	case verb == "STARTTLS" && needsTLS:
		return goAhead
	case needsTLS:
		return "530 Send STARTTLS first"
	case verb == "AUTH":
		return c.login(arg)
	case !c.authenticated:
		return "530 Authentication required"
	case verb == "MAIL":
		c.email = &Email{From: bracketed(arg)}
		return "250 OK"
	case verb == "RCPT" && c.email != nil:
		return c.recipient(bracketed(arg))
	case verb == "DATA" && c.email != nil && len(c.email.To) > 0:
		return c.data()
	}
	return "503 Unknown or misplaced command"
}

func bracketed(arg string) string {
	_, rest, _ := strings.Cut(arg, "<")
	address, _, _ := strings.Cut(rest, ">")
	return address
}

func (c *smtpSession) login(arg string) string {
	mechanism, initial, _ := strings.Cut(arg, " ")
	mechanism = strings.ToUpper(mechanism)
	unlock := c.lock()
	c.logins++
	unlock()
	if !slices.Contains(c.offered(), mechanism) {
		return "504 Unrecognized authentication type"
	}
	var user, password string
	switch mechanism {
	case "PLAIN":
		_, credentials, _ := strings.Cut(decoded(initial), "\x00")
		user, password, _ = strings.Cut(credentials, "\x00")
	case "LOGIN":
		user = decoded(initial)
		if initial == "" {
			user = c.prompt("Username:")
		}
		password = c.prompt("Password:")
	}
	c.authenticated = user == SMTPUser && password == SMTPPassword
	if !c.authenticated {
		return "535 Authentication failed"
	}
	return "235 Authenticated"
}

// prompt returns the client's answer to a challenge, or "" if it gave none.
func (c *smtpSession) prompt(challenge string) string {
	if c.text.PrintfLine("334 %s", base64.StdEncoding.EncodeToString([]byte(challenge))) != nil {
		return ""
	}
	line, _ := c.text.ReadLine()
	return decoded(line)
}

// decoded returns "" for what is not base64.
func decoded(s string) string {
	text, err := base64.StdEncoding.DecodeString(s)
	if err != nil {
		return ""
	}
	return string(text)
}

func (c *smtpSession) recipient(address string) string {
	defer c.lock()()
	if address == "" || slices.Contains(c.rejected, strings.ToLower(address)) {
		return "550 No such user"
	}
	c.email.To = append(c.email.To, address)
	return "250 OK"
}

func (c *smtpSession) data() string {
	if c.text.PrintfLine("354 Go ahead") != nil {
		return ""
	}
	data, err := io.ReadAll(io.LimitReader(c.text.DotReader(), maxEmail+1))
	if err != nil || len(data) > maxEmail {
		return ""
	}
	defer c.lock()()
	c.email.Data = string(data)
	c.emails, c.email = append(c.emails, *c.email), nil
	if c.drops > 0 {
		c.drops--
		return ""
	}
	return "250 Queued"
}
