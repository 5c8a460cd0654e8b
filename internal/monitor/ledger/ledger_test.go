package ledger

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/mod/sumdb/note"

	"countersign/internal/request"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

type fataler interface {
	Helper()
	Fatal(args ...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fresh returns options for a new ledger, and the offset of its wall clock.
func fresh(t *testing.T) (Options, *atomic.Int64) {
	offset := new(atomic.Int64)
	clock := func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	o := Options{StateDir: t.TempDir(), PublicDir: t.TempDir(), Create: true, Clock: clock, Patience: time.Minute}
	if server != nil {
		url, err := server.Database()
		must(t, err)
		o.Database = func() (string, error) { return url, nil }
	}
	return o, offset
}

func open(t *testing.T, o Options) *Ledger {
	t.Helper()
	l, err := Open(o)
	must(t, err)
	t.Cleanup(l.Close)
	return l
}

func write(t fataler, l *Ledger, do func(*Tx)) {
	t.Helper()
	must(t, l.Write(func(tx *Tx) error { do(tx); return nil }))
}

func appendOne(tx *Tx) error { tx.Append(audit.Record{Type: audit.Refuse}); return nil }

func claim(tx *Tx, subject, name string, amount action.Money, unattended bool) *request.Request {
	r := &request.Request{ID: request.NewID(), Caller: policy.Caller{Subject: subject, Purpose: "p"}, Action: name, Amount: amount, Claimed: tx.Now, Body: &request.Body{}}
	tx.Reserve(r, unattended)
	tx.Move(r, request.Running, audit.Record{Type: audit.Claim})
	return r
}

// verified returns the length of the log, which must verify.
func verified(t *testing.T, l *Ledger) int64 {
	t.Helper()
	var log bytes.Buffer
	must(t, l.Export(&log))
	public, err := os.ReadFile(filepath.Join(l.options.PublicDir, "broker.pub"))
	must(t, err)
	key, err := note.NewVerifier(strings.TrimSpace(string(public)))
	must(t, err)
	summary, err := audit.Verify(&log, note.VerifierList(key), nil)
	must(t, err)
	return summary.N
}

func TestOnlyListedMovesAreStored(t *testing.T) {
	o, _ := fresh(t)
	l := open(t, o)
	statuses := []request.Status{request.New, request.Pending, request.Approved, request.Running, request.Denied, request.Done, request.Failed, request.Unknown}
	var want int64
	for kind, moves := range request.Transitions {
		for _, from := range statuses {
			for _, to := range statuses {
				err := l.Write(func(tx *Tx) error {
					tx.Move(&request.Request{ID: request.NewID(), Status: from, Body: &request.Body{}}, to, audit.Record{Type: kind})
					return nil
				})
				if listed := slices.Contains(moves[from], to); listed != (err == nil) {
					t.Fatalf("%s from %q to %q: %v", kind, from, to, err)
				}
				if err != nil {
					continue
				}
				want++
				revived := from == request.Denied || from == request.Failed || from == request.Done && to != request.Done
				unclaimed := to == request.Running && (from == request.Pending || kind != audit.Claim && kind != audit.Resend)
				forgotten := (from == request.Running || from == request.Unknown) && (to == request.Denied || to == request.Pending || to == request.Approved)
				if revived || unclaimed || forgotten || to == request.Approved && kind != audit.Approve {
					t.Errorf("the table lets %s go from %q to %q", kind, from, to)
				}
			}
		}
	}
	if got := verified(t, l); got != want {
		t.Fatalf("%d records for %d moves", got, want)
	}
}

// Two open ledgers share nothing but the files, as two processes do.
func TestLogVerifiesAcrossReopeningAndTwoWriters(t *testing.T) {
	o, _ := fresh(t)
	var want int64
	for _, n := range []int{1, 2, 5, 33} {
		a, b := open(t, o), open(t, o)
		var writers sync.WaitGroup
		for _, l := range []*Ledger{a, a, b, b} {
			want += int64(n)
			writers.Go(func() {
				for range n {
					if err := l.Write(appendOne); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()
		if got := verified(t, b); got != want {
			t.Fatalf("%d records, want %d", got, want)
		}
		a.Close()
		b.Close()
	}
}
