//go:build linux

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"countersign/internal/request/wire"
	"countersign/test/testbed"
)

func TestKillWorksWithTheBrokerStoppedAndLastsAcrossRestarts(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "30").Want(5).ID
	calls := b.Stripe.Calls("", "")
	b.Stop(syscall.SIGKILL)
	b.Run(testbed.Operator, "kill", "--by", "oncall").Want(1, "NOTHING IS STOPPED")
	b.Run(testbed.Admin, "kill", "--by", "admin", "--reason", "drill").Want(0)
	b.Run(testbed.Admin, "kill", "status").Want(0, "all subjects", "drill")
	wantShared(b, `SELECT subject FROM kill_switch`, "*")
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		b.Start()
		b.Request("status", id).Want(3)
		b.Refund("ch_1", "1").Want(3)
		b.Stop(signal)
	}
	if got := b.Stripe.Calls("", ""); got != calls {
		t.Fatalf("%d calls to Stripe while killed", got-calls)
	}
	b.Run(testbed.Admin, "kill", "resume", "--by", "admin").Want(0)
	b.Start()
	b.Refund("ch_1", "1").Want(0)
	wantRefunded(b, "", 100)
	b.Export()
}

// The locks are held to the end, so a kill that waited for one would hang or fall back to the latch.
func TestKillIsNotDelayedByTheAgentsLocks(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "30").Want(5).ID
	b.CodeFor(id, "oncall")
	var paths []string
	b.Must(filepath.WalkDir(b.Dir, func(path string, _ fs.DirEntry, err error) error { paths = append(paths, path); return err }))
	locked := map[string]bool{}
	for _, path := range paths {
		var f *os.File
		if testbed.OnThreadOf(testbed.Agent, func() (err error) { f, err = os.Open(path); return err }) != nil {
			continue
		}
		t.Cleanup(func() { _ = f.Close() })
		b.Must(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB))
		b.Must(unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}))
		locked[path] = true
	}
	if !locked[filepath.Join(b.Public, wire.SharedDB)] || !locked[b.Public] || !locked[b.Config] {
		t.Fatalf("locked only %v", locked)
	}
	var engaged struct{ Latched bool }
	if b.Run(testbed.Admin, "kill", "--by", "admin", "--json").Want(0).Decode(&engaged); engaged.Latched {
		t.Fatal("kill could not write the ledger")
	}
	wantShared(b, `SELECT subject FROM kill_switch`, "*")
	b.Request("status", id).Want(3)
	b.Refund("ch_1", "1").Want(3)
	wantRefunded(b, "", 0)
}

func TestKillRefusesPIDsAndSignals(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	pid := strconv.Itoa(b.PID())
	for _, args := range [][]string{{pid}, {"-9", pid}, {"-HUP", pid}, {"-s", "TERM", pid}, {"--signal", "TERM", pid}, {"--by", "admin", pid}} {
		b.Run(testbed.Admin, "kill", args...).Want(2, "the system's kill")
	}
	b.Run(testbed.Admin, "kill").Want(2, "--by")
	b.Refund("ch_1", "1").Want(0)
}
