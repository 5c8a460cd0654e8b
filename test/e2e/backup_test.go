package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

func takeBackup(b *testbed.Bed) string {
	b.T.Helper()
	path := filepath.Join(b.Dir, "backup.db")
	b.Run(testbed.Admin, "broker", "backup", path).Want(0)
	return path
}

func restoreBackup(b *testbed.Bed, path string) testbed.Result {
	return b.Run(testbed.Admin, "broker", "restore", path, "--by", "admin")
}

func TestBackupUnderLoadHoldsAllThatWasAcknowledged(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	var done, limit atomic.Int64
	limit.Store(400)
	var load sync.WaitGroup
	for worker := range 2 {
		load.Go(func() {
			for i := 0; done.Load() < limit.Load(); i++ {
				if r := b.Refund("ch_1", "0.01", "--key", fmt.Sprint(worker, "-", i)); r.Exit != 0 {
					t.Errorf("a refund beside a backup: %s", r.Stdout)
					return
				}
				done.Add(1)
			}
		})
	}
	b.Eventually("there is load", func() bool { return done.Load() >= 10 })
	acknowledged := done.Load()
	path := takeBackup(b)
	limit.Store(0)
	load.Wait()
	b.Stop(syscall.SIGTERM)
	before := b.Records()

	restoreBackup(b, path).Want(0)
	b.Export()
	after := b.Records()
	fork := slices.IndexFunc(after, func(r audit.Record) bool { return r.Type == audit.Restore })
	if fork < 0 || after[fork].Through != int64(fork) || after[fork].By != "admin" || after[fork-1].Prev != before[fork-1].Prev {
		t.Fatalf("the fork, at %d, is not recorded on a prefix of the earlier log", fork)
	}
	if kept := int64(len(b.Records(audit.Outcome))); kept < acknowledged {
		t.Fatalf("the backup has %d outcomes, of %d that were acknowledged before it", kept, acknowledged)
	}
}

func TestRestoreComesUpStoppedAndCountsTheMoneyOfTheFork(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+`per_day = "60.00"`)
	b.Refund("ch_1", "10.00").Want(0)
	held := b.Refund("ch_2", "30.00").Want(5)
	path := takeBackup(b)
	b.Approve(held.ID).Want(0)
	b.Refund("ch_3", "15.00").Want(0)
	restoreBackup(b, path).Want(1, "stop it first")
	b.Stop(syscall.SIGTERM)

	restoreBackup(b, path).Want(0, "switch engaged")
	b.Start()
	b.Refund("ch_1", "1.00").Want(3)
	b.Request("status", held.ID).Want(3)
	b.Run(testbed.Admin, "kill", "resume", "--by", "admin").Want(0, "no switch is engaged")
	b.Refund("ch_1", "1.00").Want(4, "over_budget")
	b.Run(testbed.Admin, "broker", "reconcile", "--since", "1h").Want(1, "unrecorded")
	b.Refund("ch_1", "1.00").Want(4, "over_budget")
	b.Run(testbed.Admin, "broker", "reconcile").Want(1, "differ from the ledger: 2", "really spent")
	b.Refund("ch_1", "5.01").Want(4, "over_budget")
	b.Refund("ch_1", "5.00").Want(0)
	wantRefundTraffic(b, 4, 6000)
	b.Export()
}

// In the fork, an operator may have declared it failed and the agent made it anew.
func TestRestoreResendsNothing(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := loseRefund(b)
	restoreBackup(b, takeBackup(b)).Want(0)
	b.Run(testbed.Admin, "kill", "resume", "--by", "admin").Want(0)
	b.Start()
	awaitSearch(b, id)
	wantRefundTraffic(b, 1, 0)
	b.Run(testbed.Operator, "approve", "list").Want(0, id)
}

func TestDamagedBackupChangesNothing(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+`per_day = "15.00"`)
	whole, err := os.ReadFile(takeBackup(b))
	b.Must(err)
	b.Refund("ch_1", "10.00").Want(0)
	b.Stop(syscall.SIGTERM)
	before := b.Run(testbed.Admin, "broker", "export").Want(0).Stdout
	for name, content := range map[string][]byte{
		"empty": nil, "text": []byte("no backup"), "cut": whole[:len(whole)/2],
		"one-digit": bytes.ReplaceAll(whole, []byte("15.00"), []byte("95.00")),
	} {
		restoreBackup(b, b.Write(name, string(content), testbed.Admin, 0o600)).Want(1, "nothing was changed")
	}
	if b.Run(testbed.Admin, "broker", "export").Want(0).Stdout != before {
		t.Fatal("the log changed")
	}
	b.Start()
	b.Refund("ch_1", "5.01").Want(4, "over_budget")
	b.Refund("ch_1", "5.00").Want(0)
}
