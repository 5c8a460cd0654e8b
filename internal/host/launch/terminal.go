package launch

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"countersign/internal/text/display"
)

// ownTerminal returns the first of this process's streams that is a terminal, preferring those that it writes to, or nil.
func ownTerminal() *os.File {
	for _, f := range []*os.File{os.Stdout, os.Stderr, os.Stdin} {
		if term.IsTerminal(int(f.Fd())) {
			return f
		}
	}
	return nil
}

// terminal joins this process's terminal to the agent's.
type terminal struct {
	own, master *os.File
	restore     *term.State // of stdin, or nil
	shown       chan struct{}
}

func relayTerminal(master *os.File) *terminal {
	t := &terminal{own: ownTerminal(), master: master, shown: make(chan struct{})}
	if state, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
		t.restore = state
		go func() { _, _ = io.Copy(master, os.Stdin) }() // It ends with the process.
	}
	go func() {
		defer close(t.shown)
		_, _ = io.Copy(t.own, master)      // The master fails once the sandbox is gone.
		_, _ = io.Copy(io.Discard, master) // If it was our own that failed, the agent must not wait for it.
	}()
	return t
}

func (t *terminal) resize() {
	if size, err := unix.IoctlGetWinsize(int(t.own.Fd()), unix.TIOCGWINSZ); err == nil {
		_ = unix.IoctlSetWinsize(int(t.master.Fd()), unix.TIOCSWINSZ, size) // The agent may have gone.
	}
}

// ring tells the person of a held request with a notification and the bell, which leave the agent's screen as it is.
func (t *terminal) ring(id string) {
	_, _ = io.WriteString(t.own, "\x1b]9;Countersign: request "+display.Line(id)+" waits for you\a\a")
}

// close returns when all that the agent wrote has been shown.
func (t *terminal) close() {
	<-t.shown
	if t.restore == nil {
		return
	}
	// An agent can make a terminal answer its queries, and those answers must not reach the caller's shell as if they were typed.
	discardInput(int(os.Stdin.Fd()))
	_ = term.Restore(int(os.Stdin.Fd()), t.restore)
}
