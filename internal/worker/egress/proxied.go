package egress

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/gitwire"
	"countersign/internal/text/origin"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/rpc"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Proxied describes a request that waits at the proxy.
type Proxied struct {
	URL, Method string
	Secrets     map[string][]string `json:",omitempty"` // by name: the headers that hold its placeholder
	Others      []string            `json:",omitempty"` // the names of the other headers
	Size        int64               // of the query, the headers and as much of the body as is known
	Push        *gitwire.Push       `json:",omitempty"`
	AsksForPack bool                `json:",omitempty"`
	Whole       *Whole              `json:",omitempty"`
	Refusal     *effect.Refusal     `json:",omitempty"` // what the proxy has found wrong with it
}

// Whole is the rest of a request. The proxy reads it only for a person to see, or for its values to be traced.
type Whole struct {
	Header     []string // lines, in order
	Body       string   // if it is text, and at most MaxText
	BodySize   int64
	BodySHA256 string
}

const (
	// MaxText is the longest body that can be traced.
	MaxText = 1 << 20
	// maxShown is the most of a body that is kept for an approver.
	maxShown = 16 << 10
)

// Call returns the request's arguments, as far as the broker stores them.
func (p Proxied) Call() action.Call {
	args := action.Args{"url": {p.URL}, "method": {p.Method}}
	if len(p.Secrets) > 0 {
		args["secret"] = slices.Sorted(maps.Keys(p.Secrets))
	}
	return action.Call{Action: "net.connect", Args: args}
}

// Digest is equal for requests whose calls are, only if all the rest is too. It is "" unless the request has been read whole.
func (p Proxied) Digest() string {
	if p.Whole == nil {
		return ""
	}
	return action.Digest(nil, "proxied", p.Whole.Header, p.Whole.BodySHA256)
}

func (p Proxied) parse(job effect.Job) (outgoing, error) {
	tunnel := p.Method == http.MethodConnect
	args := job.Call.Args
	if tunnel {
		args = action.Args{"url": args["url"]}
	}
	r, err := parse(args)
	if tunnel {
		r.method = http.MethodConnect
	}
	r.push, r.asksForPack = p.Push, p.AsksForPack
	if err == nil && p.Refusal != nil {
		return r, p.Refusal
	}
	return r, err
}

// Name is Effect.Name for a request at the proxy.
func (p Proxied) Name(job effect.Job) (request.Plan, error) {
	r, err := p.parse(job)
	if err == nil {
		err = ownCredential(job, r, p.Others)
	}
	if err != nil {
		return r.unnamed(), err
	}
	plan, err := r.name(job, map[string]int64{action.Streaming("max_request"): p.Size})
	if err != nil {
		return plan, err
	}
	if r.method == http.MethodConnect && !Tunnels(job.Gate, r.Origin()) {
		return plan, effect.Refuse(reasons.NoGrant, "no grant allows a tunnel to this host; connect again")
	}
	plan.TraceIfAsked = true
	if p.Whole != nil {
		p.Whole.show(&plan, r)
		plan.Facts = map[string]string{"request": p.Digest()}
	}
	if err := r.nameSecrets(job, &plan); err != nil {
		return plan, err
	}
	for name, headers := range p.Secrets {
		own := job.Secrets[name].Header
		// A server may store or publish any other header.
		// guard "proxy: a secret goes only in its own header"
		if slices.ContainsFunc(headers, func(header string) bool { return !isCredential(header, own) }) {
			return plan, effect.Refuse(reasons.InvalidHeader, "secret %s goes only in the header %s, or in Authorization", name, own)
		}
	}
	return plan, nil
}

// ownCredential refuses a key of the agent's own, in one of these headers, at an origin that the broker has
// one for. With that key it could store data in another account at the very origin that it is granted.
func ownCredential(job effect.Job, r outgoing, headers []string) error {
	for _, own := range job.Credentials[r.Origin()] {
		i := slices.IndexFunc(headers, func(header string) bool { return isCredential(header, own) })
		// guard "proxy: an agent's own key is refused"
		if i >= 0 {
			return effect.Refuse(reasons.InvalidHeader, "this origin takes only the broker's key; use that, or its placeholder, for the header %.40s", headers[i])
		}
	}
	return nil
}

// isCredential reports whether a header is one in which a secret may go, given the header that the policy names for it.
func isCredential(header, own string) bool {
	return Fold(header) == Fold(own) || Fold(header) == "authorization"
}

func (w *Whole) show(plan *request.Plan, r outgoing) {
	showHeaders(plan, w.Header)
	if r.method == http.MethodConnect {
		plan.Preview = append(plan.Preview, request.Field{Label: "Tunnel", Value: "NOT SHOWN: the broker will not see what passes through it"})
	}
	if w.BodySize == 0 {
		return
	}
	if r.push == nil {
		plan.Summary = r.method + " (partial) to " + r.String()
	}
	hash := fmt.Sprintf("%d bytes, sha256 %s", w.BodySize, w.BodySHA256)
	field, value := request.Field{Label: "Body", Value: w.Body}, request.Value{Arg: "body", Text: w.Body}
	switch {
	case w.Body == "":
		field.Value = "NOT SHOWN: it is binary or large, and has " + hash
		value.Text, value.Opaque = hash, true
	case len(w.Body) > maxShown:
		field = request.Field{Label: "Body, PARTIAL: the start of " + hash, Value: wholeRunes(w.Body[:maxShown])}
	}
	plan.Preview, plan.Values = append(plan.Preview, field), append(plan.Values, value)
}

// Tunnels reports whether the grant for an origin has it tunnelled. That must spell CONNECT out, and except no path, since none is seen.
func Tunnels(gate effect.Gate, to string) bool {
	g := gate.Match(action.Resolved{Resource: to + "/", Attributes: map[string][]string{"methods": {http.MethodConnect}}})
	namesPath := func(p policy.Pattern) bool {
		return strings.Count(string(p), "/") != 3 || !strings.HasSuffix(string(p), "/**")
	}
	// guard "proxy: a tunnel must be spelt out"
	return g != nil && slices.Contains(g.Options.Patterns["methods"], http.MethodConnect) && !slices.ContainsFunc(g.Except, namesPath)
}

// Permit is all that the proxy is given to send one request that has been claimed.
type Permit struct {
	Request  string // its id
	URL      origin.URL
	Route    Route
	ReadOnly bool
	Secrets  map[string]rpc.Exact `json:",omitempty"`

	MaxRequest, MaxResponse int64
	Timeout                 time.Duration
	NotAfter                time.Time `json:",omitzero"` // its grant's
}

// Permit reads the secrets of a claimed request, and returns them with its limits.
func (p Proxied) Permit(job effect.Job) (Permit, error) {
	r, err := p.parse(job)
	if err != nil {
		return Permit{}, err
	}
	ceiling := func(name string) int64 { return job.Options.Ceilings[action.Streaming(name)] }
	permit := Permit{
		Request: job.ID, URL: r.URL, Route: routeOf(job, r), ReadOnly: r.readOnly(), Secrets: map[string]rpc.Exact{},
		MaxRequest: ceiling("max_request"), MaxResponse: ceiling("max_response"), Timeout: time.Duration(ceiling("timeout")) * time.Millisecond,
	}
	if g := job.Gate.Match(job.Plan.Resolved); g != nil {
		permit.NotAfter = g.NotAfter
	}
	for _, name := range r.secrets {
		value, err := readSecret(job, name)
		if err != nil {
			return Permit{}, err
		}
		permit.Secrets[name] = rpc.Exact(value)
	}
	return permit, nil
}
