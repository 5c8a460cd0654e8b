package files

import (
	"context"
	"hash/maphash"

	"countersign/internal/worker/effect"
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
	slot := locks[maphash.String(lockSeed, job.Caller.Workspace+"/"+job.Plan.Resource)%uint64(len(locks))]
	select {
	case slot <- struct{}{}:
		return func() { <-slot }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
