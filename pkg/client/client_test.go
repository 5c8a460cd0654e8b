package client

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"countersign/internal/request/wire"
)

func TestWaitSurvivesARestartAndKeepsTheLastAnswer(t *testing.T) {
	t.Chdir(t.TempDir())
	_ = os.Mkdir(filepath.Dir(wire.AgentSocket), 0o700)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	// serveOne is a broker that lives for one message, and dies without a reply if status is empty.
	serveOne := func(op string, status Status) {
		l, err := net.ListenUnix("unix", &net.UnixAddr{Name: wire.AgentSocket})
		if err != nil {
			t.Fatal(err)
		}
		_ = l.SetDeadline(time.Now().Add(time.Minute))
		conn, err := l.Accept()
		_ = l.Close()
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = conn.Close() }()
		var m Message
		_ = json.NewDecoder(conn).Decode(&m)
		if m.Op != op || m.ID != "r1" || op == "wait" && m.WaitMS != 60_000 {
			t.Errorf("got %+v, want %s", m, op)
		}
		if status != "" {
			_ = json.NewEncoder(conn).Encode(wire.Envelope{Reply: Answer{ID: "r1", Status: status}})
		}
	}
	for _, want := range []Status{Done, Running} {
		got := make(chan Answer, 1)
		go func() {
			a, err := New(".").Wait(ctx, "r1")
			if err != nil {
				t.Error(err)
			}
			got <- a
		}()
		serveOne("status", Pending)
		serveOne("wait", "")
		serveOne("wait", want)
		if want == Running {
			serveOne("wait", "")
			cancel()
		}
		if a := <-got; a.Status != want {
			t.Errorf("got %+v, want %s", a, want)
		}
	}
	if _, err := New(".").Wait(ctx, "r1"); !passing(err, false) {
		t.Errorf("a broker that never answered gave %v", err)
	}
}

func TestWaitStaysAwayUntilARateLimitEnds(t *testing.T) {
	t.Chdir(t.TempDir())
	_ = os.Mkdir(filepath.Dir(wire.AgentSocket), 0o700)
	l, err := net.Listen("unix", wire.AgentSocket)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	var early atomic.Int32
	go func() {
		var until time.Time
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = json.NewDecoder(conn).Decode(new(Message))
			if until.IsZero() {
				until = time.Now().Add(10 * firstPause)
			}
			reply := wire.Envelope{Reply: Answer{ID: "r1", Status: Done}}
			if time.Now().Before(until) {
				early.Add(1)
				reply = wire.Envelope{Error: &Error{Status: wire.Broken, Reason: "rate_limited", RetryAt: until}}
			}
			_ = json.NewEncoder(conn).Encode(reply)
			_ = conn.Close()
		}
	}()
	a, err := New(".").Wait(t.Context(), "r1")
	if err != nil || a.Status != Done || early.Load() > 1 {
		t.Errorf("got %+v and %v, after %d calls within the limit", a, err, early.Load())
	}
}
