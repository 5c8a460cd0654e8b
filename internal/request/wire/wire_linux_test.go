package wire

import (
	"bufio"
	"context"
	"errors"
	"net"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"countersign/internal/request/reasons"
)

func TestCallWaitsOutAFullBacklog(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, "s")})
	must(err)
	defer listener.Close()
	raw, err := listener.SyscallConn()
	must(err)
	must(raw.Control(func(fd uintptr) { must(syscall.Listen(int(fd), 0)) }))
	first, err := net.Dial("unix", listener.Addr().String())
	must(err)
	must(first.Close())

	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	var reply string
	err = Call(brief, dir, "s", "ping", &reply)
	if e, ok := errors.AsType[*Error](err); !ok || e.Reason != string(reasons.BrokerDown) || brief.Err() == nil {
		t.Fatalf("want it to give up, and only once its time is up; got %v", err)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = bufio.NewReader(conn).ReadString('\n')
			_, _ = conn.Write([]byte(`{"reply":"pong"}`))
			_ = conn.Close()
		}
	}()
	if err := Call(t.Context(), dir, "s", "ping", &reply); err != nil || reply != "pong" {
		t.Fatalf("got %q, %v", reply, err)
	}
}
