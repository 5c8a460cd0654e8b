package remote

import (
	"context"
	"errors"
	"sync"

	"countersign/internal/worker/effect"
	"countersign/internal/worker/rpc"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// What a worker may ask the broker about its current job.
var (
	admit      = rpc.Method[action.Resolved, admission]{Name: "admit"}
	admitsEach = rpc.Method[[]string, []bool]{Name: "admits each"}
	match      = rpc.Method[action.Resolved, *effect.Match]{Name: "match"}
	readSecret = rpc.Method[string, rpc.Exact]{Name: "read secret"}
	submit     = rpc.Method[action.Args, client.Answer]{Name: "submit"}
)

type admission struct {
	Options policy.Options
	Error   *gateError
}

// gateError is a worker's reference to an error that the gate returned. The error itself stays with
// the broker, so a worker can return one but cannot forge one.
type gateError struct {
	Number int    // from 1
	Denied string // the reason, if it is a denial
}

func (e *gateError) Error() string { return "not admitted: " + e.Denied }

func (e *gateError) Unwrap() error {
	if e.Denied == "" {
		return nil
	}
	return &effect.Denial{Decision: policy.Decision{Reason: e.Denied}}
}

// maxGateErrors is more than the denials along the longest trail of links.
const maxGateErrors = 64

// gateServer answers the callbacks of one step of one job.
type gateServer struct {
	job effect.Job

	mu     sync.Mutex
	errors []error
}

func (g *gateServer) handlers(step Step) []rpc.Handler {
	job := g.job
	handlers := []rpc.Handler{
		admit.Handle(g.admit),
		admitsEach.Handle(func(_ context.Context, resources []string) ([]bool, error) { return job.Gate.AdmitsEach(resources) }),
		match.Handle(func(_ context.Context, r action.Resolved) (*effect.Match, error) { return job.Gate.Match(r), nil }),
	}
	// guard "workers: no secret before the claim"
	if step != Performing {
		return handlers
	}
	return append(handlers,
		readSecret.Handle(func(_ context.Context, name string) (rpc.Exact, error) {
			value, err := job.ReadSecret(name)
			return rpc.Exact(value), err
		}),
		submit.Handle(func(ctx context.Context, args action.Args) (client.Answer, error) { return job.Submit(ctx, args) }))
}

func (g *gateServer) admit(_ context.Context, r action.Resolved) (admission, error) {
	options, err := g.job.Gate.Admit(r)
	if err == nil {
		return admission{Options: options}, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.errors) == maxGateErrors {
		return admission{}, errors.New("too many names were not admitted")
	}
	g.errors = append(g.errors, err)
	reference := &gateError{Number: len(g.errors)}
	if denial, ok := errors.AsType[*effect.Denial](err); ok {
		reference.Denied = denial.Decision.Reason
	}
	return admission{Error: reference}, nil
}

// errorOf returns the error that a worker's verdict stands for, or nil. No callback may still be running.
func (g *gateServer) errorOf(v Verdict) error {
	switch {
	case v.Refusal != nil:
		return checkReason(v.Refusal.Reason, v.Refusal.Message, v.Refusal)
	case v.Deferred != nil:
		return checkReason(v.Deferred.Reason, v.Deferred.Message, v.Deferred)
	case v.Gate < 0 || v.Gate > len(g.errors):
		return errMalformed
	case v.Gate > 0:
		return g.errors[v.Gate-1]
	}
	return nil
}

// withCallbacks gives a job that has arrived in a worker what could not travel with it.
func withCallbacks(ctx context.Context, job effect.Job, back *rpc.Line) effect.Job {
	// These answer at once. An effect that was canceled must still get the true answer, and then stop by itself.
	uncanceled := context.WithoutCancel(ctx)
	job.Gate = gateClient{uncanceled, back}
	job.ReadSecret = func(name string) (string, error) {
		value, err := readSecret.Call(uncanceled, back, name)
		return string(value), err
	}
	job.Submit = func(ctx context.Context, args action.Args) (client.Answer, error) {
		return submit.Call(ctx, back, args)
	}
	return job
}

// gateClient is the effect.Gate of a job in a worker.
type gateClient struct {
	ctx  context.Context
	back *rpc.Line
}

func (g gateClient) Admit(r action.Resolved) (policy.Options, error) {
	reply, err := admit.Call(g.ctx, g.back, r)
	if err == nil && reply.Error != nil {
		err = reply.Error
	}
	return reply.Options, err
}

func (g gateClient) AdmitsEach(resources []string) ([]bool, error) {
	return admitsEach.Call(g.ctx, g.back, resources)
}

func (g gateClient) Match(r action.Resolved) *effect.Match {
	found, _ := match.Call(g.ctx, g.back, r) // With no answer no grant matches, which refuses.
	return found
}
