package gateway

import (
	"container/list"
	"context"
	"net"
	"net/http"
	"sync"
)

// maxUnproven is how many connections may be open on which nobody has shown a good token or session.
const maxUnproven = 1024

// connections makes room for a new connection by closing the oldest of those, so that idle ones can keep nobody out.
type connections struct {
	mu       sync.Mutex
	unproven list.List // of net.Conn
	places   map[net.Conn]*list.Element
}

type proofKey struct{}

// add is a server's ConnContext.
func (c *connections) add(ctx context.Context, conn net.Conn) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.places[conn] = c.unproven.PushBack(conn)
	// guard "gateway: strangers' connections are bounded"
	if c.unproven.Len() > maxUnproven {
		oldest := c.unproven.Remove(c.unproven.Front()).(net.Conn)
		delete(c.places, oldest)
		go oldest.Close() // With TLS it writes.
	}
	return context.WithValue(ctx, proofKey{}, func() { c.forget(conn) })
}

// changed is a server's ConnState.
func (c *connections) changed(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed || state == http.StateHijacked {
		c.forget(conn)
	}
}

func (c *connections) forget(conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if place := c.places[conn]; place != nil {
		c.unproven.Remove(place)
		delete(c.places, conn)
	}
}

// prove keeps a request's connection from being closed for another's sake.
func prove(r *http.Request) {
	if keep, ok := r.Context().Value(proofKey{}).(func()); ok {
		keep()
	}
}
