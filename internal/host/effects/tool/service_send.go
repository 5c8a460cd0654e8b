package tool

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"countersign/internal/request/reasons"
	"countersign/internal/text/redact"
	"countersign/internal/text/service"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/services"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// send adds the service's credential to a request, and has its worker make that.
func (s Service) send(ctx context.Context, job effect.Job, r service.Request, reply service.Reply) (services.Answer, error) {
	call := services.Call{URL: job.Service.URL, Request: r, Reply: reply}
	secret := job.Secrets[job.Service.Secret]
	if name := job.Service.Provider; name != "" {
		account := s.Providers[name]
		call.URL, call.Secrets, r.Header["Authorization"] = account.URL, []string{account.Key}, "Bearer "+account.Key
	}
	if secret != nil {
		value, err := s.Secrets.Read(context.WithoutCancel(ctx), secret)
		if err != nil {
			return services.Answer{}, fmt.Errorf("%w: its secret cannot be read: %w", services.ErrNotSent, err)
		}
		call.Secrets, r.Header[secret.Header] = []string{value}, secret.HeaderValue(value)
		if user := job.Service.BasicUser; user != "" {
			pair := base64.StdEncoding.EncodeToString([]byte(user + ":" + value))
			call.Secrets, r.Header[secret.Header] = append(call.Secrets, pair), "Basic "+pair
		}
	}
	name, _, _ := strings.Cut(job.Call.Args.Get("resource"), "/")
	a, err := services.Send.Call(ctx, s.Worker(name), call)
	if a.Status == http.StatusUnauthorized && secret != nil {
		s.Secrets.Doubt(secret)
	}
	return a, err
}

var errNoSuchThing = effect.Refuse(reasons.NotFound, "the service has no such thing; check the arguments")

// fetch reads one of a tool's other endpoints.
func (s Service) fetch(ctx context.Context, o operation, e service.Endpoint, reply service.Reply) (tree any, err error) {
	r, err := o.Fetch(e, o.values)
	if err != nil {
		return nil, invalid("%v", err)
	}
	a, err := s.send(ctx, o.job, r, reply)
	switch {
	case err != nil:
		return nil, err
	case a.Status == http.StatusNotFound:
		return nil, errNoSuchThing
	case !a.OK() || a.Failed || a.Unread:
		return nil, fmt.Errorf("the service answered HTTP %d, with nothing usable", a.Status)
	}
	return redact.Tree(a.Data)
}

// Perform sends the request once.
func (s Service) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	j, o, err := readOperation(job, factsIn(job.Plan))
	switch {
	case job.Resend && (err != nil || time.Since(job.Claimed) > o.IdempotencyFor):
		return effect.Outcome{}, errors.New("the service may have forgotten its idempotency key, so it was not sent again")
	case err != nil:
		return effect.Outcome{}, err
	}
	r, _ := o.Build(o.values) // readOperation has built it before.
	if o.Idempotency != "" && !o.Reads() {
		r.Header[o.Idempotency] = "countersign:" + job.Ledger + ":" + job.ID
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(job.Options.Ceilings["timeout"])*time.Millisecond)
	defer cancel()
	a, err := s.send(ctx, job, r, o.Reply)
	if err := o.failure(a, err); err != nil {
		return effect.Outcome{}, err
	}
	return o.outcome(a, j.grant.Tool.Fields), nil
}

// failure returns the error for an attempt that got no reply of success. Only a refusal says that nothing happened.
func (o operation) failure(a services.Answer, err error) error {
	// What becomes of a second attempt proves nothing about the first.
	// guard "services: a second refusal is no proof"
	first := !o.job.Resend
	switch {
	case err != nil && (o.Reads() || first && errors.Is(err, services.ErrNotSent)):
		slog.Warn("a service cannot be reached", "request", o.job.ID, "error", err)
		return effect.Refuse(reasons.ProviderUnavailable, "the service cannot be reached, and nothing was changed; try again later")
	case err != nil:
		return err
	case a.Deferred:
		return &effect.Deferred{Reason: reasons.ProviderApproval, Message: "the service has kept the call, and may carry it out later; do not repeat it, and tell a person"}
	case a.OK():
		return nil
	case o.Reads() || first && slices.Contains(o.Reply.Refused, a.Status):
		return effect.Refuse(reasons.ProviderFailed, "the service answered HTTP %d, and nothing was changed", a.Status)
	}
	return fmt.Errorf("the service answered HTTP %d", a.Status)
}

