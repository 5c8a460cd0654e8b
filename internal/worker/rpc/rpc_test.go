package rpc

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
)

var errKnown, errOther = errors.New("known"), errors.New("other")

type parcel struct {
	Attached
	Text string
	Any  any
}

var echo = Method[parcel, parcel]{Name: "echo", Errors: []error{errKnown}}

// pair returns the calling end of a line, and the end that nobody serves yet.
func pair(t *testing.T) (caller, server *Line) {
	t.Helper()
	caller, theirs, err := NewLine()
	if err != nil {
		t.Fatal(err)
	}
	defer theirs.Close()
	server, err = OpenLine(theirs)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(caller.Close)
	t.Cleanup(server.Close)
	return caller, server
}

func serving(t *testing.T, limit int, do func(context.Context, parcel) (parcel, error)) *Line {
	caller, server := pair(t)
	go server.Serve(t.Context(), limit, echo.Handle(do))
	return caller
}

func TestValuesAndFilesGoBothWays(t *testing.T) {
	line := serving(t, 1, func(_ context.Context, p parcel) (parcel, error) {
		text, err := io.ReadAll(p.Files[0])
		r, w, _ := os.Pipe()
		defer w.Close()
		_, _ = w.Write(text)
		return parcel{Attached{[]*os.File{r}}, p.Text, p.Any}, err
	})
	r, w, _ := os.Pipe()
	defer r.Close()
	_, _ = w.WriteString("through")
	_ = w.Close()
	large := strings.Repeat("x", 1<<20)
	got, err := echo.Call(t.Context(), line, parcel{Attached{[]*os.File{r}}, large, int64(9007199254740993)})
	if err != nil {
		t.Fatal(err)
	}
	defer got.Close()
	if text, _ := io.ReadAll(got.Files[0]); string(text) != "through" || got.Text != large || got.Any != json.Number("9007199254740993") {
		t.Errorf("got %q, %d bytes and %v", text, len(got.Text), got.Any)
	}
}

func TestOnlyAMethodsOwnErrorsKeepTheirMeaning(t *testing.T) {
	for _, sent := range []error{errKnown, errOther, ErrNotSent} {
		line := serving(t, 1, func(context.Context, parcel) (parcel, error) { return parcel{Text: "kept"}, fmt.Errorf("so: %w", sent) })
		got, err := echo.Call(t.Context(), line, parcel{})
		if got.Text != "kept" || err == nil || err.Error() != "so: "+sent.Error() || errors.Is(err, sent) != errors.Is(sent, errKnown) {
			t.Errorf("%v arrived as %v, with %q", sent, err, got.Text)
		}
	}
}

func TestACanceledCallStillGetsItsAnswer(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	line := serving(t, 1, func(ctx context.Context, _ parcel) (parcel, error) {
		cancel()
		<-ctx.Done()
		return parcel{Text: "half done"}, nil
	})
	if got, err := echo.Call(ctx, line, parcel{}); got.Text != "half done" || err != nil {
		t.Errorf("got %q, %v", got.Text, err)
	}
	if _, err := echo.Call(ctx, line, parcel{}); !errors.Is(err, ErrNotSent) {
		t.Errorf("a call that was canceled beforehand: %v", err)
	}
}

func TestAPanicFailsOneCall(t *testing.T) {
	line := serving(t, 1, func(_ context.Context, p parcel) (parcel, error) { return parcel{Text: p.Text[:1]}, nil })
	if _, err := echo.Call(t.Context(), line, parcel{}); !errors.Is(err, ErrPanicked) {
		t.Errorf("got %v", err)
	}
	if got, err := echo.Call(t.Context(), line, parcel{Text: "ok"}); got.Text != "o" || err != nil {
		t.Errorf("the next call got %q, %v", got.Text, err)
	}
}

func TestACallThatArrivedIsLostAndOneThatDidNotWasNotSent(t *testing.T) {
	caller, server := pair(t)
	go server.Serve(t.Context(), 1, echo.Handle(func(ctx context.Context, _ parcel) (parcel, error) {
		server.Close()
		<-t.Context().Done()
		return parcel{}, nil
	}))
	if _, err := echo.Call(t.Context(), caller, parcel{}); !errors.Is(err, ErrLost) || errors.Is(err, ErrNotSent) {
		t.Errorf("the call in hand: %v", err)
	}
	if _, err := echo.Call(t.Context(), caller, parcel{}); !errors.Is(err, ErrClosed) {
		t.Errorf("the next call: %v", err)
	}
}

func TestAnOversizedReplyIsNotRead(t *testing.T) {
	caller, server := pair(t)
	go func() {
		conn, err := server.accept()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = readMessage(conn)
		_ = binary.Write(conn, binary.BigEndian, sizes{Body: maxBody + 1})
	}()
	if _, err := echo.Call(t.Context(), caller, parcel{}); !errors.Is(err, errTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestCallsPastTheLimitAreDropped(t *testing.T) {
	entered, leave := make(chan struct{}), make(chan struct{})
	line := serving(t, 1, func(context.Context, parcel) (parcel, error) {
		entered <- struct{}{}
		<-leave
		return parcel{}, nil
	})
	first := make(chan error)
	go func() {
		_, err := echo.Call(t.Context(), line, parcel{})
		first <- err
	}()
	<-entered
	if _, err := echo.Call(t.Context(), line, parcel{}); err == nil {
		t.Error("a second call was served")
	}
	close(leave)
	if err := <-first; err != nil {
		t.Errorf("the first call: %v", err)
	}
}

func TestCallsInTurnShareASocketUntilOneIsCanceled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	line := serving(t, 1, func(served context.Context, p parcel) (parcel, error) {
		if p.Text == "cancel" {
			cancel()
			<-served.Done()
		}
		return p, served.Err()
	})
	for i, want := range []int{1, 1, 0, 1} {
		text, ctx := fmt.Sprint(i), ctx
		if want == 0 {
			text = "cancel"
		} else {
			ctx = t.Context()
		}
		got, err := echo.Call(ctx, line, parcel{Text: text})
		if got.Text != text || (err != nil) != (want == 0) || len(line.idle) != want {
			t.Fatalf("call %d: %q, %v, with %d idle", i, got.Text, err, len(line.idle))
		}
	}
}
