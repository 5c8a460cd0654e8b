package testbed

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"

	"github.com/creack/pty"
)

// Terminal is a command that runs on a terminal of 80 by 24.
type Terminal struct {
	Keyboard *os.File
	Exit     chan int // receives its exit code

	in     *Installation
	mu     sync.Mutex
	screen string
}

// OpenTerminal starts a command, which is killed when the test ends.
func (in *Installation) OpenTerminal(cmd *exec.Cmd) *Terminal {
	keyboard, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 80})
	in.Must(err)
	t := &Terminal{Keyboard: keyboard, Exit: make(chan int, 1), in: in}
	go func() { _, _ = io.Copy(t, keyboard) }()
	go func() {
		_ = cmd.Wait()
		t.Exit <- cmd.ProcessState.ExitCode()
	}()
	in.T.Cleanup(func() {
		_, _ = cmd.Process.Kill(), keyboard.Close()
		if in.T.Failed() {
			in.T.Logf("the rest of the screen: %q", t.Screen())
		}
	})
	return t
}

func (t *Terminal) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.screen += string(p)
	return len(p), nil
}

// Screen returns what has been shown since the last prompt.
func (t *Terminal) Screen() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.screen
}

// Answer waits for a prompt, types keys, and returns and forgets the screen up to the prompt.
func (t *Terminal) Answer(prompt, keys string) (before string) {
	t.in.T.Helper()
	t.in.Eventually("the screen shows "+prompt, func() (found bool) {
		t.mu.Lock()
		defer t.mu.Unlock()
		var after string
		before, after, found = strings.Cut(t.screen, prompt)
		if found {
			t.screen = after
		}
		return found
	})
	_, err := io.WriteString(t.Keyboard, keys)
	t.in.Must(err)
	return before
}
