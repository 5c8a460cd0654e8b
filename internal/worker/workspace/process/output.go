package process

import (
	"io"
	"strings"
	"sync"
)

// output is the allowance of bytes that a program's two streams share.
type output struct {
	mu        sync.Mutex
	remaining int // below zero once something was dropped
	full      func()
}

// collect reads a stream until it ends or the allowance is used up. It keeps the whole, so that a secret cannot hide between two reads.
func (o *output) collect(stream io.Reader) string {
	var kept strings.Builder
	chunk := make([]byte, 16<<10)
	for {
		n, err := stream.Read(chunk)
		o.mu.Lock()
		kept.Write(chunk[:max(min(n, o.remaining), 0)])
		o.remaining -= n
		over := o.remaining < 0
		o.mu.Unlock()
		if over {
			o.full()
		}
		if over || err != nil {
			return kept.String()
		}
	}
}
