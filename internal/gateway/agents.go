package gateway

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"countersign/internal/mcpserver"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/client"
)

//go:embed openapi.json
var openAPI []byte

const metadataPath = "/.well-known/oauth-protected-resource"

// agentRoutes are those that openapi.json describes.
var agentRoutes = map[string]func(*http.Request, *bearer) (message any, err error){
	"POST /v1/requests":             submitMessage,
	"GET /v1/requests":              plainMessage("list"),
	"GET /v1/requests/{id}":         statusMessage,
	"POST /v1/requests/{id}/cancel": plainMessage("cancel"),
	"GET /v1/requests/{id}/receipt": plainMessage("receipt"),
	"GET /v1/grants":                plainMessage("grants"),
	"GET /v1/tools":                 toolsMessage,
	"POST /v1/runs":                 startMessage,
	"DELETE /v1/runs/{id}":          endMessage,
}

func (g *gateway) addAgentRoutes(routes *http.ServeMux) {
	for pattern, read := range agentRoutes {
		routes.Handle(pattern, g.withBearer(func(w http.ResponseWriter, r *http.Request, b *bearer) error { return pass(w, r, b, read) }))
	}
	routes.Handle("/mcp", g.withBearer(g.serveMCP))
	routes.HandleFunc("GET /v1/openapi.json", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, json.RawMessage(openAPI)) })
	routes.HandleFunc("GET "+metadataPath, g.metadata(""))
	routes.HandleFunc("GET "+metadataPath+"/mcp", g.metadata("/mcp"))
}

func (g *gateway) withBearer(serve func(http.ResponseWriter, *http.Request, *bearer) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		site, err := g.currentSite(r.Context())
		// guard "gateway: no agent's request from another site"
		if from := r.Header.Get("Origin"); err == nil && from != "" && from != site.Origin {
			err = wire.Refusef(reasons.NotSupported, "a page of another site cannot use this")
		}
		if err == nil {
			err = g.serveAdmitted(w, r, serve)
		}
		if wire.Has(err, reasons.BadToken) {
			challenge := `Bearer resource_metadata="` + site.Origin + metadataPath + `/mcp"`
			if r.Header.Get("Authorization") != "" {
				challenge += `, error="invalid_token"`
			}
			w.Header().Set("WWW-Authenticate", challenge)
		}
		if err != nil {
			failAgent(w, err)
		}
	}
}

func (g *gateway) serveAdmitted(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter, *http.Request, *bearer) error) error {
	b, release, err := g.callers.admit(w, r)
	if err != nil {
		if r.ContentLength != 0 {
			w.Header().Set("Connection", "close") // Or the rest of its body would be awaited.
		}
		return err
	}
	defer release()
	return serve(w, r, b)
}

// failAgent is fail, but keeps the words that the broker has for an agent.
func failAgent(w http.ResponseWriter, err error) {
	problem, _ := errors.AsType[*wire.Error](err)
	switch {
	case wire.Has(err, reasons.BadToken):
		writeJSON(w, http.StatusUnauthorized, problem)
	case wire.Has(err, reasons.NotFound):
		writeJSON(w, http.StatusNotFound, problem)
	case wire.Has(err, reasons.NotPending) || wire.Has(err, reasons.NotFinished):
		writeJSON(w, http.StatusConflict, problem)
	default:
		fail(w, err)
	}
}

var (
	errNotASubject  = wire.Refusef(reasons.NoGrant, "this token is a launcher's, which can only start and end runs")
	errNotALauncher = wire.Refusef(reasons.NotALauncher, "this token is not a launcher's")
)

// pass gives the broker the message that a request stands for, and its reply to the caller.
func pass(w http.ResponseWriter, r *http.Request, b *bearer, read func(*http.Request, *bearer) (any, error)) error {
	message, err := read(r, b)
	if err != nil {
		return err
	}
	var reply json.RawMessage
	switch m, isAgents := message.(client.Message); {
	case isAgents && b.Subject == "":
		return errNotASubject
	case isAgents:
		err = b.Call(r.Context(), m, &reply)
	case b.Launcher == "":
		return errNotALauncher
	default:
		reply, err = launch(r.Context(), b, message)
	}
	if err == nil {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(bodyWithin))
		writeJSON(w, http.StatusOK, reply)
	}
	return err
}

// serveMCP answers one message of Streamable HTTP. It keeps no session, so any gateway of several can answer the next.
func (g *gateway) serveMCP(w http.ResponseWriter, r *http.Request, b *bearer) error {
	if b.Subject == "" {
		return errNotASubject
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	server := func(*http.Request) *mcp.Server {
		return mcpserver.New(ctx, client.Over(endsWithToken{b, cancel}), g.version)
	}
	r = r.WithContext(ctx)
	r.Body = io.NopCloser(bytes.NewReader(b.body))
	// The SDK's check of Host would refuse a TLS proxy on this machine. Origin has been checked, and a browser has no token to send.
	options := &mcp.StreamableHTTPOptions{Stateless: true, DisableLocalhostProtection: true, MaxRequestBodyBytes: wire.MaxMessage, PropagateRequestCancellation: true}
	mcp.NewStreamableHTTPHandler(server, options).ServeHTTP(w, r)
	return nil
}

// endsWithToken is a transport that ends its stream once its token is no longer accepted.
type endsWithToken struct {
	*bearer
	end func()
}

func (e endsWithToken) Call(ctx context.Context, m client.Message, reply any) error {
	err := e.bearer.Call(ctx, m, reply)
	if wire.Has(err, reasons.BadToken) {
		e.end()
	}
	return err
}

// metadata describes a protected resource, as RFC 9728 has it.
func (g *gateway) metadata(path string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var issuers []string
		site, err := g.currentSite(r.Context())
		if err == nil {
			err = g.call(r, message("issuers"), &issuers)
		}
		if err != nil {
			fail(w, err)
			return
		}
		described := map[string]any{"resource": site.Origin + path, "resource_name": "Countersign", "bearer_methods_supported": []string{"header"}}
		if len(issuers) > 0 {
			described["authorization_servers"] = issuers
		}
		writeJSON(w, http.StatusOK, described)
	}
}
