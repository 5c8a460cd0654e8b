// Package egress is net.connect: one HTTP request to a granted origin, path and method. It names and checks
// those that pass the proxy too, which package proxy then sends.
package egress

import (
	"cmp"
	"context"
	"crypto/x509"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/origin"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Effect is the effect of net.connect.
type Effect struct {
	effect.NoFacts
	Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	Roots  *x509.CertPool // nil means the system's
}

// New returns an Effect on this host's network. It trusts the certificates in moreRoots, which is PEM, beside the system's.
func New(moreRoots []byte) Effect {
	e := Effect{Lookup: net.DefaultResolver.LookupNetIP, Dial: new(net.Dialer).DialContext}
	if len(moreRoots) > 0 {
		system, _ := x509.SystemCertPool() // A host may have none.
		e.Roots = cmp.Or(system, x509.NewCertPool())
		e.Roots.AppendCertsFromPEM(moreRoots)
	}
	return e
}

// Name returns the complete plan. The host is resolved only after the claim, since a DNS query already leaks data to the name's owner.
func (Effect) Name(job effect.Job) (plan request.Plan, err error) {
	args := job.Call.Args
	r, err := parse(args)
	r.asksForPack = AsksForPack(r.header)
	if err == nil && job.Confined {
		err = ownCredential(job, r, slices.Collect(maps.Keys(r.header)))
	}
	if err == nil && IsPush(r.method, r.URL, r.header) {
		r.push, err = ReadPush(r.method, r.URL, r.header, strings.NewReader(r.body), int64(len(r.body)))
	}
	if err != nil {
		return r.unnamed(), err
	}
	size := len(r.Query) + len(r.body)
	for _, line := range args["header"] {
		size += len(line)
	}
	plan, err = r.name(job, map[string]int64{"max_request": int64(size)})
	if err != nil {
		return plan, err
	}
	showHeaders(&plan, args["header"])
	if r.body != "" {
		plan.Preview = append(plan.Preview, request.Field{Label: "Body", Value: r.body})
		plan.Values = append(plan.Values, request.Value{Arg: "body", Text: r.body})
	}
	return plan, r.nameSecrets(job, &plan)
}

// unnamed is the plan of a request that is refused as it stands.
func (r outgoing) unnamed() (plan request.Plan) {
	if r.Host != "" {
		plan.Resource = r.Resource()
	}
	return plan
}

// name returns the plan of a request, but for its headers, body and secrets.
func (r outgoing) name(job effect.Job, measures map[string]int64) (plan request.Plan, err error) {
	var grant *effect.Match
	grant, plan.Resolved = r.match(job.Gate, r.Resource())
	plan.Measures = measures
	if r.push != nil {
		plan.Logged = action.Args{"refs": r.push.Names()}
	}
	patterns := matchingPatterns(grant, plan.Resource)
	if len(patterns) == 0 {
		return plan, effect.Refuse(reasons.NoGrant, "no grant allows %s; see 'countersign-request grants'", r.what())
	}

	// Some servers read an encoded slash as a slash. Unless the grant spells each one out, it must allow that reading too.
	slashes := strings.Count(r.Path, origin.Slash)
	spelt := slices.ContainsFunc(patterns, func(p string) bool { return strings.Count(p, origin.Slash) == slashes })
	// guard "network: an encoded slash is judged both ways"
	if slashes > 0 && !spelt {
		_, decoded := r.match(job.Gate, strings.ReplaceAll(r.Resource(), origin.Slash, "/"))
		decoded.Measures = measures
		plan.Also = []action.Resolved{decoded}
	}

	if inEgress(job.Egress, r.Origin()) {
		plan.Destinations = []string{r.Origin()}
	}
	plan.Summary = r.summary()
	plan.Preview = append([]request.Field{{Label: "Method", Value: r.method}, {Label: "URL", Value: r.String()}}, r.showPush()...)
	// The resource has no query, so it is not another spelling of the URL.
	plan.Values = []request.Value{{Arg: "url", Text: job.Call.Args.Get("url"), Also: []string{r.String()}, Target: true}}
	return plan, nil
}

// match returns the grant that decides the request if its URL is read as resource, and the name by which that knows it.
func (r outgoing) match(gate effect.Gate, resource string) (*effect.Match, action.Resolved) {
	var names []action.Resolved
	for _, attributes := range r.attributes() {
		names = append(names, action.Resolved{Resource: resource, Attributes: attributes})
	}
	return effect.Earliest(gate, names...)
}

func showHeaders(plan *request.Plan, lines []string) {
	for _, line := range lines {
		plan.Preview = append(plan.Preview, request.Field{Label: "Header", Value: line})
		plan.Values = append(plan.Values, request.Value{Arg: "header", Text: line})
	}
}

// nameSecrets adds the request's secrets to its plan, if each may go there.
func (r outgoing) nameSecrets(job effect.Job, plan *request.Plan) error {
	for _, name := range r.secrets {
		s, err := boundSecret(job, r, name)
		if err != nil {
			return err
		}
		plan.Secrets = append(plan.Secrets, name)
		plan.Summary = strings.Replace(plan.Summary, " to ", " with secret "+name+" to ", 1)
		plan.Preview = append(plan.Preview, request.Field{Label: "Secret", Value: name + ", in the header " + s.Header})
	}
	return nil
}

// matchingPatterns returns the patterns by which a grant, which may be nil, names a resource.
func matchingPatterns(g *effect.Match, resource string) (patterns []string) {
	if g == nil {
		return nil
	}
	for _, p := range g.Resources {
		if p.Match(resource) && origin.SafeWildcards(string(p)) {
			patterns = append(patterns, string(p))
		}
	}
	return patterns
}

// inEgress reports whether an [[egress]] table names an origin. A grant alone allows the request, but the origin
// counts as a destination only if it is named there, and handles are released only to destinations.
func inEgress(egress []policy.Pattern, to string) bool {
	found := false
	for _, pattern := range egress {
		if !pattern.Match(to) {
			continue
		}
		if !origin.SafeWildcards(string(pattern)) {
			return false
		}
		found = true
	}
	return found
}

// boundSecret returns one of the request's secrets, if it may go there. One that does not exist gets the same answer as one bound elsewhere.
func boundSecret(job effect.Job, r outgoing, name string) (*policy.Secret, error) {
	s := job.Secrets[name]
	if s == nil || !slices.Contains(s.Origins, r.Origin()) {
		return nil, effect.Refuse(reasons.SecretNotBound, "no secret of that name is bound to this origin")
	}
	if r.has(s.Header) {
		return nil, effect.Refuse(reasons.InvalidHeader, "the secret goes in the header %s; leave that out", s.Header)
	}
	return s, nil
}

// Observe is called only for a request whose reply was lost. It has nobody to ask: HTTP cannot say whether a request arrived.
func (Effect) Observe(_ context.Context, job effect.Job) (effect.Observation, error) {
	r, err := parse(job.Call.Args)
	// guard "network: a lost POST does not fail"
	if err == nil && r.readOnly() {
		return effect.Observation{}, noReply(r.method)
	}
	return effect.Observation{}, effect.ErrNoTrace
}

// noReply fails a lost GET, HEAD or fetch. These ask for no change, so there is no outcome for anyone to settle.
func noReply(method string) error {
	return effect.Refuse(reasons.NoReply, "the %s may have reached the server, but no reply came back; it asks for no change, so make it again as a new request", method)
}

// summary gives the method, the URL and the body. A phone shows only its start, so the word "partial" comes before
// anything that the agent wrote. It is not cut here: half of a handle's value would no longer be recognised and hidden.
func (r outgoing) summary() string {
	const fitsOnAPhone, longestBody = 200, 16 << 10
	if r.push != nil && r.push.Updates != nil {
		return r.summaryOfPush()
	}
	rest := r.String()
	if r.body != "" && len(r.body) <= longestBody {
		rest += " with the agent's body: " + r.body
	}
	if len(rest) > fitsOnAPhone || len(r.body) > longestBody || len(r.header) > 0 {
		return r.method + " (partial) to " + rest
	}
	return r.method + " to " + rest
}
