package release

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"countersign/test/testbed"
)

// copyName is the file in which an upgrade keeps a SQLite ledger of release 1.
const copyName = "schema-1.db"

// upgrade runs a command that opens the ledger and changes nothing else.
func upgrade(in *Installation) testbed.Result { return in.Run(testbed.Admin, "broker", "checkpoint") }

func wantUntouched(in *Installation, old snapshot) {
	in.T.Helper()
	if now := onDisk(in); !reflect.DeepEqual(now, old) {
		in.T.Fatalf("release 1's ledger has changed: schema %d with %v, from %v", now.schema, now.counts(), old.counts())
	}
}

// wantUpgraded checks that the schema is a later one, and that all of the old ledger is still to be had.
func wantUpgraded(in *Installation, old snapshot) {
	in.T.Helper()
	now := onDisk(in)
	if now.schema <= old.schema {
		in.T.Fatalf("the schema is still %d", now.schema)
	}
	if in.Database == SQLite {
		wantWholeCopy(in, old)
		return
	}
	for name, was := range old.tables {
		if now.tables["schema1_"+name] != was && now.tables[name] != was {
			in.T.Fatalf("the table %s has changed, and has no true copy", name)
		}
	}
}

func wantWholeCopy(in *Installation, old snapshot) {
	in.T.Helper()
	if kept := fileOnDisk(in, copyName); !reflect.DeepEqual(kept, old) {
		in.T.Fatalf("the copy has schema %d with %v, and the ledger had %v", kept.schema, kept.counts(), old.counts())
	}
}

func hasCopy(in *Installation) bool {
	_, err := os.Stat(filepath.Join(in.State, copyName))
	return err == nil
}

func TestUpgradeKeepsACopyOfWhatItReplaces(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		in := Open(t, database)
		old := onDisk(in)
		upgrade(in).Want(0)
		wantUpgraded(in, old)
		if database == SQLite {
			in.Run(testbed.Admin, "/usr/bin/stat", "-c", "%a %u", filepath.Join(in.State, copyName)).Want(0, "600 61001")
		}

		// Opening it again does not replace the copy with a later ledger.
		upgrade(in).Want(0)
		wantUpgraded(in, old)
	})
}

// enlarge gives another subject copies of a refund that is still followed up, each of which an upgrade has to convert.
// SQLite writes nothing until its cache is full, so it needs more. A row's seq is that of its first record.
func enlarge(in *Installation) {
	in.T.Helper()
	copies := map[string]int{SQLite: 4000, Postgres: 600}[in.Database]
	in.Exec(fmt.Sprintf(`WITH RECURSIVE copies(n) AS (SELECT 1000 UNION ALL SELECT n + 1 FROM copies WHERE n < 999 + %d)
		INSERT INTO request SELECT n, 'copy' || n, 'other', status, NULL, NULL, due,
			replace(replace(replace(doc, id, 'copy' || n), '"support"', '"other"'), '"records":[' || seq, '"records":[' || n), summary, body
		FROM request, copies WHERE id = '%s'`, copies, in.Requests["reusable"]))
}

// written measures the space that writes have taken, whether or not they were committed.
func written(in *Installation) string {
	in.T.Helper()
	if in.Database == Postgres {
		db := in.DB()
		defer db.Close()
		return column(in, db, `SELECT pg_relation_size('request')`)[0]
	}
	wal, _ := os.ReadFile(filepath.Join(in.State, "ledger.db-wal")) // There is none at first.
	return string(wal)
}

func TestUpgradeIsAtomicWhereverItIsKilled(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		undisturbed := Open(t, database)
		enlarge(undisturbed)
		upgrade(undisturbed).Want(0)
		want := onDisk(undisturbed)

		in := Open(t, database)
		enlarge(in)
		old := onDisk(in)
		// Each try lives longer than the last, and meets what that one left, until one gets as far as the commit.
		tries, midway := 0, 0
		for life := 10 * time.Millisecond; ; life += life / 4 {
			before := written(in)
			cmd := in.Command(testbed.Admin, "broker", "checkpoint")
			in.Must(cmd.Start())
			kill := time.AfterFunc(life, func() { _ = cmd.Process.Kill() })
			_ = cmd.Wait() // The disk says how far it got.
			kill.Stop()
			tries++
			if onDisk(in).schema != old.schema {
				break
			}
			if cmd.ProcessState.Exited() {
				t.Fatalf("it exited %d without upgrading: %s", cmd.ProcessState.ExitCode(), upgrade(in).Stderr)
			}
			wantUntouched(in, old)
			if hasCopy(in) {
				wantWholeCopy(in, old)
			}
			if written(in) != before {
				midway++
			}
		}
		t.Logf("%d tries, of which %d were killed with the transaction partly written", tries, midway)

		wantUpgraded(in, old)
		if got := onDisk(in); !maps.Equal(got.counts(), want.counts()) || !slices.Equal(got.indexes, want.indexes) {
			t.Fatalf("the ledger has %v, and an undisturbed upgrade gives %v", got.counts(), want.counts())
		}
		if midway == 0 {
			t.Fatal("no kill landed inside the transaction; enlarge the ledger")
		}
		if left, _ := filepath.Glob(filepath.Join(in.State, ".*")); len(left) > 0 {
			t.Errorf("the crashes left %q", left)
		}
		in.TakeHome()
		in.Start()
		wantWhole(in, database)
		carryOn(in)
	})
}

