package network

import (
	"maps"
	"net/http"
	"os"
	"slices"

	"countersign/internal/request/attach"
	"countersign/internal/text/origin"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// systemRoots are where Linux distributions keep the roots that they trust.
var systemRoots = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// Network implements monitor.Proxy.
func (h *Host) Network(who policy.Caller) (n attach.Network) {
	p := h.Door.Policy()
	for _, name := range usable(p, who) {
		n.Secrets = append(n.Secrets, attach.Secret{Name: name, Env: p.Secrets[name].Env, Origins: p.Secrets[name].Origins})
	}

	n.Direct = []string{"localhost", "127.0.0.1", "::1"}
	tunnels := false
	for _, g := range p.Grants {
		if g.Subject != who.Subject || g.Purpose != who.Purpose || g.Action != connect {
			continue
		}
		tunnels = tunnels || slices.Contains(g.Options.Patterns["methods"], http.MethodConnect)
		n.Direct = slices.DeleteFunc(n.Direct, func(host string) bool { return namesHost(g, host) })
	}
	if tunnels {
		n.Roots = readSystemRoots() + "\n" + string(h.Roots)
	}
	return n
}

// usable returns the names of the secrets that a caller may have sent to an origin, in order.
func usable(p *policy.Policy, who policy.Caller) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.Secrets)), func(name string) bool {
		return len(p.Secrets[name].Origins) == 0 || !p.Covers(who, action.UseSecret, name)
	})
}

func namesHost(g *policy.Grant, host string) bool {
	return slices.ContainsFunc(g.Resources, func(p policy.Pattern) bool {
		return origin.URL{Scheme: "http", Host: host}.HostIsLiteralIn(string(p)) || origin.URL{Scheme: "https", Host: host}.HostIsLiteralIn(string(p))
	})
}

func readSystemRoots() string {
	for _, path := range append([]string{os.Getenv("SSL_CERT_FILE")}, systemRoots...) {
		if text, err := os.ReadFile(path); err == nil {
			return string(text)
		}
	}
	return ""
}
