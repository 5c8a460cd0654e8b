package client

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"countersign/internal/wire"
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
		if _ = json.NewDecoder(conn).Decode(&m); m.Op != op || m.ID != "r1" || op == "wait" && m.WaitMS != 60_000 {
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