// holdLock holds a lock of the state directory, as another program would.
func holdLock(in *Installation, name string) (release func()) {
	in.T.Helper()
	lock, err := os.Open(in.Write("state/"+name, "", testbed.Broker, 0o600))
	in.Must(err)
	in.T.Cleanup(func() { lock.Close() })
	in.Must(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	return func() { in.Must(syscall.Flock(int(lock.Fd()), syscall.LOCK_UN)) }
}

func TestKillDoesNotWaitForAnUpgrade(t *testing.T) {
	in := Open(t, SQLite)
	in.TakeHome()
	release := holdLock(in, "write.lock")
	defer time.AfterFunc(time.Minute, release).Stop() // A kill that waited then ends, and says nothing of the latch.
	in.Run(testbed.Admin, "kill", "--by", "admin").Want(0, "latch")
	release()
	in.Start()
	in.Refund("ch_1", "1.00").Want(3)
	wantRefunded(in, "", 7700)
}

func TestUpgradeIsRefusedWhileABrokerOfRelease1HoldsTheStateDirectory(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		in := Open(t, database)
		in.TakeHome()
		old := onDisk(in)
		release := holdLock(in, "broker.lock")

		upgrade(in).Want(1, "stop it first")
		in.Run(testbed.Admin, "broker", "serve").Want(1, "stop it first")
		in.Run(testbed.Admin, "kill", "--by", "admin").Want(0, "latch")
		wantUntouched(in, old)

		// The switch that could only latch is in the ledger after the upgrade.
		release()
		in.Start()
		in.Refund("ch_1", "1.00").Want(3)
		in.Eventually("the pending is void", func() bool { return in.Request("status", in.Requests["pending"]).Exit == 3 })
		wantRefunded(in, "", 7700)
	})
}

// beatElsewhere writes what a running broker of release 1 on another host would, until stop is called.
func beatElsewhere(in *Installation) (stop func()) {
	db, started := in.DB(), time.Now()
	beat := func() error {
		_, err := db.Exec(`INSERT INTO item VALUES ('beat', 'ffffffff', $1) ON CONFLICT (kind, id) DO UPDATE SET value = $1`,
			fmt.Sprintf(`{"at":%q,"place":"elsewhere"}`, in.Clock.Add(time.Since(started)).Format(time.RFC3339Nano)))
		return err
	}
	in.Must(beat())
	done := make(chan struct{})
	var beating sync.WaitGroup
	beating.Go(func() {
		defer db.Close()
		for beat() == nil {
			select {
			case <-done:
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		beating.Wait()
	})
	in.T.Cleanup(stop)
	return stop
}

func TestUpgradeIsRefusedWhileABrokerOfRelease1BeatsOnAnotherHost(t *testing.T) {
	in := Open(t, Postgres)
	in.TakeHome()
	old := onDisk(in)
	stop := beatElsewhere(in)
	upgrade(in).Want(1, "stop every broker")
	stop()
	in.Exec(`DELETE FROM item WHERE kind = 'beat' AND id = 'ffffffff'`)
	wantUntouched(in, old)

	// A broker that has only just stopped is not waited for.
	beatElsewhere(in)()
	in.Start()
	wantWhole(in, Postgres)
}

func TestLedgerThatRelease1PoisonedWorksAgain(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		in := Open(t, database)
		in.TakeHome()
		in.Start()
		wantPoisonWithheld(in)
		in.Eventually("the lost refund is found", func() bool { return in.Request("status", in.Requests["unknown_refund"]).Exit == 0 })
		in.Run(testbed.Admin, "broker", "reconcile").Want(0)
		wantLogExtended(in, database)
	})
}

func wantPoisonWithheld(in *Installation) {
	in.T.Helper()
	if answer := in.Request("status", in.Requests["poisoned"]).Want(0, "withheld"); strings.Contains(answer.Stdout, "[[[") {
		in.T.Fatalf("the answer is %.300s", answer.Stdout)
	}
	in.Request("receipt", in.Requests["poisoned"]).Want(0)
	in.Run(testbed.Admin, "broker", "policy", "check", "--against-log").Want(0)
}
