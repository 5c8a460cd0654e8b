package files

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
)

var errNotEmpty = effect.Refuse(reasons.NotEmpty, "that folder is not empty; delete what it holds first")

// Delete is the effect of fs.delete. Of a link, it deletes the link itself.
type Delete struct{}

// Name implements effect.Effect.
func (Delete) Name(job effect.Job) (request.Plan, error) { return name(job) }

// Inspect binds what would be lost, and shows it.
func (Delete) Inspect(ctx context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	return inspect(job, named, "delete", false, func(plan *request.Plan, at *location, limit int64) error {
		old, err := at.snapshot(ctx, limit)
		switch {
		case err != nil:
			return err
		case plan.Resource == ".":
			return effect.Refuse(reasons.InvalidPath, "the workspace's root cannot be deleted")
		case old.state == absent:
			return errNotFound
		}
		plan.Facts, plan.Measures = facts(old, absent), map[string]int64{maxBytes: old.size}
		plan.Preview = append(plan.Preview, describe("Deletes", old))
		switch {
		case old.state == folder:
			return checkEmpty(at.leaf)
		case old.size > maxContent:
			plan.Preview = append(plan.Preview, request.Field{Label: "Diff", Value: "NOT SHOWN: the file has more than 4 MiB"})
		case old.size > 0:
			plan.Preview = append(plan.Preview, difference(old.content, nil))
		}
		return ctx.Err()
	})
}

func checkEmpty(pinned *node) error {
	dir, err := pinned.open()
	if err != nil {
		return err
	}
	defer dir.close()
	_, err = dir.file.Readdirnames(1)
	if err == nil {
		return errNotEmpty
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Perform implements effect.Effect.
func (Delete) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	return change(ctx, job, func(at *location, old snapshot) (effect.Outcome, error) {
		flags := 0
		if old.state == folder {
			flags = unix.AT_REMOVEDIR
		}
		if err := unix.Unlinkat(at.dir.fd(), at.names[0], flags); err != nil {
			return effect.Outcome{}, err
		}
		return syncAndConfirm(ctx, job, at.dir), nil
	})
}

// Observe implements effect.Effect.
func (Delete) Observe(ctx context.Context, job effect.Job) (effect.Observation, error) {
	return observe(ctx, job)
}
