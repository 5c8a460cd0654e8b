// Package hidden asks at a terminal for what must not show there.
package hidden

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

const (
	interrupt, endOfInput, backspace, eraseLine, del = 0x03, 0x04, 0x08, 0x15, 0x7f

	maxLine = 1 << 20
)

// ErrCanceled means that the person pressed Ctrl-C or Ctrl-D.
var ErrCanceled = errors.New("it was canceled")

// Line reads one, with the echo off before the prompt shows. In raw mode Ctrl-C is a key, so the terminal is always restored.
func Line(tty *os.File, out io.Writer, prompt string) (string, error) {
	before, err := term.MakeRaw(int(tty.Fd()))
	if err != nil {
		return "", err
	}
	fmt.Fprint(out, prompt)
	line, err := read(bufio.NewReaderSize(tty, maxLine))
	fmt.Fprint(out, "\r\n")
	return line, errors.Join(err, term.Restore(int(tty.Fd()), before))
}

// read keeps every byte but the keys that edit. A terminal library's reader cuts a long value short, and drops tabs.
func read(keys *bufio.Reader) (string, error) {
	var line []byte
	for len(line) < maxLine {
		key, err := keys.ReadByte()
		switch {
		case err != nil, key == interrupt, key == endOfInput:
			return "", ErrCanceled
		case key == backspace, key == del:
			_, size := utf8.DecodeLastRune(line)
			line = line[:len(line)-size]
		case key == eraseLine:
			line = nil
		case key != '\r' && key != '\n':
			line = append(line, key)
		default:
			pasted, _ := keys.Peek(keys.Buffered())
			if strings.TrimSpace(string(pasted)) != "" {
				return "", errors.New("that is more than one line; pipe such a value in")
			}
			return strings.NewReplacer("\x1b[200~", "", "\x1b[201~", "").Replace(string(line)), nil // A terminal's marks around a paste.
		}
	}
	return "", errors.New("that is too long")
}
