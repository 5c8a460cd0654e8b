package ledger

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"countersign/internal/operator"
	"countersign/pkg/audit"
)

// together commits the writes as one batch, and returns each one's error.
func together(l *Ledger, writes ...func(*Tx) error) (errs []error) {
	var jobs []*job
	queue := make(chan *job, len(writes))
	for _, write := range writes {
		jobs = append(jobs, &job{write, make(chan error, 1)})
		queue <- jobs[len(jobs)-1]
	}
	// From inside a commit the writer cannot be reading the field, and it finds the queue filled when it next does.
	_ = l.Write(func(*Tx) error { l.writer.jobs = queue; return nil })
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

func TestFailedBatchAcknowledgesAndKeepsNothing(t *testing.T) {
	for name, bad := range map[string]func(*Tx) error{
		"half done":     func(tx *Tx) error { return errors.Join(appendOne(tx), errors.New("no")) },
		"bad statement": func(tx *Tx) error { tx.exec(`INSERT INTO log (seq) VALUES (1)`); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			o, _ := fresh(t)
			var told atomic.Int64
			o.Recorded = func(audit.Record) { told.Add(1) }
			l := open(t, o)
			must(t, l.Write(appendOne))
			errs := together(l, appendOne, appendOne, bad, appendOne)
			if errs[0] == nil || errs[1] == nil || errs[2] == nil || errs[3] != nil {
				t.Fatalf("want the batch to fail, and the write after it to succeed: %v", errs)
			}
			l.writer.stop() // It announces records after it answers.
			if got := verified(t, l); got != 2 || told.Load() != 2 || l.Fault() != nil {
				t.Fatalf("%d records, %d announced, and the fault %v", got, told.Load(), l.Fault())
			}
		})
	}
}

func TestKillLatchesPastAStuckWriter(t *testing.T) {
	o, _ := fresh(t)
	broker := open(t, o)
	o.Patience, o.Create = 20*time.Millisecond, false
	kill := open(t, o)
	stuck := broker.Write(func(*Tx) error {
		if s, err := Engage(kill, o.StateDir, operator.Switch{Subject: "a", By: "oncall"}, 0); err != nil || !s.Latched {
			t.Errorf("%+v, %v", s, err)
		}
		return nil
	})
	if (stuck != nil) != broker.Fleet() { // PostgreSQL throws out a writer that stalls, so that the fleet can go on.
		t.Fatalf("the stuck write ended with %v", stuck)
	}
	write(t, broker, func(tx *Tx) {
		if !tx.Killed("a") || tx.Killed("b") {
			t.Errorf("the next transaction has the switches %+v", tx.Switches())
		}
	})
	if left := broker.Latched(); left != nil {
		t.Fatalf("the latch still holds %+v", left)
	}
}

func TestDamagedLatchStopsEveryone(t *testing.T) {
	o, _ := fresh(t)
	l := open(t, o)
	must(t, os.WriteFile(l.path("latch"), []byte(strings.Repeat("\x00", latchSize)), 0o600))
	write(t, l, func(tx *Tx) {
		if !tx.Killed("anyone") {
			t.Error("nobody is stopped")
		}
	})
}

func TestInterruptedRestoreLeavesANewLedgerStopped(t *testing.T) {
	for _, failure := range []error{nil, errors.New("interrupted")} {
		o, _ := fresh(t)
		if err := WhileLatched(o.StateDir, operator.Switch{Subject: Everyone}, func() error { return failure }); !errors.Is(err, failure) {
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
