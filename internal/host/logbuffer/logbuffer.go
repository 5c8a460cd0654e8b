// Package logbuffer stands between the broker and its stderr, so that nothing ever waits for the log's reader.
package logbuffer

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"
)

const (
	capacity   = 1 << 20         // bytes that may wait, beside as many that are being written
	stallAfter = 2 * time.Second // how long one line may take before the reader counts as stalled
	retry      = time.Second     // the pause after a write that failed
	flushWait  = time.Second
)

// Buffer is a writer that never blocks. Each Write is one line, which is passed on whole, or dropped and counted.
type Buffer struct {
	out  io.Writer
	wake chan struct{}

	mu      sync.Mutex
	lines   [][]byte
	size    int           // of lines
	dropped int           // after lines, and not yet reported
	writing time.Time     // when the write in progress began
	failure error         // of the last write
	drained chan struct{} // nil if nothing waits, and otherwise closed once that is so
}

// New returns a Buffer that writes to out for as long as the process lives.
func New(out io.Writer) *Buffer {
	b := &Buffer{out: out, wake: make(chan struct{}, 1)}
	go b.run()
	return b
}

// Write never fails.
func (b *Buffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// After one drop all lines are dropped until there is room, so that one notice marks the gap.
	// guard "log: the buffer is bounded"
	if b.dropped > 0 || b.size+len(line) > capacity {
		b.dropped++
	} else {
		b.lines = append(b.lines, bytes.Clone(line))
		b.size += len(line)
	}
	if b.drained == nil {
		b.drained = make(chan struct{})
		b.wake <- struct{}{} // It has room: run took the last one before it cleared drained.
	}
	return len(line), nil
}

// Flush waits until all has been written, but gives up after a second.
func (b *Buffer) Flush() {
	b.mu.Lock()
	drained := b.drained
	b.mu.Unlock()
	if drained == nil {
		return
	}
	select {
	case <-drained:
	case <-time.After(flushWait):
	}
}

// Flushing returns a writer that flushes after each line, for what a process says just before it exits.
func (b *Buffer) Flushing() io.Writer { return flushing{b} }

type flushing struct{ buffer *Buffer }

func (f flushing) Write(line []byte) (int, error) {
	defer f.buffer.Flush()
	return f.buffer.Write(line)
}

// Trouble says why the log is not flowing, or returns nil.
func (b *Buffer) Trouble() error {
	const advice = "service goes on and the ledger has every record, but mend whatever takes the broker's stderr"
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.failure != nil:
		return fmt.Errorf("the broker's stderr cannot be written (%w), so its lines are dropped; %s", b.failure, advice)
	case !b.writing.IsZero() && time.Since(b.writing) > stallAfter:
		return fmt.Errorf("nobody has read the broker's stderr for %s, and %d lines have been dropped; %s",
			time.Since(b.writing).Round(time.Second), b.dropped, advice)
	}
	return nil
}

func (b *Buffer) run() {
	for range b.wake {
		for {
			lines, dropped := b.take()
			if len(lines) == 0 && dropped == 0 {
				break
			}
			if lost := b.send(lines, dropped); lost > 0 {
				b.mu.Lock()
				b.dropped += lost
				b.mu.Unlock()
				time.Sleep(retry)
			}
		}
	}
}

// take empties the buffer. If it was empty already, Flush is told.
func (b *Buffer) take() (lines [][]byte, dropped int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	lines, dropped = b.lines, b.dropped
	b.lines, b.size, b.dropped = nil, 0, 0
	if len(lines) == 0 && dropped == 0 {
		close(b.drained)
		b.drained = nil
	}
	return lines, dropped
}

// send writes the lines, and then a notice of those that were dropped. It returns how many lines are still unaccounted for.
func (b *Buffer) send(lines [][]byte, dropped int) (lost int) {
	for i, line := range lines {
		if err := b.write(line); err != nil {
			return len(lines) - i + dropped
		}
	}
	if dropped == 0 {
		return 0
	}
	var notice bytes.Buffer
	slog.New(slog.NewJSONHandler(&notice, nil)).Warn("log lines were dropped, since stderr did not take them", "dropped", dropped)
	if err := b.write(notice.Bytes()); err != nil {
		return dropped
	}
	return 0
}

func (b *Buffer) write(line []byte) error {
	b.mu.Lock()
	b.writing = time.Now()
	b.mu.Unlock()

	_, err := b.out.Write(line)

	b.mu.Lock()
	defer b.mu.Unlock()
	b.writing, b.failure = time.Time{}, err
	return err
}
