//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// startOnSmallDisk runs a broker whose state directory is a file system of its own.
func startOnSmallDisk(t *testing.T) *testbed.Bed {
	b := testbed.New(t, testbed.People+testbed.Refunds)
	if err := syscall.Mount("tmpfs", b.State, "tmpfs", 0, fmt.Sprintf("size=4m,mode=700,uid=%d,gid=%[1]d", testbed.Broker)); err != nil {
		t.Skipf("cannot mount a small disk: %v", err)
	}
	t.Cleanup(func() { b.Must(syscall.Unmount(b.State, syscall.MNT_DETACH)) })
	b.Start()
	return b
}

// fillDisk takes all free space, and returns a function that gives it back.
func fillDisk(b *testbed.Bed) (free func()) {
	b.T.Helper()
	path := filepath.Join(b.State, "filler")
	if err := os.WriteFile(path, make([]byte, 5<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		b.T.Fatalf("the disk did not fill: %v", err)
	}
	return func() { b.Must(os.Remove(path)) }
}

func TestFullDiskDispatchesNothingAndServiceResumes(t *testing.T) {
	t.Parallel()
	b := startOnSmallDisk(t)
	b.Refund("ch_1", "1.00").Want(0)
	held := b.Refund("ch_3", "30.00").Want(5)
	code := b.CodeFor(held.ID, "oncall")
	free := fillDisk(b)
	b.Refund("ch_2", "2.00").Want(1, "ledger_unavailable", "disk is full", "nothing was done")
	b.Run(testbed.Operator, "approve", code, "--approved-by", "oncall", "--id", held.ID).Want(1, "disk is full")
	b.Run(testbed.Admin, "broker", "health").Want(1, "disk is full")
	wantRefundTraffic(b, 1, 100)

	free()
	b.Refund("ch_2", "2.00").Want(0)
	b.Approve(held.ID).Want(0)
	b.Run(testbed.Admin, "broker", "health").Want(0)
	wantRefundTraffic(b, 3, 3300)
	b.Export()
}

func TestOutcomeThatMeetsAFullDiskIsRecordedLater(t *testing.T) {
	t.Parallel()
	b := startOnSmallDisk(t)
	held, result := refundInFlight(b, simulator.HoldAfter)
	free := fillDisk(b)
	held.Release()
	b.Eventually("a write has failed", func() bool { return b.Run(testbed.Admin, "broker", "health").Exit != 0 })
	free()
	awaitOutcome(b, (<-result).Want(0).ID, client.Done)
	wantRefundTraffic(b, 1, 1000)
}

func TestKillLatchesOnAFullDisk(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stop syscall.Signal
		as   testbed.Account
	}{"running": {}, "on call": {as: testbed.Operator}, "stopped": {stop: syscall.SIGTERM}, "crashed": {stop: syscall.SIGKILL}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := startOnSmallDisk(t)
			held := b.Refund("ch_1", "30.00").Want(5)
			b.CodeFor(held.ID, "oncall")
			if c.stop != 0 {
				b.Stop(c.stop)
			}
			free := fillDisk(b)
			b.Run(c.as, "kill", "--by", "oncall").Want(0, "stopped", "latch stops this host")
			b.Run(testbed.Admin, "kill", "status").Want(0, "latched on this host")
			if c.stop != syscall.SIGKILL { // After a crash, closing the ledger frees the room that its WAL took.
				b.Run(testbed.Admin, "kill", "resume", "--by", "admin").Want(1)
			}
			if free(); c.stop != 0 {
				b.Start()
			}
			b.Refund("ch_2", "1.00").Want(3)
			b.Request("status", held.ID).Want(3)
			if kills := b.Records(audit.Kill); len(kills) != 1 || kills[0].By != "oncall" {
				t.Fatalf("the log has the kills %+v", kills)
			}
			wantRefundTraffic(b, 0, 0)
			b.Run(testbed.Admin, "kill", "resume", "--by", "admin").Want(0, "cleared")
			b.Refund("ch_2", "1.00").Want(0)
		})
	}
}
