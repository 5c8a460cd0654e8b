package remote

import (
	"context"
	"errors"
	"fmt"

	"countersign/internal/worker/rpc"
	"countersign/internal/worker/verifier"
)

var definite = []error{verifier.ErrWrongCode, verifier.ErrGone, verifier.ErrLockedOut, verifier.ErrThrottled, verifier.ErrUndeliverable}

var (
	startCode   = rpc.Method[verifier.Challenge, verifier.Started]{Name: "start code", Errors: definite}
	checkCode   = rpc.Method[codeCheck, bool]{Name: "check code", Errors: definite}
	cancelCode  = rpc.Method[string, struct{}]{Name: "cancel code", Errors: definite}
	describe    = rpc.Method[description, struct{}]{Name: "describe", Errors: definite}
	codeTrouble = rpc.Method[struct{}, verifier.Trouble]{Name: "trouble"}
)

type codeCheck struct {
	SID       string
	Challenge verifier.Challenge
	Code      string
}

type description struct {
	Phone, Text string
	Essential   bool
}

// Verifier is a verifier.Verifier that runs in a worker.
type Verifier struct{ Worker rpc.Target }

// Start implements verifier.Verifier.
func (v Verifier) Start(ctx context.Context, c verifier.Challenge) (verifier.Started, error) {
	started, err := startCode.Call(ctx, v.Worker, c)
	return started, retryable(err)
}

// Check implements verifier.Verifier. A reply that merely lacks an error approves nothing.
func (v Verifier) Check(ctx context.Context, sid string, c verifier.Challenge, code string) error {
	approved, err := checkCode.Call(ctx, v.Worker, codeCheck{sid, c, code})
	if err == nil && !approved {
		return errMalformed
	}
	return retryable(err)
}

// Cancel implements verifier.Verifier.
func (v Verifier) Cancel(ctx context.Context, sid string) error {
	_, err := cancelCode.Call(ctx, v.Worker, sid)
	return retryable(err)
}

// Describe implements verifier.Verifier.
func (v Verifier) Describe(ctx context.Context, phone, text string, essential bool) error {
	_, err := describe.Call(ctx, v.Worker, description{phone, text, essential})
	return retryable(err)
}

// Trouble asks the worker how its last code and its last text fared.
func (v Verifier) Trouble(ctx context.Context) (verifier.Trouble, error) {
	return codeTrouble.Call(ctx, v.Worker, struct{}{})
}

// retryable marks a call that never reached the worker as one that the provider did not process.
func retryable(err error) error {
	if errors.Is(err, rpc.ErrNotSent) {
		return fmt.Errorf("%w: %w", verifier.ErrThrottled, err)
	}
	return err
}

// ServeVerifier returns the handlers by which a worker answers a [Verifier].
func ServeVerifier(v verifier.Verifier, trouble func() verifier.Trouble) []rpc.Handler {
	var none struct{}
	return []rpc.Handler{
		startCode.Handle(v.Start),
		checkCode.Handle(func(ctx context.Context, c codeCheck) (bool, error) {
			err := v.Check(ctx, c.SID, c.Challenge, c.Code)
			return err == nil, err
		}),
		cancelCode.Handle(func(ctx context.Context, sid string) (struct{}, error) { return none, v.Cancel(ctx, sid) }),
		describe.Handle(func(ctx context.Context, d description) (struct{}, error) {
			return none, v.Describe(ctx, d.Phone, d.Text, d.Essential)
		}),
		codeTrouble.Handle(func(context.Context, struct{}) (verifier.Trouble, error) { return trouble(), nil }),
	}
}
