package main

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"countersign/internal/cli/hidden"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
)

// maxTyped bounds a line that is typed.
const maxTyped = 600

// readLine returns one line, or "" if there is none, which every caller refuses.
func readLine(r io.Reader) string {
	lines := bufio.NewScanner(io.LimitReader(r, maxTyped))
	lines.Scan()
	return strings.TrimSpace(lines.Text())
}

// askCode reads a code without echo.
func askCode(tty *os.File, out io.Writer) (string, error) {
	typed, err := hidden.Line(tty, out, "Code from your phone (hidden): ")
	if err != nil {
		return "", wire.Errorf(reasons.NotConfirmed, "no code was typed, so nothing was approved")
	}
	return parseCode(typed)
}

func rawMode(tty *os.File) (restore func(), err error) {
	fd := int(tty.Fd())
	before, err := term.MakeRaw(fd)
	return func() { _ = term.Restore(fd, before) }, err
}

// terminal returns the stream as a file if it is a terminal, and otherwise nil.
func terminal(stream any) *os.File {
	if f, ok := stream.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return f
	}
	return nil
}

// size returns a terminal's columns and rows, or zeros if it is nil or does not say.
func size(tty *os.File) (columns, rows int) {
	if tty == nil {
		return 0, 0
	}
	columns, rows, _ = term.GetSize(int(tty.Fd()))
	return max(columns, 0), max(rows, 0)
}

func width(tty *os.File) int {
	columns, _ := size(tty)
	return columns
}

// rawScreen writes to a terminal in raw mode, where a line feed does not return the cursor.
type rawScreen struct{ io.Writer }

func (s rawScreen) Write(p []byte) (int, error) {
	if _, err := s.Writer.Write(bytes.ReplaceAll(p, []byte("\n"), []byte("\r\n"))); err != nil {
		return 0, err
	}
	return len(p), nil
}
