package tool

import (
	"context"

	"countersign/internal/request"
	"countersign/internal/worker/effect"
)

// Either is the effect of tool.call. It hands each call to a service if the policy has one of that name, and otherwise to a plugin.
type Either struct {
	Plugin  Call
	Service Service
}

func (e Either) of(job effect.Job) effect.Effect {
	if job.Service != nil {
		return e.Service
	}
	return e.Plugin
}

// Name implements effect.Effect.
func (e Either) Name(job effect.Job) (request.Plan, error) { return e.of(job).Name(job) }

// Inspect implements effect.Effect.
func (e Either) Inspect(ctx context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	return e.of(job).Inspect(ctx, job, named)
}

// Perform implements effect.Effect.
func (e Either) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	return e.of(job).Perform(ctx, job)
}

// Observe implements effect.Effect.
func (e Either) Observe(ctx context.Context, job effect.Job) (effect.Observation, error) {
	return e.of(job).Observe(ctx, job)
}
