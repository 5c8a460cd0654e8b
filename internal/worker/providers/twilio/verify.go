package twilio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"

	"countersign/internal/text/address"
	"countersign/internal/worker/verifier"

	sdk "github.com/twilio/twilio-go/client"
	verify "github.com/twilio/twilio-go/rest/verify/v2"
)

var _ verifier.Verifier = (*Client)(nil)

// Entries of Twilio's error dictionary.
const (
	notFound      = 20404
	badParameter  = 60200
	tooManyChecks = 60202
	tooManySends  = 60203
)

var (
	codeShape     = regexp.MustCompile(`^[0-9]{4,10}$`)
	errNoService  = errors.New("twilio: verify_service is not set")
	errOtherPhone = fmt.Errorf("%w: Twilio took the number for another one, so write it as Twilio's logs show it", verifier.ErrUndeliverable)
)

// Service is how the Verify service is set up at Twilio.
type Service struct {
	Name       string
	CodeLength int
	PSD2       bool
	CustomCode bool // whoever starts a verification may choose its code
}

// Service fetches the Verify service.
func (c *Client) Service(ctx context.Context) (Service, error) {
	s, err := callVerify(ctx, c, func(api *verify.ApiService, service string) (*verify.VerifyV2Service, error) {
		return api.FetchService(service)
	})
	if err != nil {
		return Service{}, err
	}
	if value(s.Sid) != c.settings.VerifyService {
		return Service{}, errStrangeReply
	}
	return Service{
		Name: value(s.FriendlyName), CodeLength: s.CodeLength,
		PSD2: value(s.Psd2Enabled), CustomCode: value(s.CustomCodeEnabled),
	}, nil
}

// Start implements verifier.Verifier.
func (c *Client) Start(ctx context.Context, ch verifier.Challenge) (verifier.Started, error) {
	started, err := c.start(ctx, ch)
	c.codes.record(err)
	return started, err
}

func (c *Client) start(ctx context.Context, ch verifier.Challenge) (verifier.Started, error) {
	if !address.IsPhone(ch.Phone) || (ch.Channel != "sms" && ch.Channel != "call") {
		return verifier.Started{}, fmt.Errorf("%w: it needs an E.164 number and the channel sms or call", verifier.ErrUndeliverable)
	}
	params := new(verify.CreateVerificationParams).SetTo(ch.Phone).SetChannel(ch.Channel)
	if c.settings.PSD2 {
		params.SetAmount(ch.Amount).SetPayee(ch.Payee)
	}
	v, err := callVerify(ctx, c, func(api *verify.ApiService, service string) (*verify.VerifyV2Verification, error) {
		return api.CreateVerification(service, params)
	})
	if err != nil {
		return verifier.Started{}, sendFailure(err)
	}
	if !isSID("VE", value(v.Sid)) || value(v.ServiceSid) != c.settings.VerifyService || value(v.To) == "" || value(v.Status) != "pending" {
		return verifier.Started{}, errStrangeReply
	}
	// guard "approval: a code went to the approver's phone"
	if !address.PhonesAlike(*v.To, ch.Phone) {
		return verifier.Started{}, errOtherPhone
	}
	return verifier.Started{SID: *v.Sid, Spelt: *v.To, Fresh: len(value(v.SendCodeAttempts)) == 1}, nil
}

