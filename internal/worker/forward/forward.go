// Package forward joins the connections that a plugin makes inside its sandbox to the hosts that were approved for it. It reads none of what passes.
package forward

import (
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"time"

	"golang.org/x/time/rate"

	"countersign/internal/worker/rpc"
)

const (
	// A plugin has at most maxConnections to each host, and opens them at startRate a second. A further one waits.
	maxConnections, startRate = 32, 20
	connectWithin             = 10 * time.Second
)

// Serve forwards each listening socket to the HOST:PORT at its place, until the worker ends.
func Serve(sockets []*os.File, targets []string) ([]rpc.Handler, error) {
	for i, socket := range sockets {
		listener, err := net.FileListener(socket)
		if err != nil {
			return nil, err
		}
		go accept(listener, targets[i])
	}
	return nil, nil
}

func accept(listener net.Listener, target string) {
	slots, starts := make(chan struct{}, maxConnections), rate.NewLimiter(startRate, maxConnections)
	complain := &rate.Sometimes{Interval: time.Minute}
	for {
		slots <- struct{}{}
		_ = starts.Wait(context.Background()) // It has no deadline to miss.
		inside, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer func() { <-slots }()
			defer inside.Close()
			outside, err := net.DialTimeout("tcp", target, connectWithin)
			if err != nil {
				complain.Do(func() { slog.Warn("a plugin's host cannot be reached", "error", err) })
				return
			}
			defer outside.Close()
			go func() {
				pass(outside, inside)
				_ = outside.(*net.TCPConn).CloseWrite()
			}()
			pass(inside, outside)
		}()
	}
}

// pass copies until either end breaks off. It hides that they are sockets, or Go would splice them, which a worker may not.
func pass(to io.Writer, from io.Reader) {
	_, _ = io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
}
