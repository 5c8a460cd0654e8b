// Package notifier delivers notices to approvers, and listens for Slack's buttons. Each service has a worker of its own.
package notifier

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"countersign/internal/text/display"
	"countersign/internal/worker/notice"
	"countersign/internal/worker/providers/message"
	"countersign/internal/worker/providers/twilio"
	"countersign/internal/worker/rpc"
)

var send = rpc.Method[notice.Notice, string]{Name: "send notice", Errors: []error{notice.ErrRefused}}

// maxRef bounds what a worker can have the ledger keep of a notice.
const maxRef = 128

// Remote is a notice.Sender that runs in a worker.
type Remote struct{ Worker rpc.Target }

// Send implements notice.Sender.
func (r Remote) Send(ctx context.Context, n notice.Notice) (string, error) {
	ref, err := send.Call(ctx, r.Worker, n)
	if len(ref) > maxRef {
		return "", errors.New("the worker's reply is malformed")
	}
	return ref, err
}

// Serve returns the handlers by which a worker answers a [Remote].
func Serve(s notice.Sender) []rpc.Handler { return []rpc.Handler{send.Handle(s.Send)} }

// plain returns a notice as plain text. The only whole URL in it is the broker's own.
func plain(n notice.Notice) string {
	text := display.Unlink(n.Text)
	if n.Link == "" {
		return text + "\nSee it with: countersign-approve show " + n.Request
	}
	return text + "\n" + n.Link
}

// newClient returns a client that uses no proxy, and follows no redirect with its token.
func newClient() *http.Client {
	return &http.Client{
		Timeout: 15 * time.Second, Transport: &http.Transport{IdleConnTimeout: 30 * time.Second},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// SMS sends notices as texts.
type SMS struct{ Client *twilio.Client }

// textLifetime is how long Twilio may keep trying to deliver a text.
const textLifetime = time.Hour

// Send implements notice.Sender.
func (s SMS) Send(ctx context.Context, n notice.Notice) (string, error) {
	_, err := s.Client.Send(ctx, n.To, n.Title+": "+plain(n), textLifetime)
	return "", err
}

// Email sends notices as mail.
type Email struct{ SMTP message.SMTP }

// Send implements notice.Sender.
func (e Email) Send(ctx context.Context, n notice.Notice) (string, error) {
	err := message.Mail(ctx, e.SMTP, n.To, n.Title, plain(n)+"\n\nThe link grants nothing. Read the whole effect before you approve.\n")
	if err != nil {
		return "", fmt.Errorf("smtp: %w", err)
	}
	return "", nil
}
