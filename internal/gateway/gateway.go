// Package gateway serves the approvers' page, and remote agents. It holds no provider's key, cannot open the ledger and has no
// authority: it passes each token, session and proof to the broker, which verifies them. It is trusted only to show the truth.
package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
)

const (
	maxBody = 64 << 10
	// brokerWithin is longer than the broker holds any reply to the gateway.
	brokerWithin = 45 * time.Second
	// siteFor is how long the page's address, as the broker's config has it, is remembered.
	siteFor = 10 * time.Second
)

// contentPolicy lets the page load only its own script and style, talk only to itself, and be framed by nobody.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types own"

// Caller sends one message to the broker.
type Caller func(ctx context.Context, m relay.Message, reply any) error

// Broker returns the Caller for the broker whose public directory is dir.
func Broker(dir string) Caller {
	return func(ctx context.Context, m relay.Message, reply any) error { return relay.Call(ctx, dir, m, reply) }
}

type gateway struct {
	broker  Caller
	limits  *limits
	callers *callers
	version string

	mu       sync.Mutex
	site     relay.Site
	siteRead time.Time
}

// EntranceTo returns the Entrance of that broker.
func EntranceTo(dir string) Entrance {
	return func(ctx context.Context, token string) (*net.UnixConn, relay.Caller, error) {
		return relay.Enter(ctx, dir, token)
	}
}

// New returns the handler of every route.
func New(broker Caller, entrance Entrance, version string) http.Handler {
	g := &gateway{broker: broker, limits: newLimits(), callers: newCallers(entrance), version: version}
	routes := http.NewServeMux()
	g.addAgentRoutes(routes)
	routes.HandleFunc("GET /{$}", g.page(g.queuePage))
	routes.HandleFunc("GET /live", g.page(g.liveQueue))
	routes.HandleFunc("GET "+relay.RequestPath+"{ids}", g.page(g.requestPage))
	routes.HandleFunc("GET /review", review)
	routes.HandleFunc("GET "+relay.EnrollPath, func(w http.ResponseWriter, _ *http.Request) { render(w, http.StatusOK, "enroll", nil) })
	routes.Handle("POST /api/{op}", http.MaxBytesHandler(http.HandlerFunc(g.api), maxBody))
	routes.Handle("GET /static/{file}", http.FileServerFS(files))
	routes.HandleFunc("GET /healthz", g.healthz)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		setHeaders(w.Header(), r)
		routes.ServeHTTP(w, r)
	})
}

func setHeaders(h http.Header, r *http.Request) {
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("Cache-Control", "no-store")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("X-Frame-Options", "DENY")
	h.Set("X-Robots-Tag", "noindex")
	if r.TLS != nil {
		h.Set("Strict-Transport-Security", "max-age=31536000")
	}
}

// call sends a message with the browser's session, if it has one and is within its limits.
func (g *gateway) call(r *http.Request, m relay.Message, reply any) error {
	m.Session = sessionOf(r)
	release, err := g.limits.admit(r, m.Session)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithTimeout(r.Context(), brokerWithin)
	defer cancel()
	err = g.broker(ctx, m, reply)
	switch {
	case wire.Has(err, reasons.NotSignedIn) || m.Op == "signout":
		g.limits.forget(m.Session)
	case err == nil && needsSession(m.Op):
		g.limits.recognise(m.Session)
		prove(r, m.Session)
	}
	return err
}

func needsSession(op string) bool {
	return op != "site" && op != "issuers" && !strings.HasPrefix(op, "enroll.") && !strings.HasPrefix(op, "signin.")
}

// currentSite returns where the broker's config says that the page is.
func (g *gateway) currentSite(ctx context.Context) (relay.Site, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.siteRead) < siteFor {
		return g.site, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var site relay.Site
	err := g.broker(ctx, message("site"), &site)
	if err == nil {
		g.site = site
	}
	if g.site.Origin == "" {
		return g.site, err
	}
	g.siteRead = time.Now() // Also after a failure: Stop must not wait on a broker that is slow to say this.
	return g.site, nil
}

func message(op string) (m relay.Message) {
	m.Op = op
	return m
}

// healthz says whether the broker answers this gateway, for a load balancer and for doctor.
func (g *gateway) healthz(w http.ResponseWriter, r *http.Request) {
	var site relay.Site
	if err := g.call(r, message("site"), &site); err != nil {
		fail(w, err)
		return
	}
	writeJSON(w, http.StatusOK, site)
}

// The __Host- prefix binds a cookie to this one host, and needs https.
const (
	secureCookie = "__Host-countersign"
	localCookie  = "countersign"
)

func sessionOf(r *http.Request) string {
	for _, name := range []string{secureCookie, localCookie} {
		if c, err := r.Cookie(name); err == nil {
			return c.Value
		}
	}
	return ""
}

// setSession gives the browser a session or, if that is empty, ends the one that it has.
func setSession(w http.ResponseWriter, site relay.Site, s relay.Session) {
	// Lax lets a link in a notice open signed in. No GET changes anything.
	c := &http.Cookie{Name: localCookie, Value: s.Token, Path: "/", Expires: s.Expires, HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if strings.HasPrefix(site.Origin, "https://") {
		c.Name, c.Secure = secureCookie, true
	}
	if s.Token == "" {
		c.MaxAge = -1
	}
	http.SetCookie(w, c)
}

// problemOf returns an error as a browser may see it, and its status.
func problemOf(err error) (*wire.Error, int) {
	e, ok := errors.AsType[*wire.Error](err)
	if !ok {
		return wire.Errorf(reasons.Error, "the gateway could not do that"), http.StatusInternalServerError
	}
	switch reasons.Reason(e.Reason) {
	case reasons.BrokerDown, reasons.UnknownAccount: // Their own words name paths and accounts.
		slog.Warn("the broker does not answer the gateway", "error", err)
		return wire.Errorf(reasons.BrokerDown, "the broker does not answer the gateway, so nothing was done; an administrator should run 'countersign-broker doctor'"), http.StatusBadGateway
	case reasons.NotSignedIn:
		return e, http.StatusUnauthorized
	case reasons.NotFound:
		return wire.Errorf(reasons.NotFound, "there is no such request among those that you may see"), http.StatusNotFound
	case reasons.RateLimited, reasons.Busy:
		return e, http.StatusTooManyRequests
	case reasons.Invalid:
		return e, http.StatusBadRequest
	case reasons.TooLarge:
		return e, http.StatusRequestEntityTooLarge
	}
	if e.Status == wire.Broken || e.Reason == string(reasons.ReplyLost) {
		return e, http.StatusServiceUnavailable
	}
	return e, http.StatusForbidden
}
