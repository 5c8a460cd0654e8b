package space

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	lookEvery = 100 * time.Millisecond
	// A program is stopped if its disk has less than reserve left, and has lost more than noticeable since it began.
	reserve, noticeable = 256 << 20, 16 << 20
	leastFile           = 4 << 10 // what an empty file counts for, since inodes run out too
)

// Watch calls over, and returns, if the sandbox comes to hold more than limit bytes or its disk runs low.
// It measures from time to time, so a program can pass the limit briefly. Otherwise it returns when ctx ends.
func (sp *Space) Watch(ctx context.Context, limit int64, over func()) {
	atStart := free(sp.dir)
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	var nextWalk time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-look.C:
		}
		// This also sees files that are deleted and still open, which no walk does.
		left := free(sp.dir)
		full := left < reserve && atStart-left > noticeable
		if started := time.Now(); !full && started.After(nextWalk) {
			full = sp.Exceeds(ctx, limit)
			nextWalk = time.Now().Add(10 * time.Since(started))
		}
		// guard "sandbox: its disk is bounded"
		if full && ctx.Err() == nil {
			over()
			return
		}
	}
}

// Exceeds reports whether the sandbox holds more than limit bytes, or cannot be measured.
func (sp *Space) Exceeds(ctx context.Context, limit int64) bool {
	var used int64
	count := func(info fs.FileInfo) { used += max(info.Sys().(*syscall.Stat_t).Blocks*512, leastFile) }
	for _, dir := range []string{filepath.Join(sp.dir, "tmp"), sp.home} {
		if dir == "" {
			continue
		}
		if whole := walk(ctx, dir, 0o500, count); !whole {
			return true
		}
	}
	return used > limit
}

// ClearHome empties the lasting folder, so that the next program can start below its limit.
func (sp *Space) ClearHome() {
	entries, _ := os.ReadDir(sp.home) // There may be none.
	for _, entry := range entries {
		_ = RemoveAll(filepath.Join(sp.home, entry.Name())) // Another program may be using it.
	}
}

func free(dir string) int64 {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(dir, &disk); err != nil {
		return 0
	}
	return int64(disk.Bavail) * int64(disk.Bsize) //nolint:unconvert // Its type differs between systems.
}