// withDescribed adds what a tool's own description says of its result to what its grant does.
func withDescribed(t *service.Tool, f policy.Fields) policy.Fields {
	f.Trusted, f.Sensitive, f.Total = slices.Concat(t.Trusted, f.Trusted), slices.Concat(t.Sensitive, f.Sensitive), cmp.Or(f.Total, t.Total)
	return f
}

// outcome returns what a reply of success gives the agent.
func (o operation) outcome(a services.Answer, granted policy.Fields) effect.Outcome {
	fields := withDescribed(o.Tool, granted)
	result := map[string]any{"data": a.Data}
	tree, _ := redact.Tree(a.Data) // The worker has encoded it.
	_, isText := tree.(string)
	switch {
	case a.Unread || isText && len(fields.Sensitive) > 0:
		result = map[string]any{"withheld": "the reply is too large, or has no fields to read"}
	case int64(len(a.Data)) > o.job.Options.Ceilings["max_result"]:
		result = map[string]any{"withheld": fmt.Sprintf("the result has %d bytes, which is more than the policy allows; ask for less", len(a.Data))}
	}
	if a.Truncated {
		result["truncated"] = true
	}
	if a.Failed {
		result["is_error"] = true
	}
	outcome := outcomeOf(result, fields)
	if !o.Reads() && !a.Failed {
		outcome.Ref = a.ID
	}
	if o.ReadBack != nil && !a.Failed {
		outcome.Seen = nil
	}
	return outcome
}

// Observe compares what the service holds now with what was sent.
func (s Service) Observe(ctx context.Context, job effect.Job) (seen effect.Observation, err error) {
	o, err := operationOf(job, job.Plan.Amount.Currency)
	switch {
	// With another description, or without its handles' values, a difference would prove nothing.
	case err != nil || o.digest() != job.Plan.Facts["tool"] || len(job.Plan.Releases) > 0 && strings.Contains(job.Call.Args.Get("args"), "hdl_"):
		return seen, effect.ErrNoTrace
	case o.Reads():
		return seen, errNotRead
	case o.ReadBack == nil:
		return seen, effect.ErrNoTrace
	}
	// guard "services: only a whole read-back settles a lost reply"
	if !job.Acknowledged && !o.Settles(o.values) {
		return seen, effect.ErrNoTrace
	}
	if id := service.ResultPrefix + o.Reply.ID; job.Ref != "" {
		o.values[id] = job.Ref
	} else if slices.Contains(o.ReadBack.Names, id) {
		return effect.Observation{Effect: client.Unconfirmed, Message: "the service did not name what it made, so that cannot be read back"}, nil
	}
	paths := slices.Sorted(maps.Keys(o.ReadBack.Same))
	tree, err := s.fetch(ctx, o, o.ReadBack.Request, service.Reply{Keep: paths, Success: o.Reply.Success})
	if errors.As(err, new(*effect.Refusal)) {
		return seen, effect.ErrNoTrace // That it is not there yet is no proof that it failed.
	}
	if err != nil {
		return seen, err
	}

	var compared, differs []string
	for _, path := range paths {
		want := service.Fill(o.ReadBack.Same[path], o.values)
		if want == nil {
			continue
		}
		compared = append(compared, path)
		// guard "services: a read-back is compared"
		if !service.Holds(tree, path, want) {
			differs = append(differs, path)
		}
	}
	switch {
	case differs != nil && job.Acknowledged:
		seen.Effect, seen.Detail = client.Mismatch, "the service holds another "+strings.Join(differs, ", ")+" than was authorized"
	case differs != nil || compared == nil && !job.Acknowledged:
		return seen, effect.ErrNoTrace
	case compared == nil:
		seen.Effect = client.Unconfirmed
	default:
		seen.Effect = client.Confirmed
	}
	return seen, nil
}
