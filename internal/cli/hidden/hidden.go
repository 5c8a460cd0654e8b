// Package hidden asks at a terminal for what must not show there.
package hidden

import (
	"errors"
	"io"
	"os"

	"golang.org/x/term"
)

// Line reads one, with the echo off before the prompt shows. In raw mode Ctrl-C is a key, so the terminal is always restored.
func Line(tty *os.File, out io.Writer, prompt string) (string, error) {
	before, err := term.MakeRaw(int(tty.Fd()))
	if err != nil {
		return "", err
	}
	line, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{tty, out}, "").ReadPassword(prompt)
	return line, errors.Join(err, term.Restore(int(tty.Fd()), before))
}
