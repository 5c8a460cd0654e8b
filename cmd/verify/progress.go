package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// progress shows how much of a file has been read, on one line that it clears at the end.
type progress struct {
	in         io.Reader
	out        io.Writer
	read, size int64 // size is 0 for a pipe
	next       time.Time
	shown      bool
}

// withProgress shows progress if stderr is a terminal, unless rows are being listed on one. Call done before printing anything else.
func withProgress(cmd *cobra.Command, in io.Reader) (_ io.Reader, done func()) {
	out := cmd.ErrOrStderr()
	if listing, _ := cmd.Flags().GetBool("list"); !isTerminal(out) || listing && isTerminal(cmd.Root().OutOrStdout()) {
		return in, func() {}
	}
	p := &progress{in: in, out: out}
	if f, ok := in.(*os.File); ok {
		if info, err := f.Stat(); err == nil {
			p.size = info.Size()
		}
	}
	return p, p.clear
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

func (p *progress) Read(b []byte) (int, error) {
	n, err := p.in.Read(b)
	p.read += int64(n)
	if p.read >= 1<<20 && !time.Now().Before(p.next) {
		p.next, p.shown = time.Now().Add(200*time.Millisecond), true
		text := fmt.Sprintf("%d MiB", p.read>>20)
		if p.size >= p.read {
			text += fmt.Sprintf(" of %d (%d%%)", p.size>>20, 100*p.read/p.size)
		}
		_, _ = fmt.Fprintf(p.out, "\rverifying: %s\x1b[K", text)
	}
	return n, err
}

func (p *progress) clear() {
	if p.shown {
		_, _ = fmt.Fprint(p.out, "\r\x1b[K")
	}
}
