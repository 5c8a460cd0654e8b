package tool

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"countersign/internal/host/renewal"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/service"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/rpc"
	"countersign/pkg/policy"
)

// Service calls a tool of one of the policy's services.
type Service struct {
	Worker    func(service string) rpc.Target
	Secrets   *renewal.Secrets
	Providers map[string]Account // by name
}

// Account is a provider that the config sets up.
type Account struct{ URL, Key string }

// operation is one call of a service's tool.
type operation struct {
	*service.Tool
	job    effect.Job
	values service.Values
}

// operationOf checks a call's arguments against its tool.
func operationOf(job effect.Job, currency string) (o operation, err error) {
	_, name, _ := strings.Cut(job.Call.Args.Get("resource"), "/")
	o = operation{Tool: job.Service.Tools[name], job: job}
	if o.Tool == nil {
		return o, effect.Refuse(reasons.NotFound, "the service has no such tool; 'countersign-request tools' lists them")
	}
	args, err := parse(job.Call.Args.Get("args"))
	if err == nil {
		o.values, err = o.Check(args)
	}
	if err == nil && o.Priced {
		err = o.WithMoney(o.values, currency)
	}
	if err != nil {
		return o, invalid("%v", err)
	}
	o.values[service.RequestID] = job.ID
	if reference := job.Call.Args.Get("reference"); reference != "" {
		o.values[service.Reference] = reference
	}
	return o, nil
}

// digest tells one description of a tool, at one address, from another.
func (o operation) digest() string {
	encoded, _ := json.Marshal([]any{o.job.Service.URL, o.job.Service.Provider, o.Tool}) // It is plain data.
	return fmt.Sprintf("%x", sha256.Sum256(encoded))
}

// readOperation judges a call as its grant reads it.
func readOperation(job effect.Job, facts map[string][]string) (j judged, o operation, err error) {
	var schema any
	_, name, _ := strings.Cut(job.Call.Args.Get("resource"), "/")
	tool := job.Service.Tools[name]
	if tool != nil {
		schema = tool.Schema()
	}
	j, err = read(job, schema, facts)
	if err != nil {
		return j, o, err
	}
	if tool != nil && !isPricedAsItMustBe(tool, j.grant) {
		return j, o, effect.Refuse(reasons.NoGrant, "this tool sends money, and its grant does not name that argument as its amount")
	}
	o, err = operationOf(job, j.plan.Amount.Currency)
	if err != nil {
		return j, o, err
	}
	if _, err := o.Build(o.values); err != nil {
		return j, o, invalid("%v", err)
	}
	for i, v := range j.plan.Values {
		j.plan.Values[i].Literal = v.Literal || o.Args[v.Arg].Enum != nil
	}
	return j, o, nil
}

func isPricedAsItMustBe(tool *service.Tool, g *policy.Grant) bool {
	for name, a := range tool.Args {
		// guard "services: money is under its grant's ceilings"
		if a.Type == service.Minor && g.Tool.Amount != name {
			return false
		}
	}
	return !tool.Priced || g.Currency != ""
}

// Name judges a call as if its facts were all that a grant could ask.
func (Service) Name(job effect.Job) (request.Plan, error) {
	var unfetched map[string][]string
	_, name, _ := strings.Cut(job.Call.Args.Get("resource"), "/")
	if tool := job.Service.Tools[name]; tool != nil && tool.Facts != nil {
		unfetched = map[string][]string{policy.FactPrefix: nil}
	}
	j, _, err := readOperation(job, unfetched)
	return j.plan, err
}

// Inspect fetches the facts, and judges the call again with them. It asks nothing for a job that is no request.
func (s Service) Inspect(ctx context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	if job.ID == "" {
		return named, nil
	}
	o, err := operationOf(job, named.Amount.Currency)
	if err != nil {
		return named, err
	}
	facts, err := s.factsOf(ctx, o)
	if err != nil {
		return named, err
	}
	j, o, err := readOperation(job, facts)
	if err != nil {
		return j.plan, err
	}
	plan := j.plan
	// guard "services: a repeat is known however it is spelled"
	plan.Meaning = o.Meaning(o.values)
	plan.Facts = map[string]string{"tool": o.digest()}
	plan.Traits = request.Traits{Read: o.Reads(), Merge: !o.Reads(), Idempotent: !o.Reads() && o.Idempotency != "", ReadsBack: o.ReadBack != nil}
	if err := describe(&plan, j.args); err != nil {
		return plan, err
	}
	shown := service.Values(maps.Clone(j.args))
	for _, name := range slices.Sorted(maps.Keys(facts)) {
		path, text := strings.TrimPrefix(name, policy.FactPrefix), strings.Join(facts[name], ", ")
		shown[service.FactsPrefix+path] = text
		plan.Preview = append(plan.Preview, request.Field{Label: "Its " + path, Value: text})
	}
	if o.Summary != "" {
		plan.Summary = summarize(o, shown, j)
	}
	return plan, nil
}

// maxFacts bounds the facts of one call, which are shown whole.
const maxFacts = 64 << 10

// factsOf returns a call's facts as attributes. One that the reply lacks is null.
func (s Service) factsOf(ctx context.Context, o operation) (map[string][]string, error) {
	// A second attempt would find what the first has done. It has the facts of the first, and the same key.
	if o.Facts == nil || !o.job.Claimed.IsZero() {
		return factsIn(o.job.Plan), nil
	}
	tree, err := s.fetch(ctx, o, o.Facts.Request, service.Reply{Keep: o.Facts.Keep, Minor: o.Reply.Minor, Success: o.Reply.Success})
	if err != nil {
		return nil, err
	}
	if len(service.Text(tree)) > maxFacts {
		return nil, effect.Refuse(reasons.OverLimit, "its facts are too long for a person to be shown; hand it to one")
	}
	facts := map[string][]string{}
	for _, path := range o.Facts.Keep {
		found := service.At(tree, path)
		if found == nil {
			found = []any{nil}
		}
		for _, value := range found {
			facts[policy.FactPrefix+path] = append(facts[policy.FactPrefix+path], service.Text(value))
		}
	}
	return facts, nil
}

func factsIn(plan request.Plan) map[string][]string {
	facts := maps.Clone(plan.Attributes)
	maps.DeleteFunc(facts, func(name string, _ []string) bool { return !strings.HasPrefix(name, policy.FactPrefix) })
	return facts
}

// oneWord matches a value that cannot be the agent's prose, or is an amount with its currency.
var oneWord = regexp.MustCompile(`^([\w@#+.-]{1,64}|[\d.]+ [A-Z]{3})$`)

func summarize(o operation, shown service.Values, j judged) string {
	if name := j.grant.Tool.Amount; name != "" {
		shown[name], shown[service.Currency] = j.plan.Amount.String(), j.plan.Amount.Currency
	}
	text, _ := o.Summary.Text(shown, func(value string) string {
		// guard "services: a summary holds no prose"
		if !oneWord.MatchString(value) {
			return "(see the details)"
		}
		return value
	})
	return text
}
