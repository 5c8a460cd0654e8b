package message

import (
	"errors"
	"net/smtp"
	"slices"
	"strings"
)

// auth returns PLAIN, which is the standard, unless the server offers LOGIN and not PLAIN.
func (m *mailer) auth(session *smtp.Client) smtp.Auth {
	_, list := session.Extension("AUTH")
	offered := strings.Fields(strings.ToUpper(list))
	if slices.Contains(offered, "LOGIN") && !slices.Contains(offered, "PLAIN") {
		return &loginAuth{answers: []string{m.Username, string(m.Password)}}
	}
	return smtp.PlainAuth("", m.Username, string(m.Password), m.tls.ServerName)
}

// loginAuth is AUTH LOGIN, for one session. It answers prompts by their order, since servers word them differently.
type loginAuth struct {
	answers []string // those not yet given
}

func (*loginAuth) Start(server *smtp.ServerInfo) (mechanism string, initial []byte, err error) {
	// guard "message: AUTH LOGIN needs TLS"
	if !server.TLS {
		return "", nil, errors.New("the connection is not encrypted")
	}
	return "LOGIN", nil, nil
}

func (a *loginAuth) Next(_ []byte, more bool) ([]byte, error) {
	if !more {
		return nil, nil
	}
	if len(a.answers) == 0 {
		return nil, errors.New("the server asks for more than a username and a password")
	}
	answer := a.answers[0]
	a.answers = a.answers[1:]
	return []byte(answer), nil
}
