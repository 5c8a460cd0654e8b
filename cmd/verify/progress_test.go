package main

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/creack/pty"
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

func TestProgressNeedsATerminalThatNoRowsGoTo(t *testing.T) {
	other, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	defer terminal.Close()
	for i, c := range []struct {
		stdout, stderr io.Writer
		list           string
		shown          bool
	}{{terminal, terminal, "false", true}, {io.Discard, terminal, "true", true}, {terminal, terminal, "true", false}, {terminal, io.Discard, "false", false}} {
		root := newRoot()
		root.SetOut(c.stdout)
		root.SetErr(c.stderr)
		cmd, _, _ := root.Find([]string{"log"})
		if err := cmd.Flags().Set("list", c.list); err != nil {
			t.Fatal(err)
		}
		in, _ := withProgress(cmd, strings.NewReader(""))
		if _, shown := in.(*progress); shown != c.shown {
			t.Errorf("case %d: shown is %t", i, shown)
		}
	}
}
