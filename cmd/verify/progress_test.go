package main

import (
	"bytes"
	"io"
	"strings"
	"testing"
)

func TestProgressShowsForALargeLogAndIsCleared(t *testing.T) {
	for size, shown := range map[int64]bool{1000: false, 4 << 20: true} {
		var out strings.Builder
		p := &progress{in: bytes.NewReader(make([]byte, size)), out: &out, size: size}
		n, err := io.Copy(io.Discard, p)
		p.clear()
		if n != size || err != nil || strings.Contains(out.String(), "1 MiB of 4 (25%)") != shown || strings.HasSuffix(out.String(), "\r\x1b[K") != shown {
			t.Errorf("%d bytes: read %d, %v, showed %q", size, n, err, &out)
		}
	}
}
