// Package egress is net.connect: one HTTP request to a granted origin, path and method.
package egress

import (
	"context"
	"crypto/x509"
	"net"
	"net/netip"
	"slices"
	"strings"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/origin"
	"countersign/internal/worker/effect"
	"countersign/pkg/policy"
)

// Effect is the effect of net.connect.
type Effect struct {
	effect.NoFacts
	Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	Roots  *x509.CertPool // nil means the system's
}

// New returns an Effect on this host's network.
func New() Effect {
	return Effect{Lookup: net.DefaultResolver.LookupNetIP, Dial: new(net.Dialer).DialContext}
}

// Name returns the complete plan. The host is resolved only after the claim, since a DNS query already leaks data to the name's owner.
func (Effect) Name(job effect.Job) (plan request.Plan, err error) {
	args := job.Call.Args
	r, err := parse(args)
	if r.Host != "" {
		plan.Resource = r.Resource()
	}
	if err != nil {
		return plan, err
	}
	plan.Attributes = map[string][]string{"methods": {r.method}}
	if len(matchingPatterns(job, plan)) == 0 {
		return plan, effect.Refuse(reasons.NoGrant, "no grant allows this method and URL; see 'countersign-request grants'")
	}
	if inEgress(job.Egress, r.Origin()) {
		plan.Destinations = []string{r.Origin()}
	}
	plan.Summary = r.summary()
	plan.Preview = []request.Field{{Label: "Method", Value: r.method}, {Label: "URL", Value: r.String()}}
	// The resource has no query, so it is not another spelling of the URL.
	plan.Values = []request.Value{{Arg: "url", Text: args.Get("url"), Also: []string{r.String()}, Target: true}}
	size := len(r.Query) + len(r.body)
	for _, line := range args["header"] {
		size += len(line)
		plan.Preview = append(plan.Preview, request.Field{Label: "Header", Value: line})
		plan.Values = append(plan.Values, request.Value{Arg: "header", Text: line})
	}
	plan.Measures = map[string]int64{"max_request": int64(size)}
	if r.body != "" {
		plan.Preview = append(plan.Preview, request.Field{Label: "Body", Value: r.body})
		plan.Values = append(plan.Values, request.Value{Arg: "body", Text: r.body})
	}
	if r.secret == "" {
		return plan, nil
	}
	s, err := boundSecret(job, r)
	if err != nil {
		return plan, err
	}
	plan.Secrets = []string{r.secret}
	plan.Summary = strings.Replace(plan.Summary, " to ", " with secret "+r.secret+" to ", 1)
	plan.Preview = append(plan.Preview, request.Field{Label: "Secret", Value: r.secret + ", in the header " + s.Header})
	return plan, nil
}

// matchingPatterns returns the patterns by which the deciding grant names the resource.
func matchingPatterns(job effect.Job, plan request.Plan) (patterns []string) {
	if g := job.Gate.Match(plan.Resolved); g != nil {
		for _, p := range g.Resources {
			if p.Match(plan.Resource) && origin.SafeWildcards(string(p)) {
				patterns = append(patterns, string(p))
			}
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

// boundSecret returns the request's secret, if it may go there. One that does not exist gets the same answer as one bound elsewhere.
func boundSecret(job effect.Job, r outgoing) (*policy.Secret, error) {
	s := job.Secrets[r.secret]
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
		return effect.Observation{}, noReply(r)
	}
	return effect.Observation{}, effect.ErrNoTrace
}

// noReply fails a lost GET or HEAD. These ask for no change, so there is no outcome for anyone to settle.
func noReply(r outgoing) error {
	return effect.Refuse(reasons.NoReply, "the %s may have reached the server, but no reply came back; it asks for no change, so make it again as a new request", r.method)
}

// summary gives the method, the URL and the body. A phone shows only its start, so the word "partial" comes before
// anything that the agent wrote. It is not cut here: half of a handle's value would no longer be recognised and hidden.
func (r outgoing) summary() string {
	const fitsOnAPhone, longestBody = 200, 16 << 10
	rest := r.String()
	if r.body != "" && len(r.body) <= longestBody {
		rest += " with the agent's body: " + r.body
	}
	if len(rest) > fitsOnAPhone || len(r.body) > longestBody || len(r.header) > 0 {
		return r.method + " (partial) to " + rest
	}
	return r.method + " to " + rest
}
