package rpc

import (
	"context"
	"encoding/json"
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
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	slots := make(chan struct{}, limit)
	for {
		conn, err := l.accept()
		if err != nil {
			return
		}
		select {
		case slots <- struct{}{}:
		default:
			_ = conn.Close()
			continue
		}
		calls.Go(func() {
			// The slot is released before the reply is sent, so the caller's next call finds it free.
			serveOne(ctx, l, conn, handlers, sync.OnceFunc(func() { <-slots }))
		})
	}
}

func serveOne(ctx context.Context, l *Line, conn *net.UnixConn, handlers []Handler, release func()) {
	defer release()
	defer conn.Close()
	defer context.AfterFunc(l.open, func() { _ = conn.Close() })()
	request, err := readMessage(conn)
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = conn.Read(make([]byte, 1)) // Nothing follows a request but its end.
		cancel()
	}()
	answer := dispatch(ctx, request, handlers)
	defer answer.Close()
	release()
	_ = answer.write(conn) // If the caller has gone, there is nobody to tell.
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
