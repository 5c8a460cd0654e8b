//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"countersign/internal/request/wire"
	"countersign/test/testbed"
)

func TestBoundaryAndDoctorFindAKillSocketThatAnAgentCanReach(t *testing.T) {
	t.Parallel()
	b := startBoundaryBed(t)
	b.want(0)
	examine(b.Bed)
	b.as(testbed.Operator)
	b.want(1, "finding operator").Want(1, wire.KillSocket)

	b.Must(os.Chmod(filepath.Join(b.Public, wire.KillSocket), 0o666))
	b.as(testbed.Agent)
	b.want(1, "finding operator").Want(1, wire.KillSocket)
	examine(b.Bed, "permissions")

	b.Stop(syscall.SIGTERM)
	b.Start()
	b.as(testbed.Agent)
	b.want(0)
	examine(b.Bed)
}

func TestBoundaryFindsAnOldCopyOrALockThatAnAgentCanOpen(t *testing.T) {
	t.Parallel()
	b := startBoundaryBed(t)
	b.Must(os.Chmod(b.State, 0o711))
	for _, name := range []string{"schema-1.db", "publish.lock"} {
		path := b.Write("state/"+name, "", testbed.Broker, 0o644)
		b.as(testbed.Agent)
		b.want(1, "finding ledger").Want(1, name)
		b.Must(os.Chmod(path, 0o600))
		b.as(testbed.Agent)
		b.want(0)
	}
}

func TestRestoreMovesAnUpgradesCopyAsideWithItsLedger(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	path := takeBackup(b)
	b.Stop(syscall.SIGTERM)
	old := b.Write("state/schema-1.db", "personal data", testbed.Broker, 0o600)
	restoreBackup(b, path).Want(0, "nothing erases it")
	kept, _ := filepath.Glob(filepath.Join(b.State, "replaced-*", "schema-1.db"))
	if _, err := os.Stat(old); err == nil || len(kept) != 1 {
		t.Fatalf("the copy is still where the restored ledger would never erase it; moved aside: %v", kept)
	}
	b.Start()
	b.Run(testbed.Admin, "broker", "reconcile").Want(0)
	examine(b)
}
