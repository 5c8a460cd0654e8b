package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"countersign/internal/text/redact"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/egress"
)

// tunnel joins the client to a host, and reads nothing of what passes.
func (x *exchange) tunnel(ctx context.Context, permit egress.Permit) Ending {
	dialling, cancel := context.WithTimeout(ctx, connectWithin)
	defer cancel()
	server, err := x.network.Connect(dialling, permit.Route)
	if err != nil {
		refusal, _ := errors.AsType[*effect.Refusal](egress.Failure(err, x.Method, false, false, nil))
		return x.fail(permit, Ending{Refusal: refusal})
	}
	defer server.Close()
	client, err := hijack(x.writer)
	if err == nil {
		defer client.Close()
		_, _ = io.WriteString(client, established) // If that fails, so does the relay.
		err = relay(ctx, client, server, permit, copyAll)
	}
	return Ending{Status: http.StatusOK, Cut: err != nil}
}

// webSocket completes an upgrade that the server has accepted.
func (x *exchange) webSocket(ctx context.Context, permit egress.Permit, res *http.Response, masker *redact.Masker) error {
	server, upgraded := res.Body.(io.ReadWriteCloser)
	if !upgraded || !x.isWebSocket() {
		return errors.New("the server has switched protocols unasked")
	}
	pass := copyAll
	if masker != nil {
		pass = func(to io.Writer, from io.Reader) error { return maskFrames(to, from, masker) }
	}
	client, err := hijack(x.writer)
	if err != nil {
		return err
	}
	defer client.Close()

	header := replyHeader(res, masker)
	header.Set("Connection", "Upgrade")
	header.Set("Upgrade", "websocket")
	var head bytes.Buffer
	head.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(&head) // A buffer takes all.
	head.WriteString("\r\n")
	if _, err := head.WriteTo(client); err != nil {
		return err
	}
	return relay(ctx, client, server, permit, pass)
}

func copyAll(to io.Writer, from io.Reader) error {
	_, err := io.Copy(to, from)
	return err
}

// relay copies both ways until the server has no more to say, a limit is passed, or ctx ends. pass carries the server's side.
func relay(ctx context.Context, client buffered, server io.ReadWriteCloser, permit egress.Permit, pass func(io.Writer, io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() {
		_ = client.SetDeadline(time.Now())
		_ = server.Close()
	})()
	clientEnded := errors.New("the client has closed the connection")
	go func() {
		if err := copyAll(server, &bounded{client, permit.MaxRequest}); err != nil {
			cancel(err)
			return
		}
		if err := closeWrite(server); err != nil {
			cancel(clientEnded)
		}
	}()
	err := pass(client, &bounded{server, permit.MaxResponse})
	if errors.Is(context.Cause(ctx), clientEnded) {
		return nil
	}
	return err
}
