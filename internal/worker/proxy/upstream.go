package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"countersign/internal/text/redact"
	"countersign/internal/worker/egress"
)

const (
	connectWithin = 30 * time.Second
	// keepIdleFor is short, since a server may close an idle connection just as a request is written to it.
	keepIdleFor = 30 * time.Second
	maxRoutes   = 64
	bufferSize  = 64 << 10
)

// upstreams is what the proxy keeps from one request to the next.
type upstreams struct {
	mu         sync.Mutex
	transports map[string]*http.Transport // by route
	secrets    map[string]*known          // by origin
}

// known is the secrets that an origin has been sent.
type known struct {
	values []string
	masker *redact.Masker
}

// transport returns the connections of a route. One that a grant allowed to be dialled never serves a request whose grant would not.
func (p *proxy) transport(route egress.Route) *http.Transport {
	u := &p.upstreams
	u.mu.Lock()
	defer u.mu.Unlock()
	// guard "proxy: a warm connection is its route's"
	key := fmt.Sprint(route)
	if t := u.transports[key]; t != nil {
		return t
	}
	if len(u.transports) == maxRoutes || u.transports == nil {
		for t := range maps.Values(u.transports) {
			t.CloseIdleConnections()
		}
		u.transports = map[string]*http.Transport{}
	}
	u.transports[key] = &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, connectWithin)
			defer cancel()
			return p.network.Connect(ctx, route)
		},
		TLSClientConfig:     &tls.Config{RootCAs: p.network.Roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: connectWithin, IdleConnTimeout: keepIdleFor, MaxIdleConnsPerHost: 32,
		DisableCompression: true, MaxResponseHeaderBytes: egress.MaxHeaders,
	}
	return u.transports[key]
}

// masker returns what scrubs an origin's replies, or nil if it has been sent no secret.
// A server may give a secret back in reply to a later request, which need not carry it.
func (u *upstreams) masker(permit egress.Permit) *redact.Masker {
	u.mu.Lock()
	defer u.mu.Unlock()
	to := permit.URL.Origin()
	k := cmp.Or(u.secrets[to], &known{})
	for _, value := range permit.Secrets {
		if slices.Contains(k.values, string(value)) {
			continue
		}
		k.values = append(k.values, string(value))
		k.masker = redact.NewMasker(k.values...)
		if u.secrets == nil {
			u.secrets = map[string]*known{}
		}
		u.secrets[to] = k
	}
	return k.masker
}
