package gateway

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"

	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
)

// operations are those that the page's script may ask for.
var operations = []string{
	"enroll.begin", "enroll.finish", "signin.begin", "signin.finish", "signout", "sign.begin", "sign.finish", "deny", "revoke", "kill", "away",
}

// posted is the body of a POST: a message for the broker, and for enroll.finish the browser's new credential.
type posted struct {
	relay.Message
	Created json.RawMessage `json:"created"`
}

// api passes one operation on to the broker.
func (g *gateway) api(w http.ResponseWriter, r *http.Request) {
	op := r.PathValue("op")
	if !slices.Contains(operations, op) {
		http.NotFound(w, r)
		return
	}
	site, err := g.currentSite(r.Context())
	if err != nil {
		fail(w, err)
		return
	}
	// A browser names the page that a POST comes from, and no other site's script can change that.
	// guard "gateway: no request from another site"
	if r.Header.Get("Origin") != site.Origin {
		fail(w, wire.Refusef(reasons.NotAnApprover, "this works only from the page at %s", site.Origin))
		return
	}
	m, err := readMessage(r, op)
	if err != nil {
		fail(w, err)
		return
	}
	if op == "signin.finish" || op == "signout" {
		g.changeSession(w, r, site, m)
		return
	}
	var reply json.RawMessage
	if err := g.call(r, m, &reply); err != nil {
		fail(w, err)
		return
	}
	writeJSON(w, http.StatusOK, reply)
}

// changeSession keeps the session's token in a cookie, where no script can read it.
func (g *gateway) changeSession(w http.ResponseWriter, r *http.Request, site relay.Site, m relay.Message) {
	var s relay.Session
	err := g.call(r, m, &s)
	alreadyOut := m.Op == "signout" && wire.Has(err, reasons.NotSignedIn)
	if err != nil && !alreadyOut {
		fail(w, err)
		return
	}
	g.limits.recognise(s.Token)
	setSession(w, site, s)
	writeJSON(w, http.StatusOK, relay.Session{Approver: s.Approver})
}

func readMessage(r *http.Request, op string) (relay.Message, error) {
	data, err := io.ReadAll(r.Body)
	if errors.As(err, new(*http.MaxBytesError)) {
		return relay.Message{}, wire.Errorf(reasons.TooLarge, "the request is over %d KiB", maxBody>>10)
	}
	var p posted
	if err != nil || json.Unmarshal(data, &p) != nil {
		return relay.Message{}, wire.Errorf(reasons.Invalid, "the request is not the JSON that this page sends; reload the page")
	}
	p.Op = op
	if op == "enroll.finish" {
		p.Registration, err = registration(p.Created)
	}
	return p.Message, err
}

func fail(w http.ResponseWriter, err error) {
	problem, status := problemOf(err)
	if status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "5")
	}
	writeJSON(w, status, problem)
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // The browser may have gone.
}
