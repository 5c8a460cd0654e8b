package release

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"countersign/test/testbed"
)

func TestUpgradeOnAFullDiskLeavesRelease1sLedgerUntouched(t *testing.T) {
	in := Open(t, SQLite)
	if err := syscall.Mount("tmpfs", in.State, "tmpfs", 0, fmt.Sprintf("mode=700,uid=%d,gid=%[1]d", testbed.Broker)); err != nil {
		t.Skipf("cannot mount a small disk: %v", err)
	}
	t.Cleanup(func() {
		in.Stop(syscall.SIGKILL)
		in.Must(syscall.Unmount(in.State, syscall.MNT_DETACH))
	})
	in.CopyState(Path(t, SQLite, "state"))
	old := onDisk(in)
	var disk syscall.Statfs_t
	in.Must(syscall.Statfs(in.State, &disk))
	resize := func(bytes uint64) {
		in.Must(syscall.Mount("", in.State, "", syscall.MS_REMOUNT, fmt.Sprint("size=", bytes)))
	}

	// The disk grows until the upgrade fits, so that it runs out of room at each step on the way.
	failed := map[bool]int{} // by whether the copy had been made
	for size := (disk.Blocks - disk.Bfree) * uint64(disk.Bsize); ; size += 32 << 10 {
		resize(size)
		tried := upgrade(in)
		if onDisk(in).schema != old.schema {
			break
		}
		if !strings.Contains(tried.Want(1).Stderr, "disk is full") {
			t.Errorf("with %d bytes it does not name the cause: %s", size, tried.Stderr)
		}
		wantUntouched(in, old)
		if hasCopy(in) {
			wantWholeCopy(in, old)
		}
		failed[hasCopy(in)]++
	}
	if failed[false] == 0 || failed[true] == 0 {
		t.Fatalf("it failed %d times before the copy was made and %d times after; want some of each", failed[false], failed[true])
	}
	wantUpgraded(in, old)

	resize(1 << 30)
	in.TakeHome()
	in.Start()
	wantWhole(in, SQLite)
}
