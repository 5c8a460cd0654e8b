package files

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/pkg/client"
)

// facts are what an approval of a change binds.
func facts(old snapshot, next string) map[string]string {
	return map[string]string{"old": old.state, "mode": old.access.mode.String(), "new": next}
}

// unchanged returns what is at a location, if that is still what was decided on.
func (p *location) unchanged(ctx context.Context, job effect.Job) (snapshot, error) {
	now, err := p.snapshot(ctx, job.Options.Ceilings[maxBytes])
	if err == nil && (now.state != job.Plan.Facts["old"] || now.access.mode.String() != job.Plan.Facts["mode"]) {
		err = errChanged
	}
	return now, err
}

// change locks the job's path, checks that it is as it was at the decision, and calls apply.
// If apply fails, it must have changed nothing.
func change(ctx context.Context, job effect.Job, apply func(at *location, old snapshot) (effect.Outcome, error)) (effect.Outcome, error) {
	unlock, err := lock(ctx, job)
	if err != nil {
		return effect.Outcome{}, refusal(err)
	}
	defer unlock()
	at, err := walkAdmitted(job.Root, job.Plan.Resource)
	if err != nil {
		return effect.Outcome{}, refusal(err)
	}
	defer at.close()
	old, err := at.unchanged(ctx, job)
	if err != nil {
		return effect.Outcome{}, refusal(err)
	}
	outcome, err := apply(at, old)
	return outcome, refusal(err)
}

// observe settles a write or a delete by what the path holds now.
func observe(ctx context.Context, job effect.Job) (seen effect.Observation, err error) {
	at, err := walkAdmitted(job.Root, job.Plan.Resource)
	if err != nil {
		return seen, effect.ErrNoTrace
	}
	defer at.close()
	now, err := at.snapshot(ctx, job.Plan.Measures[maxBytes])
	switch {
	case err == nil && now.state == job.Plan.Facts["new"]:
		seen.Effect, seen.Result = client.Confirmed, resultOf(job)
		return seen, nil
	// guard "files: a change that may have been undone is not failed"
	case err == nil && now.state == job.Plan.Facts["old"] && at.untouchedSince(job.Claimed):
		return seen, effect.Refuse(reasons.Interrupted, "the broker stopped, and the path is as it was; ask again")
	}
	return seen, effect.ErrNoTrace
}

// untouchedSince tells a change that never happened from one that someone has undone.
// It goes by the ctime of what is at the location or, if nothing is, of its folder.
func (p *location) untouchedSince(when time.Time) bool {
	last := p.dir
	if p.found() {
		last = p.leaf
	}
	var st unix.Stat_t
	if err := unix.Fstat(last.fd(), &st); err != nil {
		return false
	}
	return time.Unix(st.Ctim.Unix()).Before(when)
}

func resultOf(job effect.Job) map[string]string {
	result := map[string]string{"path": job.Plan.Resource}
	if next := job.Plan.Facts["new"]; next != absent {
		result["sha256"] = next
	}
	return result
}

// syncAndConfirm makes a change in a folder durable, and reads it back. Others may write
// to a workspace too, so different content is unconfirmed, and not a mismatch.
func syncAndConfirm(ctx context.Context, job effect.Job, in *node) effect.Outcome {
	syncErr := in.sync()
	seen, err := observe(context.WithoutCancel(ctx), job)
	if err != nil || syncErr != nil {
		seen = effect.Observation{
			Effect:  client.Unconfirmed,
			Message: "the change was made, but the path has changed again since, or may not survive a loss of power; read it before you repeat this",
			Detail:  "the path changed again, or its folder could not be synced",
		}
	}
	return effect.Outcome{Result: resultOf(job), Seen: &seen}
}
