package gateway

import (
	"cmp"
	"container/list"
	"context"
	"net"
	"net/http"
	"sync"
)

const (
	// maxUnproven is how many connections may be open on which nobody has shown a good token or session.
	maxUnproven = 1024
	// maxProven is how many one caller or session may have.
	maxProven = 2 * maxInProgress
)

// connections makes room for a holder's new connection by closing the one that it used longest ago, so that
// idle ones can keep nobody out. All strangers are one holder, nil.
type connections struct {
	mu     sync.Mutex
	held   map[any]*list.List // of net.Conn, by holder
	places map[net.Conn]place
}

type place struct {
	holder any
	*list.Element
}

func newConnections() *connections {
	return &connections{held: map[any]*list.List{}, places: map[net.Conn]place{}}
}

type proofKey struct{}

// add is a server's ConnContext.
func (c *connections) add(ctx context.Context, conn net.Conn) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hold(conn, nil, maxUnproven)
	return context.WithValue(ctx, proofKey{}, func(holder any) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if _, open := c.places[conn]; open {
			c.forget(conn)
			c.hold(conn, holder, maxProven)
		}
	})
}

// changed is a server's ConnState.
func (c *connections) changed(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed || state == http.StateHijacked {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.forget(conn)
	}
}

// hold and forget need the lock.
func (c *connections) hold(conn net.Conn, holder any, most int) {
	all := cmp.Or(c.held[holder], list.New())
	c.held[holder], c.places[conn] = all, place{holder, all.PushBack(conn)}
	// guard "gateway: strangers' connections are bounded"
	if all.Len() > most {
		oldest := all.Front().Value.(net.Conn)
		c.forget(oldest)
		go oldest.Close() // With TLS it writes.
	}
}

func (c *connections) forget(conn net.Conn) {
	at, open := c.places[conn]
	if !open {
		return
	}
	delete(c.places, conn)
	c.held[at.holder].Remove(at.Element)
	if c.held[at.holder].Len() == 0 {
		delete(c.held, at.holder)
	}
}

// prove keeps a request's connection from being closed for the sake of any but its holder.
func prove(r *http.Request, holder any) {
	if keep, ok := r.Context().Value(proofKey{}).(func(any)); ok {
		keep(holder)
	}
}
