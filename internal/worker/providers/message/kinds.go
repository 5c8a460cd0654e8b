package message

import (
	"context"

	"countersign/internal/worker/effect"
)

// ByKind names a message with one effect, and has another send it and read it back, according to its kind.
type ByKind struct {
	effect.Effect
	SMS, Email effect.Effect
}

func (k ByKind) of(job effect.Job) effect.Effect {
	if job.Plan.Resource == kindEmail {
		return k.Email
	}
	return k.SMS
}

// Perform implements effect.Effect.
func (k ByKind) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	return k.of(job).Perform(ctx, job)
}

// Observe implements effect.Effect.
func (k ByKind) Observe(ctx context.Context, job effect.Job) (effect.Observation, error) {
	return k.of(job).Observe(ctx, job)
}
