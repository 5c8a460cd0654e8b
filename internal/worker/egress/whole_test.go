package egress

import (
	"context"
	"net"
	"net/http"
	"testing"
	"time"
)

// slowToClose lets the server see the close coming, and answer it.
type slowToClose struct{ *net.TCPConn }

func (c slowToClose) Close() error {
	_ = c.CloseWrite()
	time.Sleep(200 * time.Millisecond)
	return c.TCPConn.Close()
}

func TestReplyThatEndsOnlyBecauseOfTheTimeoutIsTruncated(t *testing.T) {
	b := newBed(t, anywhere+`timeout = "2s"`, func(w http.ResponseWriter, r *http.Request) {
		say(w, "the first part")
		_ = http.NewResponseController(w).Flush()
		if r.URL.Path == "/endless" {
			<-r.Context().Done()
		}
	})
	dial := b.Dial
	b.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return slowToClose{conn.(*net.TCPConn)}, nil
	}
	for path, truncated := range map[string]bool{"/endless": true, "/whole": false} {
		if r := b.want("done", api+path); r.Truncated != truncated || r.Body != "the first part" {
			t.Errorf("%s: got %+v", path, r)
		}
	}
}
