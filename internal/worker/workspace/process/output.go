package process

import (
	"fmt"
	"io"
	"sync/atomic"

	"countersign/internal/text/redact"
)

// flood is how much a program may write before it is stopped. Reading all that it could write would take a processor.
const flood = 64 << 20

// output is the allowance of bytes that a program's two streams share.
type output struct {
	allowance int
	written   atomic.Int64
	flooded   func()
}

// stream is what is kept of one stream: its first bytes and its last, up to the allowance of each.
type stream struct {
	head, tail []byte
	size       int
}

// collect reads a stream until it ends, or the program has written too much.
func (o *output) collect(from io.Reader) (s stream) {
	chunk := make([]byte, 16<<10)
	for {
		n, err := from.Read(chunk)
		s.size += n
		s.head = append(s.head, chunk[:min(n, o.allowance-len(s.head))]...)
		s.tail = append(s.tail, chunk[:n]...)
		if len(s.tail) > 2*o.allowance {
			s.tail = append(s.tail[:0], s.tail[len(s.tail)-o.allowance:]...)
		}
		written := o.written.Add(int64(n))
		if written > flood {
			o.flooded()
		}
		if written > flood || err != nil {
			return s
		}
	}
}

// shares divides the allowance. Each stream has half, and what the other leaves.
func (o *output) shares(a, b stream) (ofA, ofB int) {
	ofA = min(a.size, max(o.allowance/2, o.allowance-b.size))
	return ofA, o.allowance - ofA
}

// text returns at most share bytes of the stream, without the secrets. Each part is scrubbed whole, so that none can
// hide between two reads, and loses a margin where it was cut. broken means that the program was stopped as it wrote.
func (s stream) text(share int, scrubber *redact.Scrubber, broken bool) string {
	clean := scrubber.String
	if broken {
		clean = scrubber.Cut
	}
	if s.size <= share {
		return clean(string(s.head))
	}
	gap := fmt.Sprintf("\n[... cut from %d bytes ...]\n", s.size)
	if share < 2*len(gap) {
		gap = ""
	}
	half := (share - len(gap)) / 2
	head, tail := s.head[:share-len(gap)-half], s.tail[len(s.tail)-half:]
	// guard "programs: cut output shows no part of a secret"
	return scrubber.Cut(string(head)) + gap + scrubber.CutBefore(clean(string(tail)))
}
