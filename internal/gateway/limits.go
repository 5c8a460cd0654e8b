package gateway

import (
	"net/http"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/time/rate"

	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
)

// allowance is what one client may ask of the broker.
type allowance struct {
	perSecond     rate.Limit
	burst, atOnce int
}

// A session that the broker has accepted has an allowance of its own, so that strangers cannot use it up.
// All else counts against its address, and against all strangers together.
var (
	ofSession   = allowance{perSecond: 10, burst: 120, atOnce: 16}
	ofAddress   = allowance{perSecond: 1, burst: 30, atOnce: 8}
	ofStrangers = allowance{perSecond: 50, burst: 200, atOnce: 32}
)

// maxClients bounds each table of clients. When one is full it starts afresh, and the strangers' common allowance still holds.
const maxClients = 10_000

type bucket struct {
	*rate.Limiter
	free int // how many more calls it may have in progress
}

func newBucket(a allowance) *bucket { return &bucket{rate.NewLimiter(a.perSecond, a.burst), a.atOnce} }

type limits struct {
	mu        sync.Mutex
	sessions  map[string]*bucket
	addresses map[netip.Prefix]*bucket
	strangers *bucket
}

func newLimits() *limits {
	return &limits{sessions: map[string]*bucket{}, addresses: map[netip.Prefix]*bucket{}, strangers: newBucket(ofStrangers)}
}

var errTooFast = wire.Errorf(reasons.RateLimited, "too many requests, so nothing was done; wait a moment, and try again")

// admit counts one call to the broker. Unless it fails, the caller must call release when that returns.
func (l *limits) admit(r *http.Request, session string) (release func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	buckets := []*bucket{l.sessions[session]}
	// guard "gateway: strangers do not use up a session's allowance"
	if buckets[0] == nil {
		buckets = []*bucket{l.bucketOf(addressOf(r)), l.strangers}
	}
	for _, c := range buckets {
		allowed := c.Allow()
		// guard "gateway: calls are limited"
		if !allowed || c.free == 0 {
			return nil, errTooFast
		}
	}
	add := func(n int) {
		for _, c := range buckets {
			c.free += n
		}
	}
	add(-1)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		add(1)
	}, nil
}

func (l *limits) bucketOf(address netip.Prefix) *bucket {
	if l.addresses[address] == nil {
		if len(l.addresses) == maxClients {
			clear(l.addresses)
		}
		l.addresses[address] = newBucket(ofAddress)
	}
	return l.addresses[address]
}

func (l *limits) recognise(session string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if session == "" || l.sessions[session] != nil {
		return
	}
	if len(l.sessions) == maxClients {
		clear(l.sessions)
	}
	l.sessions[session] = newBucket(ofSession)
}

func (l *limits) forget(session string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.sessions, session)
}

// addressOf returns a client's address, or for IPv6 its network. A proxy on this host is believed about whom it serves.
func addressOf(r *http.Request) netip.Prefix {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // All that do not parse count as one.
	address := peer.Addr().Unmap()
	hops := strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")
	if forwarded, err := netip.ParseAddr(strings.TrimSpace(hops[len(hops)-1])); err == nil && address.IsLoopback() {
		address = forwarded.Unmap()
	}
	network, _ := address.Prefix(min(address.BitLen(), 64))
	return network
}
