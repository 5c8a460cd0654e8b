package twilio

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"

	sdk "github.com/twilio/twilio-go/client"
)

const maxReply = 256 << 10

// Refused is Twilio's definite refusal: it did not act.
type Refused struct {
	Status int // HTTP
	Code   int // in Twilio's error dictionary
}

func (r *Refused) Error() string {
	if r.Status == http.StatusUnauthorized {
		return fmt.Sprintf("Twilio refused the credentials (error %d); check account_sid and auth_token", r.Code)
	}
	return fmt.Sprintf("Twilio refused the request (HTTP %d, error %d)", r.Status, r.Code)
}

// deniedAccess reports whether Twilio refused the credentials, or they lack a permission.
func deniedAccess(err error) bool {
	refused, ok := errors.AsType[*Refused](err)
	return ok && (refused.Status == http.StatusUnauthorized || refused.Status == http.StatusForbidden)
}

// ErrNotSent means that the request never left this host. After any error that
// is neither this nor a *Refused, Twilio may have acted.
var ErrNotSent = errors.New("nothing was sent to Twilio")

var errStrangeReply = errors.New("the reply from Twilio does not match the request")

// call runs one SDK operation. The SDK takes no context, so each operation gets
// a handler of its own whose transport carries one.
func call[T any](ctx context.Context, c *Client, operation func(*sdk.RequestHandler) (*T, error)) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	x := &exchange{client: c, ctx: ctx}
	base := &sdk.Client{
		Credentials: sdk.NewCredentials(cmp.Or(c.settings.APIKey, c.settings.AccountSID), c.settings.AuthToken),
		HTTPClient:  &http.Client{Transport: x},
	}
	base.SetAccountSid(c.settings.AccountSID)

	// A literal, because the SDK's constructors let the environment change the host.
	reply, err := operation(&sdk.RequestHandler{Client: base})
	var rest *sdk.TwilioRestError
	switch {
	case err == nil:
		return reply, nil
	case !x.connected.Load():
		// Nothing was exchanged, so this text holds only a host and a cause.
		return nil, fmt.Errorf("%w: %w", ErrNotSent, cmp.Or(x.err, errors.New("the request is malformed")))
	case x.status/100 == 4 && errors.As(err, &rest) && rest.Code != 0:
		return nil, &Refused{Status: x.status, Code: rest.Code}
	case ctx.Err() != nil:
		return nil, fmt.Errorf("no reply from Twilio: %w", ctx.Err())
	case x.status == 0:
		return nil, errors.New("the reply from Twilio was lost")
	}
	return nil, fmt.Errorf("no usable reply from Twilio (HTTP %d)", x.status)
}

// exchange is the transport of one operation, and remembers how far it got.
type exchange struct {
	client    *Client
	ctx       context.Context
	connected atomic.Bool
	status    int
	err       error
}

func (x *exchange) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(httptrace.WithClientTrace(x.ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { x.connected.Store(true) },
	}))
	if u := x.client.simulator; u != nil {
		req.URL.Scheme, req.URL.Host, req.Host = u.Scheme, u.Host, u.Host
	}
	res, err := x.client.transport.RoundTrip(req)
	if err != nil {
		x.err = err
		return nil, err
	}
	stream := res.Body
	defer func() { _ = stream.Close() }()
	x.status = res.StatusCode
	// net/http would post the body again elsewhere, and the SDK takes a 3xx for success.
	if res.StatusCode/100 == 3 {
		return nil, errors.New("redirected")
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, stream, maxReply))
	if err != nil {
		return nil, err
	}
	res.Body = io.NopCloser(bytes.NewReader(body))
	return res, nil
}
