package logbuffer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// reader is a stderr that can stall or fail.
type reader struct {
	stalled chan struct{}

	mu      sync.Mutex
	failure error
	text    bytes.Buffer
}

func (r *reader) Write(line []byte) (int, error) {
	if r.stalled != nil {
		<-r.stalled
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure != nil {
		return 0, r.failure
	}
	return r.text.Write(line)
}

// account checks that the lines are numbered in order, with a notice for each gap, and returns the counts.
func (r *reader) account(t *testing.T) (written, dropped int) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	for text := range strings.Lines(r.text.String()) {
		var line struct{ N, Dropped int }
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		switch {
		case line.Dropped > 0:
			dropped += line.Dropped
		case line.N != written+dropped:
			t.Fatalf("line %d came where %d was due", line.N, written+dropped)
		default:
			written++
		}
	}
	return written, dropped
}

const lineSize = 1000

func write(b *Buffer, from, to int) {
	for n := from; n < to; n++ {
		fmt.Fprintf(b, "%-*s\n", lineSize-1, fmt.Sprintf(`{"n":%d}`, n))
	}
}

// simulate runs a test on a clock that moves only when everything waits.
func simulate(t *testing.T, test func(*testing.T, *reader, *Buffer)) {
	synctest.Test(t, func(t *testing.T) {
		r := &reader{}
		b := New(r)
		defer close(b.wake)
		test(t, r, b)
	})
}

func TestStalledReaderBlocksNobodyAndEveryLineIsAccountedFor(t *testing.T) {
	simulate(t, func(t *testing.T, r *reader, b *Buffer) {
		r.stalled = make(chan struct{})
		write(b, 0, 10_000)
		b.Flush()
		if err := b.Trouble(); err != nil {
			t.Fatalf("after a short pause: %v", err)
		}
		time.Sleep(stallAfter)
		if err := b.Trouble(); err == nil || !strings.Contains(err.Error(), "nobody has read") {
			t.Fatalf("after a long one: %v", err)
		}

		close(r.stalled)
		b.Flush()
		write(b, 10_000, 10_010)
		b.Flush()
		written, dropped := r.account(t)
		if written+dropped != 10_010 || written > 2*capacity/lineSize+10 || written < capacity/lineSize+10 || b.Trouble() != nil {
			t.Fatalf("%d lines written, %d dropped, and the trouble %v", written, dropped, b.Trouble())
		}
	})
}

func TestFailedWritesAreCountedAndTheTroubleClearsByItself(t *testing.T) {
	simulate(t, func(t *testing.T, r *reader, b *Buffer) {
		r.failure = syscall.ENOSPC
		write(b, 0, 5)
		time.Sleep(time.Minute)
		if err := b.Trouble(); err == nil || !strings.Contains(err.Error(), "no space") {
			t.Fatal(err)
		}
		r.mu.Lock()
		r.failure = nil
		r.mu.Unlock()
		time.Sleep(2 * retry)
		if written, dropped := r.account(t); written != 0 || dropped != 5 || b.Trouble() != nil {
			t.Fatalf("%d lines written, %d dropped, and the trouble %v", written, dropped, b.Trouble())
		}
	})
}

func TestLastWordsAreWrittenBeforeWriteReturns(t *testing.T) {
	simulate(t, func(t *testing.T, r *reader, b *Buffer) {
		write(b, 0, 100)
		fmt.Fprintln(b.Flushing(), `{"n":100}`)
		if written, dropped := r.account(t); written != 101 || dropped != 0 {
			t.Fatalf("%d lines written, %d dropped", written, dropped)
		}
	})
}
