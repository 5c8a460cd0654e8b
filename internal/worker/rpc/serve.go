package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime/debug"
	"slices"
	"sync"
)

// Handler answers the calls of one Method.
type Handler struct {
	method string
	answer func(context.Context, message) message
}

// Handle returns a handler that calls do. Files in the arguments are closed when do returns, and those in the reply once it is sent.
func (m Method[Args, Reply]) Handle(do func(context.Context, Args) (Reply, error)) Handler {
	return Handler{m.Name, func(ctx context.Context, request message) message {
		var args Args
		if err := request.decode(&args); err != nil {
			return failed("the call is malformed")
		}
		received, _ := attachedTo(&args)
		defer received.Close()

		reply, failure := do(ctx, args)
		files, _ := attachedTo(&reply)
		body, err := json.Marshal(reply)
		if err != nil {
			files.Close()
			return failed("the reply cannot be encoded: " + err.Error())
		}
		return message{header: header{Error: flatten(failure, m.Errors)}, body: body, Attached: *files}
	}}
}

func failed(text string) message {
	return message{header: header{Error: &remoteError{Text: text}}, body: []byte("null")}
}

// Serve answers at most limit calls at once, until the line closes. It then cancels
// the calls in progress, and waits for their handlers.
func (l *Line) Serve(ctx context.Context, limit int, handlers ...Handler) {
	var serving sync.WaitGroup
	defer serving.Wait()
	s := server{handlers: handlers, calls: make(chan struct{}, limit)}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	accepting, stop := context.WithCancel(context.Background())
	defer stop()
	sockets := make(chan struct{}, 2*limit+maxIdle) // Some may be closing.
	for {
		conn, err := l.accept()
		if err != nil {
			return
		}
		took := take(sockets)
		if !took {
			_ = conn.Close()
			continue
		}
		serving.Go(func() {
			defer func() { <-sockets }()
			defer conn.Close()
			defer context.AfterFunc(l.open, func() { _ = conn.Close() })()
			defer context.AfterFunc(accepting, func() { _ = conn.CloseRead() })()
			size, err := readSizes(conn)
			for err == nil {
				size, err = s.answer(ctx, conn, size)
			}
		})
	}
}

func take(slots chan struct{}) (took bool) {
	select {
	case slots <- struct{}{}:
		return true
	default:
		return false
	}
}

type server struct {
	handlers []Handler
	calls    chan struct{}
}

// answer serves the call whose sizes have been read, and returns those of the next one on its socket.
func (s server) answer(ctx context.Context, conn *net.UnixConn, size sizes) (sizes, error) {
	took := take(s.calls)
	if !took {
		return sizes{}, errors.New("too many calls are in progress")
	}
	request, err := size.read(conn)
	if err != nil {
		<-s.calls
		return sizes{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() {
		var err error
		size, err = readSizes(conn) // Until the answer is sent, nothing follows a request but its end.
		cancel()
		ended <- err
	}()

	answer := dispatch(ctx, request, s.handlers)
	cancel()
	<-s.calls // Before the reply is sent, so that the caller's next call finds a slot free.
	err = answer.write(conn)
	answer.Close()
	if err != nil {
		return sizes{}, err
	}
	err = <-ended
	return size, err
}

// dispatch turns a panic into an answer, so that it fails one call and not the process.
func dispatch(ctx context.Context, request message, handlers []Handler) (answer message) {
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("panic", "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
			answer = message{header: header{Panicked: true}}
		}
	}()
	i := slices.IndexFunc(handlers, func(h Handler) bool { return h.method == request.Method })
	if i < 0 {
		request.Close()
		return failed(fmt.Sprintf("there is no method %.40q here", request.Method))
	}
	return handlers[i].answer(ctx, request)
}
