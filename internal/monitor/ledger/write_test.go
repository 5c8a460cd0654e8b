package ledger

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"countersign/internal/monitor/latch"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// together commits the writes as one batch, and returns each one's error.
func together(l *Ledger, writes ...func(*Tx) error) (errs []error) {
	var jobs []*queuedWrite
	queue := make(chan *queuedWrite, len(writes))
	for _, write := range writes {
		jobs = append(jobs, &queuedWrite{write: write, done: make(chan error, 1)})
		queue <- jobs[len(jobs)-1]
	}
	// From inside a commit the writer cannot be reading the field, and it finds the queue filled when it next does.
	_ = l.Write(func(*Tx) error {
		l.writer.queue, l.writer.began = queue, time.Now().Add(time.Hour) // However slow the machine, the batch has time.
		return nil
	})
	for _, j := range jobs {
		errs = append(errs, <-j.done)
	}
	return errs
}

func TestRefusalSparesTheRestOfItsBatch(t *testing.T) {
	o, _ := fresh(t)
	l, no := open(t, o), errors.New("no")
	errs := together(l, appendOne, func(*Tx) error { return no }, appendOne)
	if errs[0] != nil || !errors.Is(errs[1], no) || errs[2] != nil || verified(t, l) != 2 {
		t.Fatal(errs)
	}
}

func TestOneBadWriteFailsAloneAndKeepsNothing(t *testing.T) {
	for name, bad := range map[string]func(*Tx){
		"bad statement": func(tx *Tx) { tx.exec(`INSERT INTO log (seq) VALUES (1)`) },
		"bad record":    func(tx *Tx) { tx.decode([]byte("{"), new(any)) },
		"bad move": func(tx *Tx) {
			tx.Move(&request.Request{Status: request.Done}, request.Running, audit.Record{Type: audit.Claim})
		},
		"panic":   func(*Tx) { panic("a bug") },
		"refusal": nil,
	} {
		t.Run(name, func(t *testing.T) {
			o, _ := fresh(t)
			var told atomic.Int64
			o.Recorded = func(audit.Record) { told.Add(1) }
			l := open(t, o)
			good := func(tx *Tx) error {
				claim(tx, "a", "refund", action.Money{Minor: 1, Currency: "USD"}, true)
				return nil
			}
			halfDone := func(tx *Tx) error {
				claim(tx, "a", "refund", action.Money{Minor: 100, Currency: "USD"}, true)
				tx.Kill(operator.Switch{Subject: "a"}, nil)
				if bad == nil {
					return errors.New("no")
				}
				bad(tx)
				return nil
			}
			errs := together(l, good, good, halfDone, good)
			if errs[0] != nil || errs[1] != nil || errs[2] == nil || errs[3] != nil {
				t.Fatalf("want only the third write to fail: %v", errs)
			}
			write(t, l, func(tx *Tx) {
				if spent := tx.Spent("USD", policy.Scope{}); spent.Total != 3 || tx.Share("a").Running != 3 || tx.Killed("a") {
					t.Errorf("spent %+v, share %+v, switches %v", spent, tx.Share("a"), tx.Switches())
				}
			})
			l.writer.stop() // It announces records after it answers.
			if got := verified(t, l); got != 3 || told.Load() != 3 || l.Fault() != nil {
				t.Fatalf("%d records, %d announced, and the fault %v", got, told.Load(), l.Fault())
			}
		})
	}
}

func TestBatchThatTheDatabaseLosesAcknowledgesNothing(t *testing.T) {
	o, _ := fresh(t)
	l := open(t, o)
	must(t, l.Write(appendOne))
	lost := func(tx *Tx) error {
		tx.exec(`ROLLBACK`) // as SQLite does by itself on some errors
		tx.exec(`INSERT INTO log (seq) VALUES (1)`)
		return nil
	}
	errs := together(l, appendOne, lost, appendOne)
	if errs[0] == nil || errs[1] == nil || errs[2] != nil || verified(t, l) != 2 {
		t.Fatalf("want the batch to fail, and the write after it to succeed: %v", errs)
	}
}

func TestKillHoldsPastAStuckWriter(t *testing.T) {
	o, _ := fresh(t)
	broker := open(t, o)
	_ = broker.Write(func(*Tx) error { // PostgreSQL may throw out a writer that stalls.
		s, err := Engage(o, operator.Switch{Subject: "a", By: "oncall"}, request.Peer{UID: 7}, nil)
		if err != nil || s.Latched == broker.Fleet() || s.Unlogged != broker.Fleet() {
			t.Errorf("%+v, %v", s, err)
		}
		for subject, want := range map[string]bool{"a": true, "b": false} {
			if killed, err := broker.Killed(subject); killed != want || err != nil {
				t.Errorf("while the writer is stuck, %s is killed: %v, %v", subject, killed, err)
			}
		}
		return nil
	})
	write(t, broker, func(tx *Tx) {
		if !tx.Killed("a") || tx.Killed("b") || tx.Switches()[0].Unlogged {
			t.Errorf("the next transaction has the switches %+v", tx.Switches())
		}
	})
	if left := broker.Latched(); left != nil || verified(t, broker) != 1 {
		t.Fatalf("the latch still holds %+v, or the log has no single kill", left)
	}
}

func TestDamagedLatchStopsEveryone(t *testing.T) {
	o, _ := fresh(t)
	l := open(t, o)
	must(t, os.WriteFile(l.path("latch"), []byte(strings.Repeat("\x00", 4096)), 0o600))
	write(t, l, func(tx *Tx) {
		if !tx.Killed("anyone") {
			t.Error("nobody is stopped")
		}
	})
}

func TestInterruptedRestoreLeavesANewLedgerStopped(t *testing.T) {
	for _, failure := range []error{nil, errors.New("interrupted")} {
		o, _ := fresh(t)
		if err := latch.While(o.StateDir, operator.Switch{Subject: Everyone}, func() error { return failure }); !errors.Is(err, failure) {
			t.Fatal(err)
		}
		write(t, open(t, o), func(tx *Tx) {
			if tx.Killed("anyone") != (failure != nil) {
				t.Errorf("after %v the switches are %+v", failure, tx.Switches())
			}
		})
	}
}

func TestWriteSeesTheSwitchOfAnEarlierOneInItsBatch(t *testing.T) {
	o, _ := fresh(t)
	var seen []bool
	look := func(tx *Tx) error { seen = append(seen, tx.Killed("a")); return nil }
	together(open(t, o), look, func(tx *Tx) error { tx.Kill(operator.Switch{Subject: "a"}, nil); return nil },
		look, func(tx *Tx) error { tx.Resume("a", "admin", nil); return nil }, look)
	if !slices.Equal(seen, []bool{false, true, false}) {
		t.Fatal(seen)
	}
}
