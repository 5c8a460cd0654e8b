// Package rpc carries calls between the broker and a worker, in either direction.
//
// A [Line] is a socket on which a caller sends further sockets, each of which carries one call at a time: a request and
// its reply, as JSON with any open files beside it. So calls share no queue, and one that is large, slow or malformed
// affects no other. Closing the caller's side for writing cancels the call.
package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"

	"countersign/internal/request/wire"
)

// The ways in which a call can fail without an answer from its handler.
var (
	// ErrNotSent means that the handler did not run, and never will.
	ErrNotSent = errors.New("the call did not reach the worker")
	// ErrClosed is ErrNotSent because the other end of the line is gone.
	ErrClosed = fmt.Errorf("%w: it has ended", ErrNotSent)
	// ErrLost means that the handler may have done any part of its work.
	ErrLost = errors.New("the worker gave no answer")
	// ErrPanicked is ErrLost because the handler panicked.
	ErrPanicked = fmt.Errorf("%w: it met a bug", ErrLost)
)

// Target is where a call goes: a [Line], or a worker that is started when it is needed.
type Target interface {
	// Use runs call with a line. If there is none, its error wraps ErrNotSent.
	Use(ctx context.Context, call func(*Line) error) error
}

// Use implements Target.
func (l *Line) Use(_ context.Context, call func(*Line) error) error { return call(l) }

// Method is one kind of call. Both ends use the same value.
type Method[Args, Reply any] struct {
	Name string
	// Errors are those that errors.Is still finds on the caller's side. Of any other, only the text arrives.
	Errors []error
}

// Attached lets a struct of arguments, or a reply, carry open files. The receiver gets copies, and closes them.
type Attached struct {
	Files []*os.File `json:"-"`
}

func (a *Attached) attached() *Attached { return a }

// Close closes the files.
func (a *Attached) Close() {
	for _, f := range a.Files {
		_ = f.Close()
	}
	a.Files = nil
}

// attachedTo returns the files of a pointer to a value. If its type carries none, they are empty and ok is false.
func attachedTo(value any) (files *Attached, ok bool) {
	if carrier, ok := value.(interface{ attached() *Attached }); ok {
		return carrier.attached(), true
	}
	return new(Attached), false
}

// Call returns the handler's reply and its error. When ctx ends, the handler's context does too,
// and Call goes on waiting for its answer: only that says whether anything was done.
func (m Method[Args, Reply]) Call(ctx context.Context, to Target, args Args) (reply Reply, err error) {
	body, err := json.Marshal(args)
	if err != nil {
		return reply, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	files, _ := attachedTo(&args)
	var answer message
	err = to.Use(ctx, func(l *Line) (err error) {
		answer, err = l.exchange(ctx, message{header: header{Method: m.Name}, body: body, Attached: *files})
		return err
	})
	if err != nil {
		return reply, err
	}
	if answer.Panicked {
		answer.Close()
		return reply, ErrPanicked
	}
	if err := answer.decode(&reply); err != nil {
		return reply, fmt.Errorf("%w: its reply is malformed", ErrLost)
	}
	return reply, answer.Error.rebuild(m.Errors)
}

func (l *Line) exchange(ctx context.Context, request message) (message, error) {
	conn, err := l.dial(ctx)
	if err != nil {
		return message{}, err
	}
	if err := request.write(conn); err != nil {
		_ = conn.Close()
		return message{}, fmt.Errorf("%w: %w", ErrClosed, err) // A handler runs only for a whole request.
	}
	keepOpen := context.AfterFunc(ctx, func() { _ = conn.CloseWrite() })
	answer, err := readMessage(conn)
	isOpen := keepOpen()
	// guard "workers: a canceled call's socket is not used again"
	if isOpen && err == nil {
		l.keep(conn)
	} else {
		_ = conn.Close()
	}
	if err != nil {
		// guard "workers: a lost answer is not taken for nothing done"
		return message{}, fmt.Errorf("%w: %w", ErrLost, err)
	}
	return answer, nil
}

// dial returns an idle socket, or else sends the other end a new one.
func (l *Line) dial(ctx context.Context) (*net.UnixConn, error) {
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	if conn := l.takeIdle(); conn != nil {
		return conn, nil
	}
	ours, theirs, err := wire.SocketPair()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	defer theirs.Close()
	if err := wire.SendFile(l.conn, theirs); err != nil {
		_ = ours.Close()
		return nil, fmt.Errorf("%w: %w", ErrClosed, err)
	}
	return ours, nil
}
