package message

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/mail"
	"net/smtp"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"time"

	"countersign/internal/request/reasons"
	"countersign/internal/text/address"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/rpc"
)

const (
	sessionTimeout = time.Minute
	quitTimeout    = time.Second
	maxReplies     = 1 << 20 // bytes in a whole session
)

const tellAdmin = "tell the broker's administrator"

// SMTP says which mail server to use. TLS with a verified certificate is always required.
type SMTP struct {
	Address     string // host:port
	Username    string // with Password, for AUTH PLAIN or LOGIN; empty for a relay that needs none
	Password    rpc.Exact
	From        string // an address, with or without a display name
	ImplicitTLS bool   // TLS from the first byte, as on port 465, in place of STARTTLS
	RootCAs     []byte // PEM; if set, trusted in place of the system's roots
}

type mailer struct {
	SMTP
	from   *mail.Address
	domain string // the sender's
	tls    *tls.Config
}

func newMailer(s SMTP) (*mailer, error) {
	host, port, err := net.SplitHostPort(s.Address)
	if err != nil || host == "" || port == "" {
		return nil, errors.New("smtp: address must be a host and a port, such as mail.example.com:587")
	}
	if (s.Username == "") != (s.Password == "") {
		return nil, errors.New("smtp: give both username and password, or neither")
	}
	from, ok := address.ParseMailbox(s.From)
	if !ok {
		return nil, errors.New("smtp: from must be one email address, such as support@example.com")
	}
	m := &mailer{SMTP: s, from: from, tls: &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}}
	_, m.domain, _ = strings.Cut(from.Address, "@")
	if len(s.RootCAs) > 0 {
		m.tls.RootCAs = x509.NewCertPool()
		if !m.tls.RootCAs.AppendCertsFromPEM(s.RootCAs) {
			return nil, errors.New("smtp: the root certificates hold no PEM certificate")
		}
	}
	return m, nil
}

// send gives one email to all its recipients or to none. A server delivers
// nothing before the final dot, so every failure up to there is a refusal.
func (m *mailer) send(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	id := url.QueryEscape(job.ID) + "." + url.QueryEscape(job.Ledger)
	outcome, err := m.deliver(ctx, id, job.Plan.Destinations, job.Call.Args.Get("subject"), job.Call.Args.Get("body"))
	refused, _ := errors.AsType[*effect.Refusal](err)
	if refused != nil && refused.Reason == reasons.ProviderUnavailable && errors.Is(ctx.Err(), context.Canceled) {
		// The server is not to blame.
		return effect.Outcome{}, errStopped
	}
	return outcome, err
}

// Mail sends one email of the broker's own, to an address that has been checked.
func Mail(ctx context.Context, s SMTP, to, subject, body string) error {
	m, err := newMailer(s)
	if err != nil {
		return err
	}
	_, err = m.deliver(ctx, rand.Text(), []string{to}, subject, body)
	return err
}

func (m *mailer) deliver(ctx context.Context, id string, to []string, subject, body string) (effect.Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.Address)
	if err != nil {
		return effect.Outcome{}, refusal("the connection", tellAdmin, err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	session, err := m.open(bounded{conn, io.LimitReader(conn, maxReplies)})
	if err != nil {
		return effect.Outcome{}, err
	}
	id = fmt.Sprintf("<%s@%s>", id, m.domain)
	dot, err := m.offer(session, to, compose(m.from, to, id, subject, body))
	if err != nil {
		return effect.Outcome{}, err
	}
	if err := dot.Close(); err != nil {
		if replyCode(err) == 0 {
			return effect.Outcome{}, errors.New("the mail server's reply to the message was lost")
		}
		return effect.Outcome{}, refusal("the message", "change the message or "+tellAdmin, err)
	}
	// The message is accepted, even if QUIT fails.
	_ = conn.SetDeadline(time.Now().Add(quitTimeout))
	_ = session.Quit()
	return effect.Outcome{Ref: id, Result: Result{Kind: kindEmail, Recipients: slices.Repeat([]string{accepted}, len(to))}}, nil
}

// open returns a session that is encrypted and signed in.
func (m *mailer) open(conn net.Conn) (*smtp.Client, error) {
	if m.ImplicitTLS {
		conn = tls.Client(conn, m.tls)
	}
	session, err := smtp.NewClient(conn, m.tls.ServerName)
	if err != nil {
		return nil, refusal("the connection", tellAdmin, err)
	}
	if err := session.Hello(m.domain); err != nil {
		return nil, refusal("the greeting", tellAdmin, err)
	}
	if !m.ImplicitTLS {
		// Whether or not it is offered: someone on the path can remove the offer.
		if err := session.StartTLS(m.tls); err != nil {
			return nil, refusal("STARTTLS", tellAdmin, err)
		}
	}
	if m.Username != "" {
		if err := session.Auth(m.auth(session)); err != nil {
			return nil, refusal("the broker's sign-in", tellAdmin, err)
		}
	}
	return session, nil
}

// offer sends everything but the final dot, which closing its result sends.
func (m *mailer) offer(session *smtp.Client, to []string, text []byte) (io.Closer, error) {
	if err := session.Mail(m.from.Address); err != nil {
		return nil, refusal("the sender", tellAdmin, err)
	}
	for i, recipient := range to {
		if err := session.Rcpt(recipient); err != nil {
			return nil, refusal(fmt.Sprintf("recipient %d", i+1), "correct that address or leave it out", err)
		}
	}
	data, err := session.Data()
	if err == nil {
		_, err = data.Write(text)
	}
	if err == nil {
		err = session.Text.W.Flush()
	}
	if err != nil {
		return nil, refusal("the message", "change the message or "+tellAdmin, err)
	}
	return data, nil
}

// replyCode returns the number of the server's refusal, or 0 if err is not one.
func replyCode(err error) int {
	var reply *textproto.Error
	if errors.As(err, &reply) && reply.Code >= 400 && reply.Code < 600 {
		return reply.Code
	}
	return 0
}

// refusal describes a failure at one step. The advice is for a permanent refusal from the server.
func refusal(step, advice string, err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	code := replyCode(err)
	switch {
	case untrusted:
		return effect.Refuse(reasons.ProviderUnavailable, "the mail server's certificate is not trusted; nothing was sent, so %s", tellAdmin)
	case notTLS:
		return effect.Refuse(reasons.ProviderUnavailable, "the mail server did not answer in TLS; nothing was sent, so %s", tellAdmin)
	case code >= 500:
		return effect.Refuse(reasons.ProviderRefused, "the mail server refused %s (SMTP %d); nothing was sent to anyone, so %s", step, code, advice)
	case code != 0:
		return effect.Refuse(reasons.ProviderUnavailable, "the mail server put off %s (SMTP %d); nothing was sent to anyone, so try again later", step, code)
	}
	return effect.Refuse(reasons.ProviderUnavailable, "the exchange with the mail server broke off at %s; nothing was sent, so try again later", step)
}

// bounded is a connection that reads through a limit, since net/smtp would keep a reply of any length.
type bounded struct {
	net.Conn
	limited io.Reader
}

func (b bounded) Read(p []byte) (int, error) { return b.limited.Read(p) }
