package files

import (
	"context"
	"fmt"
	"hash/maphash"
	"time"

	"golang.org/x/sys/unix"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/pkg/client"
)

// locks keep two requests from both finding the old content of one path.
var (
	locks    = newLocks(64)
	lockSeed = maphash.MakeSeed()
)

func newLocks(n int) []chan struct{} {
	all := make([]chan struct{}, n)
	for i := range all {
		all[i] = make(chan struct{}, 1)
	}
	return all
}

func lock(ctx context.Context, job effect.Job) (unlock func(), err error) {
	held := locks[maphash.String(lockSeed, job.Caller.Workspace+"/"+job.Plan.Resource)%uint64(len(locks))]
	select {
	case held <- struct{}{}:
		return func() { <-held }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// look returns what is at a place, without following a link.
func (p *place) look(ctx context.Context, limit int64) (snapshot, error) {
	switch {
	case !p.found():
		return snapshot{state: absent}, nil
	case p.leaf.IsDir():
		return snapshot{state: folder}, nil
	case p.leaf.isLink():
		target, err := p.leaf.target()
		return snapshot{state: fmt.Sprintf("link to %q", target)}, err
	}
	return p.load(ctx, limit)
}

// facts are what an approval of a change binds.
func facts(old snapshot, next string) map[string]string {
	return map[string]string{"old": old.state, "mode": old.access.mode.String(), "new": next}
}

// unchanged returns what is at a place, if that is still what was decided on.
func (p *place) unchanged(ctx context.Context, job effect.Job) (snapshot, error) {
	now, err := p.look(ctx, job.Options.Ceilings[maxBytes])
	if err == nil && (now.state != job.Plan.Facts["old"] || now.access.mode.String() != job.Plan.Facts["mode"]) {
		err = errChanged
	}
	return now, err
}

// observe settles a write or a delete by what the path holds now.
func observe(ctx context.Context, job effect.Job) (seen effect.Observation, err error) {
	at, err := visit(job.Root, job.Plan.Resource)
	if err != nil {
		return seen, effect.ErrNoTrace
	}
	defer at.close()
	switch now, err := at.look(ctx, job.Plan.Measures[maxBytes]); {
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
// It goes by the ctime of what is at the place or, if nothing is, of its folder.
func (p *place) untouchedSince(when time.Time) bool {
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

// conclude makes a change in a folder durable, and reads it back. Others may write
// to a workspace too, so different content is unconfirmed, and not a mismatch.
func conclude(ctx context.Context, job effect.Job, in *node) effect.Outcome {
	durable := in.sync() == nil
	seen, err := observe(context.WithoutCancel(ctx), job)
	if err != nil || !durable {
		seen = effect.Observation{
			Effect:  client.Unconfirmed,
			Message: "the change was made, but the path has changed again since, or may not survive a loss of power; read it before you repeat this",
			Detail:  "the path changed again, or its folder could not be synced",
		}
	}
	return effect.Outcome{Result: resultOf(job), Seen: &seen}
}

func (n *node) sync() error {
	dir, err := n.open()
	if err != nil {
		return err
	}
	defer dir.close()
	return dir.file.Sync()
}
