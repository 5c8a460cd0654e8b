package egress

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"countersign/internal/request/reasons"
	"countersign/internal/text/gitwire"
	"countersign/internal/text/lazy"
	"countersign/internal/text/origin"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
)

// TRACE would echo the secret, and CONNECT would open a tunnel.
var methods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

var (
	headerLine = lazy.Regexp(`^([A-Za-z0-9_.-]+):([\t -~]*)$`)
	// These would change the request's host, path, method or framing after the decision, or the encoding of a reply that must be scrubbed.
	ownHeader = lazy.Regexp(`^(host|content-length|transfer-encoding|connection|keep-alive|upgrade|te|trailer|expect|accept-encoding|accept-charset|` +
		`forwarded|via|x-host|x-real-ip|x-rewrite-url|(proxy|x-forwarded|x-original|x-http)-.*|.*method-override)$`)
)

// outgoing is a call's arguments, checked.
type outgoing struct {
	origin.URL
	method, body string
	secrets      []string
	header       http.Header
	push         *gitwire.Push // if it is one
	asksForPack  bool
}

func parse(args action.Args) (r outgoing, err error) {
	r.URL, err = origin.Parse(args.Get("url"))
	if err != nil {
		return r, effect.Refuse(reasons.InvalidURL, "--url: %v", err)
	}
	r.method = strings.ToUpper(cmp.Or(args.Get("method"), "GET"))
	r.body = args.Get("body")
	r.secrets = slices.Compact(slices.Sorted(slices.Values(args["secret"])))
	r.header = http.Header{}
	if !slices.Contains(methods, r.method) {
		return r, effect.Refuse(reasons.InvalidMethod, "--method must be one of %s", strings.Join(methods, ", "))
	}
	if r.bodiless() && r.body != "" {
		return r, effect.Refuse(reasons.InvalidMethod, "%s takes no --body; add --method POST", r.method)
	}
	if query, _ := url.ParseQuery(strings.ReplaceAll(r.Query, ";", "&")); query.Has("_method") {
		return r, effect.Refuse(reasons.InvalidURL, "--url: _method would override the method; use --method")
	}
	for _, line := range args["header"] {
		m := headerLine().FindStringSubmatch(line)
		if m == nil {
			return r, effect.Refuse(reasons.InvalidHeader, "--header must be one line of ASCII, as in 'Accept: text/plain'")
		}
		if OwnHeader(m[1]) {
			return r, effect.Refuse(reasons.InvalidHeader, "only the broker may set the header %.40s; leave it out", m[1])
		}
		r.header.Add(m[1], strings.TrimSpace(m[2]))
	}
	return r, nil
}

// OwnHeader reports whether only the broker may set a header.
func OwnHeader(name string) bool { return ownHeader().MatchString(Fold(name)) }

// Fold returns a header's name as a CGI-style server sees it.
func Fold(name string) string { return strings.ReplaceAll(strings.ToLower(name), "_", "-") }

func (r outgoing) has(header string) bool {
	for name := range r.header {
		if Fold(name) == Fold(header) {
			return true
		}
	}
	return false
}

// bodiless reports whether the method is one that takes no body, and asks for no change.
func (r outgoing) bodiless() bool { return r.method == http.MethodGet || r.method == http.MethodHead }

// readOnly reports whether the request asks for no change.
func (r outgoing) readOnly() bool { return r.bodiless() || r.isFetch() }
