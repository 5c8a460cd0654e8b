// Package remote carries the two contracts of the monitor, an effect and a verifier, to a worker.
// Each file has the methods, the side that calls them and the side that answers.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/rpc"
)

var (
	inspect = rpc.Method[jobCall, inspected]{Name: "inspect"}
	perform = rpc.Method[jobCall, performed]{Name: "perform"}
	observe = rpc.Method[jobCall, observed]{Name: "observe", Errors: []error{effect.ErrNoTrace}}
	list    = rpc.Method[listCall, struct{}]{Name: "list"}
	listed  = rpc.Method[effect.Entry, struct{}]{Name: "listed"}
)

// jobCall is one step of a job. Its one file is the line on which the worker may call back while that step lasts.
type jobCall struct {
	rpc.Attached
	Job   effect.Job
	Named plan // for inspect
}

type listCall struct {
	rpc.Attached
	Action, Ledger string
	Since          time.Time
}

// Step is a step of an effect that runs in a worker.
type Step int

// The steps. Naming a call is pure, and comes before the call is admitted, so it stays with the monitor.
const (
	Inspecting Step = iota
	Performing
	Observing
)

// Effect is an effect whose I/O happens in a worker.
type Effect struct {
	// Local is the same effect in this process, where it only names calls.
	Local effect.Effect
	// Worker returns the worker for a job.
	Worker func(effect.Job) rpc.Target
	// Callbacks, if set, returns what else the worker may call during a step.
	Callbacks func(effect.Job, Step) []rpc.Handler
}

// Name implements effect.Effect.
func (e Effect) Name(job effect.Job) (request.Plan, error) { return e.Local.Name(job) }

// Inspect implements effect.Effect.
func (e Effect) Inspect(ctx context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	if !effect.HasFacts(e.Local) {
		return named, nil
	}
	reply, err := callStep(ctx, e, inspect, Inspecting, jobCall{Job: job, Named: packPlan(named)})
	if errors.Is(err, rpc.ErrNotSent) || errors.Is(err, rpc.ErrLost) {
		return named, err
	}
	return reply.Plan.unpack(), err
}

// Perform implements effect.Effect. If the worker dies after it has the job, the outcome is unknown.
func (e Effect) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	reply, err := callStep(ctx, e, perform, Performing, jobCall{Job: job})
	// guard "workers: a resend that was not sent has not failed"
	if errors.Is(err, rpc.ErrNotSent) && !job.Resend {
		return effect.Outcome{}, notSent(ctx, job, err)
	}
	if err != nil {
		return effect.Outcome{}, err
	}
	return reply.Outcome.Unpack()
}

func notSent(ctx context.Context, job effect.Job, cause error) error {
	if ctx.Err() != nil {
		return effect.Refuse(reasons.Interrupted, "it was stopped before it began, and nothing ran")
	}
	slog.Error("a job did not reach its worker", "request", job.ID, "error", cause)
	return effect.Refuse(reasons.WorkerUnavailable, "the broker could not start the process that does this, and nothing ran; tell an administrator")
}

// Observe implements effect.Effect.
func (e Effect) Observe(ctx context.Context, job effect.Job) (effect.Observation, error) {
	reply, err := callStep(ctx, e, observe, Observing, jobCall{Job: job})
	if err != nil {
		return effect.Observation{}, err
	}
	return reply.Seen.unpack()
}

// callStep sends a worker one step of a job, and answers its callbacks until it replies.
func callStep[Reply interface{ verdict() Verdict }](ctx context.Context, e Effect, method rpc.Method[jobCall, Reply], step Step, call jobCall) (reply Reply, err error) {
	job := call.Job
	gate := &gateServer{job: job}
	handlers := gate.handlers(step)
	if e.Callbacks != nil {
		handlers = append(handlers, e.Callbacks(job, step)...)
	}
	stop, err := serveCallbacks(ctx, &call.Attached, handlers...)
	if err != nil {
		return reply, err
	}
	call.Job.Plan.Preview = nil // It is for people, and may be megabytes.
	reply, err = method.Call(ctx, e.Worker(job), call)
	stop()
	switch {
	case errors.Is(err, rpc.ErrPanicked):
		return reply, errors.Join(err, effect.ErrPanicked)
	case err != nil:
		return reply, err
	}
	return reply, gate.errorOf(reply.verdict())
}

// maxCallbacks is how many calls a worker may have open at once for one job.
const maxCallbacks = 4

// serveCallbacks attaches a new line to a call, and serves it until stop, which waits for the handlers.
func serveCallbacks(ctx context.Context, call *rpc.Attached, handlers ...rpc.Handler) (stop func(), err error) {
	line, theirs, err := rpc.NewLine()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", rpc.ErrNotSent, err)
	}
	call.Files = append(call.Files, theirs)
	served := make(chan struct{})
	go func() {
		defer close(served)
		line.Serve(ctx, maxCallbacks, handlers...)
	}()
	return func() {
		_ = theirs.Close()
		line.Close()
		<-served
	}, nil
}

// Lister is an Effect whose worker can also list what the provider holds.
type Lister struct {
	Effect
	Action string
}

// List implements effect.Lister.
func (l Lister) List(ctx context.Context, ledger string, since time.Time, each func(effect.Entry) error) error {
	var mu sync.Mutex
	var eachErr error // kept here, since only its text would come back from the worker
	receive := listed.Handle(func(_ context.Context, entry effect.Entry) (struct{}, error) {
		mu.Lock()
		defer mu.Unlock()
		if eachErr == nil {
			eachErr = each(entry)
		}
		return struct{}{}, eachErr
	})
	call := listCall{Action: l.Action, Ledger: ledger, Since: since}
	stop, err := serveCallbacks(ctx, &call.Attached, receive)
	if err != nil {
		return err
	}
	_, err = list.Call(ctx, l.Worker(effect.Job{}), call)
	stop()
	return cmp.Or(eachErr, err)
}
