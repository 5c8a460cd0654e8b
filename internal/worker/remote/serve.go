package remote

import (
	"context"
	"errors"
	"fmt"

	"countersign/internal/worker/effect"
	"countersign/internal/worker/rpc"
)

// Effects returns a worker's effect for an action, or nil. The line leads back to the broker for as long as the step lasts.
type Effects func(action string, back *rpc.Line) effect.Effect

// ServeEffects returns the handlers by which a worker answers an [Effect] and a [Lister].
func ServeEffects(effects Effects) []rpc.Handler {
	return []rpc.Handler{
		inspect.Handle(func(ctx context.Context, call jobCall) (reply inspected, err error) {
			reply.Verdict, err = effects.step(ctx, call, func(e effect.Effect, job effect.Job) error {
				plan, err := e.Inspect(ctx, job, call.Named.unpack())
				reply.Plan = packPlan(plan)
				return err
			})
			return reply, err
		}),
		perform.Handle(func(ctx context.Context, call jobCall) (reply performed, err error) {
			reply.Verdict, err = effects.step(ctx, call, func(e effect.Effect, job effect.Job) error {
				outcome, err := e.Perform(ctx, job)
				if err != nil {
					return err
				}
				reply.Outcome, err = PackOutcome(outcome)
				return err
			})
			return reply, err
		}),
		observe.Handle(func(ctx context.Context, call jobCall) (reply observed, err error) {
			reply.Verdict, err = effects.step(ctx, call, func(e effect.Effect, job effect.Job) error {
				seen, err := e.Observe(ctx, job)
				if err != nil {
					return err
				}
				reply.Seen, err = packObservation(seen)
				return err
			})
			return reply, err
		}),
		list.Handle(effects.list),
	}
}

// step calls do with the job's effect, and with the job as the monitor made it.
func (effects Effects) step(ctx context.Context, call jobCall, do func(effect.Effect, effect.Job) error) (Verdict, error) {
	back, err := lineOf(call.Attached)
	if err != nil {
		return Verdict{}, err
	}
	defer back.Close()
	e := effects(call.Job.Call.Action, back)
	if e == nil {
		return Verdict{}, fmt.Errorf("this worker does not do %s", call.Job.Call.Action)
	}
	return verdictOf(do(e, withCallbacks(ctx, call.Job, back)))
}

func (effects Effects) list(ctx context.Context, call listCall) (none struct{}, err error) {
	back, err := lineOf(call.Attached)
	if err != nil {
		return none, err
	}
	defer back.Close()
	lister, ok := effects(call.Action, back).(effect.Lister)
	if !ok {
		return none, fmt.Errorf("this worker cannot list %s", call.Action)
	}
	return none, lister.List(ctx, call.Ledger, call.Since, func(entry effect.Entry) error {
		_, err := listed.Call(ctx, back, entry)
		return err
	})
}

func lineOf(call rpc.Attached) (*rpc.Line, error) {
	if len(call.Files) != 1 {
		return nil, errors.New("the job has no line back to the broker")
	}
	return rpc.OpenLine(call.Files[0])
}
