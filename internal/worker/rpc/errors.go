package rpc

import (
	"context"
	"errors"
	"slices"
)

// remoteError is a handler's error as it travels.
type remoteError struct {
	Text string
	Is   []int // which of the method's known errors it wraps

	wrapped []error
}

func (e *remoteError) Error() string   { return e.Text }
func (e *remoteError) Unwrap() []error { return e.wrapped }

// known returns a method's errors, and those that every method may carry.
// ErrNotSent is never among them: only the caller's own side can know that.
func known(own []error) []error {
	return slices.Concat([]error{context.Canceled, context.DeadlineExceeded}, own)
}

func flatten(err error, own []error) *remoteError {
	if err == nil {
		return nil
	}
	e := &remoteError{Text: err.Error()}
	for i, target := range known(own) {
		if errors.Is(err, target) {
			e.Is = append(e.Is, i)
		}
	}
	return e
}

func (e *remoteError) rebuild(own []error) error {
	if e == nil {
		return nil
	}
	for i, target := range known(own) {
		if slices.Contains(e.Is, i) {
			e.wrapped = append(e.wrapped, target)
		}
	}
	return e
}
