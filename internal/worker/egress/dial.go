package egress

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"countersign/internal/request/reasons"
	"countersign/internal/text/origin"
	"countersign/internal/worker/effect"
)

// dialTimeout applies to each address but the last, so that one that does not answer leaves time for the rest.
const dialTimeout = 5 * time.Second

// global is all of IPv6 that is routed in public. Loopback, local, multicast and NAT64 addresses lie outside it.
var global = netip.MustParsePrefix("2000::/3")

var special = func() (ranges []netip.Prefix) {
	for _, text := range []string{
		"0.0.0.0/8", "127.0.0.0/8", // this host
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", // private and carrier-grade NAT
		"169.254.0.0/16", "168.63.129.16/32", // link-local, and where clouds serve their machines
		"192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "224.0.0.0/3", // protocols, benchmarks, multicast, reserved
		"2001::/23", "2002::/16", // tunnels, which embed an IPv4 address
		"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20", // documentation
	} {
		ranges = append(ranges, netip.MustParsePrefix(text))
	}
	return ranges
}()

func within(ranges []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func public(addr netip.Addr) bool {
	return (addr.Is4() || global.Contains(addr)) && !within(special, addr)
}

// Route is all that decides which addresses a request may be sent to.
type Route struct {
	Scheme, Host string
	Port         uint16
	Named        []netip.Prefix // by the grant: in its list, or as the host of its resource
	Secret       bool           // the request carries one
}

func routeOf(job effect.Job, r outgoing) Route {
	route := Route{Scheme: r.Scheme, Host: r.Host, Port: r.Port, Secret: len(r.secrets) > 0}
	texts := job.Options.Words["addresses"]
	if slices.ContainsFunc(matchingPatterns(job.Gate.Match(job.Plan.Resolved), job.Plan.Resource), r.HostIsLiteralIn) {
		texts = append(slices.Clone(texts), r.Host)
	}
	for _, text := range texts {
		if p, err := origin.Range(text); err == nil {
			route.Named = append(route.Named, p)
		}
	}
	return route
}

// Connect looks the host up once, and dials the very address that it checked.
func (e Effect) Connect(ctx context.Context, r Route) (net.Conn, error) {
	literal, err := netip.ParseAddr(r.Host)
	found := []netip.Addr{literal}
	if err != nil {
		found, err = e.Lookup(ctx, "ip", r.Host)
		if err != nil {
			return nil, err
		}
	}
	var allowed []netip.Addr
	for _, addr := range found {
		addr = addr.Unmap()
		exposed := r.Secret && r.Scheme != "https" && !addr.IsLoopback()
		// guard "network: a private address must be named"
		if !exposed && (public(addr) || within(r.Named, addr)) {
			allowed = append(allowed, addr)
		}
	}
	if len(allowed) == 0 {
		return nil, effect.Refuse(reasons.AddressDenied, "the host has no address that this request may reach; a grant must name a loopback or private one")
	}
	last := len(allowed) - 1
	for _, addr := range allowed[:last] {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		conn, err := e.Dial(ctx, "tcp", netip.AddrPortFrom(addr, r.Port).String())
		cancel()
		if err == nil {
			return conn, nil
		}
	}
	return e.Dial(ctx, "tcp", netip.AddrPortFrom(allowed[last], r.Port).String())
}

// Client returns a client for servers that the policy itself names. It takes any address, and follows no redirect.
func (e Effect) Client() *http.Client {
	return &http.Client{
		Transport:     &http.Transport{TLSClientConfig: &tls.Config{RootCAs: e.Roots, MinVersion: tls.VersionTLS12}, IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: MaxHeaders},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// ClientFor is Client for one route.
func (e Effect) ClientFor(r Route) *http.Client {
	client := e.Client()
	client.Transport.(*http.Transport).DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return e.Connect(ctx, r) }
	return client
}