// Check implements verifier.Verifier.
func (c *Client) Check(ctx context.Context, sid string, ch verifier.Challenge, code string) error {
	if !isSID("VE", sid) {
		return verifier.ErrGone
	}
	if !codeShape.MatchString(code) {
		return fmt.Errorf("%w: a code is 4 to 10 digits", verifier.ErrWrongCode)
	}
	// By SID alone: a check by phone would accept whichever code is pending there.
	params := new(verify.CreateVerificationCheckParams).SetVerificationSid(sid).SetCode(code)
	if c.settings.PSD2 {
		params.SetAmount(ch.Amount).SetPayee(ch.Payee)
	}
	v, err := callVerify(ctx, c, func(api *verify.ApiService, service string) (*verify.VerifyV2VerificationCheck, error) {
		return api.CreateVerificationCheck(service, params)
	})
	if refusedWith(err, notFound) || refusedWith(err, badParameter) {
		return fmt.Errorf("%w: %w", verifier.ErrGone, err)
	}
	if err != nil {
		return failure(err)
	}
	samePhone := value(v.To) == ch.Phone || value(v.To) == cmp.Or(ch.Spelt, ch.Phone)
	// guard "approval: Twilio's yes is for this verification"
	if value(v.Sid) != sid || value(v.ServiceSid) != c.settings.VerifyService || !samePhone {
		return errStrangeReply
	}
	switch status := value(v.Status); {
	case status == "approved":
		return nil
	case status == "pending":
		return verifier.ErrWrongCode
	case status == "max_attempts_reached":
		return verifier.ErrLockedOut
	case ended(status):
		return verifier.ErrGone
	}
	return errStrangeReply
}

// Cancel implements verifier.Verifier.
func (c *Client) Cancel(ctx context.Context, sid string) error {
	if !isSID("VE", sid) {
		return errors.New("twilio: that is not a verification SID")
	}
	v, err := callVerify(ctx, c, func(api *verify.ApiService, service string) (*verify.VerifyV2Verification, error) {
		// This endpoint also takes "approved", with no code, so the status is never a parameter.
		return api.UpdateVerification(service, sid, new(verify.UpdateVerificationParams).SetStatus("canceled"))
	})
	var refused *Refused
	if errors.As(err, &refused) && refused.Code != notFound {
		// Twilio does not say how it answers for one that has ended already.
		seen, fetchErr := callVerify(ctx, c, func(api *verify.ApiService, service string) (*verify.VerifyV2Verification, error) {
			return api.FetchVerification(service, sid)
		})
		if refusedWith(fetchErr, notFound) || (fetchErr == nil && value(seen.Sid) == sid && ended(value(seen.Status))) {
			return nil
		}
	}
	switch {
	case refusedWith(err, notFound):
		return nil
	case err != nil:
		return failure(err)
	case value(v.Sid) != sid || !ended(value(v.Status)):
		return errStrangeReply
	}
	return nil
}

func callVerify[T any](ctx context.Context, c *Client, operation func(api *verify.ApiService, service string) (*T, error)) (*T, error) {
	if c.settings.VerifyService == "" {
		return nil, errNoService
	}
	return call(ctx, c, func(h *sdk.RequestHandler) (*T, error) {
		return operation(verify.NewApiService(h), c.settings.VerifyService)
	})
}

func ended(status string) bool {
	switch status {
	case "approved", "canceled", "max_attempts_reached", "deleted", "failed", "expired":
		return true
	}
	return false
}

func refusedWith(err error, code int) bool {
	var refused *Refused
	return errors.As(err, &refused) && refused.Code == code
}

// failure marks the errors that mean the same for every operation.
func failure(err error) error {
	var refused *Refused
	switch {
	case refusedWith(err, tooManyChecks), refusedWith(err, tooManySends):
		return fmt.Errorf("%w: %w", verifier.ErrLockedOut, err)
	case errors.Is(err, ErrNotSent), errors.As(err, &refused) && refused.Status == http.StatusTooManyRequests:
		return fmt.Errorf("%w: %w", verifier.ErrThrottled, err)
	}
	return err
}

// sendFailure is failure for an operation that sends to a phone, where any other definite refusal means that nothing will arrive.
func sendFailure(err error) error {
	var refused *Refused
	if errors.Is(err, errNoService) || errors.Is(err, errBadText) ||
		(errors.As(err, &refused) && refused.Status != http.StatusTooManyRequests) {
		return fmt.Errorf("%w: %w", verifier.ErrUndeliverable, err)
	}
	return failure(err)
}
